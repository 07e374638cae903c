// What this process has and may use, with cgroup limits and CPU affinity taken into account.
#pragma once

#include <cstdint>

namespace headrace {

int usable_cores();
uint64_t free_memory_bytes();
uint64_t resident_bytes();

/// Hands the allocator's free pages back to the system, so that they stop counting as resident.
void trim_heap();

}  // namespace headrace
