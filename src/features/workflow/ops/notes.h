// Numbers in the note of a table. JSON has no NaN, so null stands for it.
#pragma once

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/json.h"

namespace headrace {

constexpr double kNoNumber = std::numeric_limits<double>::quiet_NaN();

inline Json or_null(double x) { return std::isnan(x) ? Json() : Json(x); }
inline double or_nan(const Json& json) { return json.is_null() ? kNoNumber : json.get<double>(); }

}  // namespace headrace
