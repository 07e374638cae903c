// Dates as people and spreadsheets spell them: 31/12/2024, 1.2.2024 8:05, Jan 3, 2024, 3-Jan-24.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "data/values.h"

namespace headrace {

/// A set of the ways to read three numbers as a date.
using DateOrders = uint8_t;
constexpr DateOrders kDayFirst = 1;
constexpr DateOrders kMonthFirst = 2;
constexpr DateOrders kYearFirst = 4;
constexpr DateOrders kAnyDateOrder = 7;

/// For "dmy", "mdy" or "ymd", and none for other text.
DateOrders date_order_named(std::string_view name);
/// Empty unless `orders` is a single one.
std::string_view name_of_date_order(DateOrders orders);

struct SpelledDate {
  ParsedMoment moment;    ///< By one of `orders`.
  DateOrders orders = 0;  ///< Those that give a date: all, if they cannot differ.
};

/// `stated` is one order, or none to try those that are usual for the spelling. A year of two
/// digits lies between 1969 and 2068.
std::optional<SpelledDate> parse_spelled_date(std::string_view text, DateOrders stated);

}  // namespace headrace
