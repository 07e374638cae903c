// From the Arrow arrays of one column to its streams.
#pragma once

#include <span>

#include "data/loader/cells.h"
#include "data/loader/layout.h"
#include "data/loader/order.h"

namespace headrace {

/// Appends `rows` of the table to `out`, the column's streams. `array` starts at row `first_row`.
/// Throws a DataError that names the row of a value that the column's type cannot hold.
void encode_column(const Source& source, const LoaderLayout& layout, const LoadedColumn& column,
                   const arrow::Array& array, uint64_t first_row, RowRange rows,
                   std::span<CellWriter> out);

/// Whether the values of `array` are, byte for byte, the column's only stream.
bool needs_no_encoding(const LoadedColumn& column, const arrow::Array& array);

/// The length of the first of a column's vectors that is not null, or 1 if none is.
size_t find_vector_size(Context& context, const Source& source, size_t column);

}  // namespace headrace
