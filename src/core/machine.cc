#include "core/machine.h"

#include <link.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/budget.h"
#include "core/math.h"
#include "core/text.h"

namespace headrace {
namespace {

// The number after the word `key` in a file, or its first word if there is no key.
std::optional<uint64_t> read_number(const std::string& path, std::string_view key = {}) {
  std::ifstream in(path);
  for (std::string word; !key.empty() && in >> word && word != key;) {
  }
  int64_t number = 0;
  if (in >> number && number >= 0) return number;
  return std::nullopt;
}

// This process's cgroup folders for a controller, version 1 or 2, and all those above them.
std::vector<std::string> cgroup_folders(const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream in("/proc/self/cgroup");
  for (std::string line; std::getline(in, line);) {
    const auto fields = split(line, ':');
    if (fields.size() != 3) continue;
    const auto controllers = split(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    const std::string root = fields[1].empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller;
    for (std::string path = fields[2]; path.size() > 1 && path[0] == '/';) {
      folders.push_back(root + path);
      path.resize(path.rfind('/'));
    }
    folders.push_back(root);
  }
  return folders;
}

int trim_library(dl_phdr_info* library, size_t /*size*/, void* /*data*/) {
  constexpr size_t kPieceBytes = 64 * kKiB;  // What a fault maps of a file in small blocks.
  // cmake/private_libraries.py puts this in their names.
  const std::string_view path = library->dlpi_name;
  if (path.find("-headrace_", path.rfind('/')) == std::string_view::npos) return 0;
  for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
    const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
    const uintptr_t end = start + segment.p_filesz;
    for (uintptr_t at = round_up(start, kPieceBytes); at + kPieceBytes <= end; at += kPieceBytes) {
      void* piece = reinterpret_cast<void*>(at);  // NOLINT(performance-no-int-to-ptr)
      // A fault stays within its mapping, which ends where the advice changes.
      if (at / kPieceBytes % 2 == 1) madvise(piece, kPieceBytes, MADV_DONTDUMP);
      madvise(piece, kPieceBytes, MADV_DONTNEED);
    }
  }
  return 0;
}

}  // namespace

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

int usable_cores() {
  cpu_set_t set;
  uint64_t cores =
      sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : sysconf(_SC_NPROCESSORS_ONLN);
  for (const std::string& folder : cgroup_folders("cpu")) {
    uint64_t quota = 0;
    uint64_t period = 0;
    if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
      quota = read_number(folder + "/cpu.cfs_quota_us").value_or(0);
      period = read_number(folder + "/cpu.cfs_period_us").value_or(0);
    }
    if (quota > 0 && period > 0) cores = std::min(cores, divide_up(quota, period));
  }
  return static_cast<int>(std::clamp<uint64_t>(cores, 1, 1024));
}

uint64_t free_memory_bytes() {
  const uint64_t unused_kib = sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE) / 1024;
  uint64_t free = read_number("/proc/meminfo", "MemAvailable:").value_or(unused_kib) * 1024;
  for (const std::string& folder : cgroup_folders("memory")) {
    auto limit = read_number(folder + "/memory.max");
    if (!limit) limit = read_number(folder + "/memory.limit_in_bytes");
    if (!limit) continue;
    // The page cache is charged to the group too, but gives way when memory is needed.
    const std::string stat = folder + "/memory.stat";
    const uint64_t held =
        read_number(stat, "anon").value_or(read_number(stat, "total_rss").value_or(0)) +
        read_number(stat, "shmem").value_or(0);
    free = std::min(free, *limit - std::min(*limit, held));
  }
  return free;
}

uint64_t resident_bytes() { return read_number("/proc/self/status", "VmRSS:").value_or(0) * 1024; }

uint64_t resident_file_bytes() {
  return read_number("/proc/self/status", "RssFile:").value_or(0) * 1024;
}

void trim_heap() { malloc_trim(0); }

void trim_libraries() { dl_iterate_phdr(trim_library, nullptr); }

}  // namespace headrace
