// Reading more columns at once than the budget has room for.
#pragma once

#include <memory>
#include <span>

#include "data/source.h"
#include "storage/file_system.h"

namespace headrace {

/// What `read_through_scratch` holds: a few columns' readers, or one batch of all columns.
size_t scratch_reader_bytes(const Source& source, std::span<const ColumnRequest> columns);

/// The less of that and of what an ordinary reader holds, for any source.
size_t least_reader_bytes(const Source& source, std::span<const ColumnRequest> columns);

/// Gives the rows that `Source::read` would. It first decodes the piece into `scratch`, a few
/// columns at a time. The source must be columnar, and the requests kNative.
std::unique_ptr<BatchReader> read_through_scratch(const Source& source, size_t piece,
                                                  std::span<const ColumnRequest> columns,
                                                  std::shared_ptr<File> scratch);

}  // namespace headrace
