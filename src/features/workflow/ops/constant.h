// A number, boolean or text that an operator is given, as a value of a column.
#pragma once

#include <cmath>
#include <limits>
#include <optional>

#include "features/workflow/scope.h"

namespace headrace {

/// Exact for every 64-bit integer. A boolean is 0 or 1.
inline long double number_in(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  return value.is_number_integer() ? static_cast<long double>(value.get<int64_t>())
                                   : value.get<double>();
}

/// The type of a column of numbers if it holds `constant`, and otherwise float64.
inline TypePointer type_that_holds(const TypePointer& type, long double constant) {
  if (type->id() == arrow::Type::FLOAT) return type;
  const bool fits = arrow::is_integer(type->id()) && with_number_type(*type, [&]<class T>(T) {
                      return constant == std::floor(constant) &&
                             constant >= std::numeric_limits<T>::lowest() &&
                             constant <= std::numeric_limits<T>::max();
                    });
  return fits ? type : arrow::float64();
}

/// `array` has numbers, and `type` is its own or comes from `type_that_holds`.
inline ArrayPointer as_type(const ArrayPointer& array, const TypePointer& type,
                            arrow::MemoryPool* pool) {
  return array->type()->Equals(*type) ? array : from_numbers(numbers_of(array, pool), type, pool);
}

}  // namespace headrace
