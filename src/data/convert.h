// From the Arrow arrays that a source holds to what a reader asked for.
#pragma once

#include <arrow/type_fwd.h>

#include <span>
#include <string>
#include <vector>

#include "data/builders.h"
#include "data/source.h"

namespace headrace {

/// Throws a DataError if a column is asked for as numbers or text and holds neither.
void check_readable(const Source& source, std::span<const ColumnRequest> columns);

/// `array` holds the requested column from `first_row` on. It is not copied if it will do as it is.
ArrayPointer convert(const ArrayPointer& array, const Source& source, ColumnRequest request,
                     uint64_t first_row, arrow::MemoryPool* pool);

/// What `convert` gives for kText, and for kNumber if `array` holds no text.
ArrayPointer as_text(const ArrayPointer& array, arrow::MemoryPool* pool);
ArrayPointer as_numbers(const ArrayPointer& array, arrow::MemoryPool* pool);

/// The most memory that `convert` takes for `rows` values with `text_bytes` of strings among them.
size_t conversion_bytes(const arrow::DataType& type, Reading reading, size_t rows,
                        size_t text_bytes);

/// The bytes of the strings in `array`, each counted as often as it occurs.
size_t text_bytes(const ArrayPointer& array);

[[noreturn]] void refuse_number(const Source& source, size_t column, uint64_t row,
                                std::string_view text);

Batch make_batch(const Source& source, std::span<const ColumnRequest> columns,
                 std::vector<ArrayPointer> arrays, size_t piece, uint64_t first_row, size_t rows);

}  // namespace headrace
