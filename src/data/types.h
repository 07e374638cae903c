// Arrow's many types, and the few that the engine tells apart.
#pragma once

#include "data/builders.h"
#include "headrace/dataset.h"

namespace headrace {

ColumnType column_type_of(const arrow::DataType& type);

/// The Arrow type in which values that were written as text are held.
TypePointer usual_type(ColumnType type);

/// Throws a DataError if `type` is nested past the limit. `place` names the file or the table.
void check_nesting(const arrow::DataType& type, const std::string& column,
                   const std::string& place);

/// The same values without an encoding: no dictionary, all strings as utf8 or binary, and lists of
/// plain values with 32-bit offsets.
TypePointer plain_type(const TypePointer& type);

/// A type for the values of two plain types, or null if there is none. It holds them exactly,
/// unless it mixes 64-bit integers or decimals with floats.
TypePointer wider_type(const TypePointer& a, const TypePointer& b);

int64_t ticks_per_second(arrow::TimeUnit::type unit);

}  // namespace headrace
