#include "runtime/lease.h"

#include <algorithm>
#include <charconv>
#include <random>

#include "core/error.h"
#include "core/hash.h"
#include "core/text.h"
#include "runtime/manifest.h"

namespace headrace {
namespace {

constexpr std::string_view kPrefix = "writer-";

// Of one length, so that markers sort by their generation.
std::string marker_name(uint64_t generation, uint64_t token) {
  return fmt::format("{}{:020}-{}.hr", kPrefix, generation, to_hex(token));
}

std::optional<uint64_t> generation_of_marker(std::string_view name) {
  if (name.size() != marker_name(0, 0).size()) return std::nullopt;
  const char* digits = name.data() + kPrefix.size();
  uint64_t generation = 0;
  uint64_t token = 0;
  std::from_chars(digits, digits + 20, generation);
  std::from_chars(digits + 21, digits + 37, token, 16);
  return marker_name(generation, token) == name ? std::optional(generation) : std::nullopt;
}

// The first generation that no writer among these files can touch.
uint64_t first_free(const std::vector<std::string>& names, const std::string& own_marker) {
  uint64_t free = 1;
  for (const std::string& name : names) {
    const auto file = SnapshotFile::parse(name);
    const auto found = file ? std::optional(file->generation) : generation_of_marker(name);
    if (found && name != own_marker) free = std::max(free, *found + 3);
  }
  return free;
}

}  // namespace

Lease::Lease(FileSystem& files, std::string folder) : files_(files), folder_(std::move(folder)) {
  std::random_device random;
  std::vector<std::string> names = files_.list(folder_);
  // Another writer may take the same generation between the look and the marker, and each would
  // remove the other's files as its own. At least one of the two sees that, and moves on.
  do {
    generation_ = first_free(names, "");
    marker_ = marker_name(generation_, combine(random(), random()));
    files_.create(join_path(folder_, marker_))->sync();
    names = files_.list(folder_);
  } while (first_free(names, marker_) > generation_);
  for (const std::string& name : names) {
    if (is_marker(name) && name < marker_) files_.remove(join_path(folder_, name));
  }
}

Lease::~Lease() {
  try {
    files_.remove(join_path(folder_, marker_));
  } catch (const std::exception&) {
    return;  // The next writer removes it.
  }
}

bool Lease::is_marker(std::string_view name) { return generation_of_marker(name).has_value(); }

void Lease::check() const {
  std::string newest;
  for (const std::string& name : files_.list(folder_)) {
    if (is_marker(name)) newest = name;
  }
  if (newest == marker_) return;
  fail<SnapshotError>(
      "A newer run has taken over {}, so this one stops. Give each run a folder of its own.",
      quote(folder_));
}

}  // namespace headrace
