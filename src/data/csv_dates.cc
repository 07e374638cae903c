#include "data/csv_dates.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>

namespace headrace {
namespace {

constexpr std::array<std::string_view, 12> kMonths = {
    "january", "february", "march",     "april",   "may",      "june",
    "july",    "august",   "september", "october", "november", "december"};
constexpr std::array<std::string_view, 7> kWeekdays = {
    "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"};

char lower(char c) { return static_cast<char>(c | 0x20); }

template <class Is>
std::string_view take_while(std::string_view& text, Is is) {
  const std::string_view taken = text.substr(0, std::ranges::find_if_not(text, is) - text.begin());
  text.remove_prefix(taken.size());
  return taken;
}

// Counts from 1, and gives 0 unless `word` is at least three letters of one of `names`.
template <size_t kSize>
int number_of_name(std::string_view word, const std::array<std::string_view, kSize>& names) {
  for (size_t i = 0; i < names.size() && word.size() >= 3; ++i) {
    if (std::ranges::equal(word, names[i].substr(0, word.size()), {}, lower)) {
      return static_cast<int>(i) + 1;
    }
  }
  return 0;
}

// A number, or the name of a month.
struct Part {
  int value = 0;
  size_t digits = 0;
};

std::optional<Part> take_part(std::string_view& text) {
  if (const std::string_view word = take_while(text, is_letter); !word.empty()) {
    const int month = number_of_name(word, kMonths);
    return month > 0 ? std::optional(Part{month}) : std::nullopt;
  }
  const std::string_view digits = take_while(text, is_digit);
  if (digits.empty() || digits.size() == 3 || digits.size() > 4) return std::nullopt;
  Part part{.digits = digits.size()};
  for (const char digit : digits) part.value = 10 * part.value + (digit - '0');
  return part;
}

std::string_view take_marks(std::string_view& text) {
  return take_while(
      text, [](char c) { return c == '/' || c == '.' || c == '-' || c == ' ' || c == ','; });
}

// " 8:05 PM" becomes " 20:05", with any zone kept, for `parse_moment` to judge.
std::optional<std::string> standard_time(std::string_view text) {
  if (text.empty()) return "";
  if (take_while(text, [](char c) { return c == ' ' || c == ',' || c == 'T'; }).empty()) return {};
  const std::optional<Part> first = take_part(text);
  if (!first || first->digits == 0) return std::nullopt;
  int hour = first->value;
  const auto rest = take_while(text, [](char c) { return is_digit(c) || c == ':' || c == '.'; });
  const std::string_view word = trim(text);
  if (word.size() >= 2 && lower(word[1]) == 'm' &&
      (lower(word[0]) == 'a' || lower(word[0]) == 'p')) {
    if (hour < 1 || hour > 12) return std::nullopt;
    hour = hour % 12 + (lower(word[0]) == 'p' ? 12 : 0);
    text = word.substr(2);
  }
  return fmt::format(" {:02}{}{}", hour, rest, text);
}

std::optional<ParsedMoment> make_moment(Part year, Part month, Part day, std::string_view time) {
  if (year.digits < 2 || day.digits == 0 || day.digits > 2 || month.digits > 2) return std::nullopt;
  if (year.digits == 2) year.value += year.value < 69 ? 2000 : 1900;
  return parse_moment(fmt::format("{:04}-{:02}-{:02}{}", year.value, month.value, day.value, time));
}

// Versions and part numbers look like dates with short years, so few of those count unasked.
DateOrders usual_orders(const std::array<Part, 3>& parts, char mark) {
  const bool long_year = parts[2].digits == 4;
  if (mark == '.') return long_year || parts[0].digits + parts[1].digits == 4 ? kDayFirst : 0;
  return long_year || mark == '/' ? kDayFirst | kMonthFirst : 0;
}

}  // namespace

DateOrders date_order_named(std::string_view name) {
  return name == "dmy" ? kDayFirst : name == "mdy" ? kMonthFirst : name == "ymd" ? kYearFirst : 0;
}

std::string_view name_of_date_order(DateOrders orders) {
  return orders == kDayFirst     ? "dmy"
         : orders == kMonthFirst ? "mdy"
         : orders == kYearFirst  ? "ymd"
                                 : "";
}

std::optional<SpelledDate> parse_spelled_date(std::string_view text, DateOrders stated) {
  if (text.size() < 6 || text.size() > 64) return std::nullopt;
  if (std::string_view rest = text; number_of_name(take_while(rest, is_letter), kWeekdays) > 0) {
    take_marks(rest);
    text = rest;
  }
  std::array<Part, 3> parts;
  std::array<std::string_view, 2> marks;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) marks[i - 1] = take_marks(text);
    const std::optional<Part> part = take_part(text);
    if (!part) return std::nullopt;
    parts[i] = *part;
  }
  const auto& [a, b, c] = parts;
  const bool named = a.digits == 0 || b.digits == 0;
  const bool regular =
      marks[0] == marks[1] && (marks[0] == "/" || marks[0] == "." || marks[0] == "-");
  const std::optional<std::string> time = standard_time(text);
  if (!time || (!named && !regular)) return std::nullopt;

  const auto read = [&](DateOrders order) {
    return order == kDayFirst     ? make_moment(parts[2], parts[1], parts[0], *time)
           : order == kMonthFirst ? make_moment(parts[2], parts[0], parts[1], *time)
                                  : make_moment(parts[0], parts[1], parts[2], *time);
  };
  if (named || a.digits == 4) {
    const bool year_first = a.digits == 4 || (stated == kYearFirst && a.digits + c.digits == 4);
    const auto moment = read(year_first ? kYearFirst : a.digits == 0 ? kMonthFirst : kDayFirst);
    return moment ? std::optional(SpelledDate{*moment, kAnyDateOrder}) : std::nullopt;
  }
  const DateOrders tried = stated != 0 ? stated : usual_orders(parts, marks[0][0]);
  SpelledDate found;
  for (const DateOrders order : {kDayFirst, kMonthFirst, kYearFirst}) {
    if (const auto moment = (tried & order) != 0 ? read(order) : std::nullopt) {
      found = {*moment, static_cast<DateOrders>(found.orders | order)};
    }
  }
  if (found.orders == 0) return std::nullopt;
  if (stated == 0 && a.value == b.value) found.orders = kAnyDateOrder;
  return found;
}

}  // namespace headrace
