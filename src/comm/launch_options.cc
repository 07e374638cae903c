#include "comm/launch_options.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <sstream>

#include "comm/socket.h"
#include "core/error.h"
#include "core/text.h"
#include "storage/file_system.h"

namespace headrace {
namespace {

constexpr int kMostSlots = 4096;

struct Host {
  std::string name;
  int slots = 1;
};

// Reads name, name:4, [::1]:4 or, as a host file has it, name slots=4.
Host parse_host(const std::string& entry, const std::string& place) {
  std::istringstream words(entry);
  Host host;
  words >> host.name;
  if (const auto counted = Endpoint::parse(host.name)) host = {counted->host, counted->port};
  bool is_valid = !host.name.empty() && !host.name.starts_with('-') &&
                  (std::ranges::count(host.name, ':') != 1);
  for (std::string word; words >> word;) {
    if (word.starts_with("max_slots=") || word.starts_with("max-slots=")) continue;
    const char* end = word.data() + word.size();
    is_valid = is_valid && word.starts_with("slots=") &&
               std::from_chars(word.data() + 6, end, host.slots).ptr == end;
  }
  if (is_valid && host.slots >= 1 && host.slots <= kMostSlots) return host;
  fail<OptionError>("{} has {}, but a host is a name and from 1 to {} slots: 'a:4' or 'a slots=4'.",
                    place, quote(entry), kMostSlots);
}

std::vector<Host> list_hosts(const LaunchOptions& options) {
  if (!options.hosts.empty() && !options.hostfile.empty()) {
    fail<OptionError>("hosts and hostfile both name the hosts. Give one.");
  }
  std::vector<Host> hosts;
  hosts.reserve(options.hosts.size());
  for (const std::string& entry : options.hosts) hosts.push_back(parse_host(entry, "hosts"));
  if (options.hostfile.empty()) return hosts;
  const auto lines = split(read_whole(*local_file_system()->open(options.hostfile)), '\n');
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string entry = lines[i].substr(0, lines[i].find('#'));
    if (entry.find_first_not_of(" \t\r") == std::string::npos) continue;
    hosts.push_back(parse_host(entry, fmt::format("{}, line {},", quote(options.hostfile), i + 1)));
  }
  if (hosts.empty()) fail<OptionError>("{} names no host.", quote(options.hostfile));
  return hosts;
}

bool is_this_host(const std::string& name) {
  return name == "localhost" || name == kLoopback || name == "::1" || name == host_name();
}

}  // namespace

void number_slots(std::vector<WorkerSlot>& slots) {
  std::map<std::string, int> sizes;
  for (WorkerSlot& slot : slots) slot.local_rank = sizes[slot.host]++;
  for (WorkerSlot& slot : slots) slot.local_size = sizes[slot.host];
}

std::vector<WorkerSlot> assign_slots(const LaunchOptions& options) {
  std::vector<Host> hosts = list_hosts(options);
  if (hosts.empty() && !options.num_proc) {
    fail<OptionError>("Say how many workers to start, with num_proc (-np) or hosts (-H).");
  }
  if (hosts.empty()) hosts.push_back({"localhost", *options.num_proc});
  std::vector<WorkerSlot> slots;
  for (const Host& host : hosts) {
    const bool is_local = is_this_host(host.name);
    slots.insert(slots.end(), host.slots, {is_local ? host_name() : host.name, is_local});
  }
  if (options.num_proc > std::ssize(slots)) {
    fail<OptionError>(
        "num_proc is {}, but the hosts have only {} slots. Give them more, as in a:4.",
        *options.num_proc, slots.size());
  }
  slots.resize(options.num_proc.value_or(slots.size()));
  number_slots(slots);
  return slots;
}

}  // namespace headrace
