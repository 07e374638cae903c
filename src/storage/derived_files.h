// Files that stand on something else: some bytes in memory, or a part of another file.
#pragma once

#include "storage/file_system.h"

namespace headrace {

/// Read-only.
std::shared_ptr<File> file_of_bytes(std::string name, std::string bytes);

/// Bytes `[offset, offset + size)` of `file`, so that many can share one descriptor.
std::shared_ptr<File> slice_of_file(std::shared_ptr<File> file, uint64_t offset, uint64_t size);

}  // namespace headrace
