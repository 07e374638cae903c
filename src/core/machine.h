// What this process has and may use, with cgroup limits and CPU affinity taken into account.
#pragma once

#include <cstdint>
#include <string>

namespace headrace {

/// The value of an environment variable, or nothing.
std::string variable(const std::string& name);

int usable_cores();
uint64_t free_memory_bytes();
uint64_t resident_bytes();
/// The part of that which is mapped from files, such as code.
uint64_t resident_file_bytes();

/// Hands the allocator's free pages back to the system, so that they stop counting as resident.
void trim_heap();

/// Does the same for the code of the private libraries, and has it come back in small pieces. A
/// fault maps a whole block of the page cache, of up to 2 MiB, so how the files happen to be cached
/// would otherwise decide some 20 MiB of the resident size, and with it which budgets are refused.
void trim_libraries();

}  // namespace headrace
