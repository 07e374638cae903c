// From Arrow's values to those of a tensor.
#pragma once

#include <arrow/type_fwd.h>

#include <cstddef>
#include <cstdint>

#include "headrace/loader.h"

namespace headrace {

bool is_stored_as(const arrow::Array& array, ElementType type);

/// Converts `count` values of a plain array, from `first` on. Text gives a hash of its spelling,
/// and a date its seconds since 1970. Nulls give any value. Returns the index of the first that
/// `type` cannot hold, or `count`; only floats may be rounded.
size_t put_elements(const arrow::Array& array, int64_t first, size_t count, ElementType type,
                    std::byte* out);

/// Writes `value` `count` times. Returns false if `type` cannot hold it.
bool fill_elements(double value, size_t count, ElementType type, std::byte* out);

}  // namespace headrace
