#include "data/values.h"

#include <fmt/compile.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <limits>

namespace headrace {
namespace {

using namespace std::string_view_literals;

// Takes the parts of a date or a time off the front of a text.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : text_(text) {}

  bool at_end() const { return text_.empty(); }
  bool at_digit() const { return !text_.empty() && is_digit(text_[0]); }

  bool take(std::string_view word) {
    if (!text_.starts_with(word)) return false;
    text_.remove_prefix(word.size());
    return true;
  }

  bool take_digits(int count, int most, int& value) {
    for (value = 0; count > 0; --count) {
      if (!at_digit()) return false;
      value = value * 10 + (text_[0] - '0');
      text_.remove_prefix(1);
    }
    return value <= most;
  }

 private:
  std::string_view text_;
};

// Adds hh:mm, hh:mm:ss or hh:mm:ss.fraction to `moment`.
bool take_time(Cursor& in, Moment& moment) {
  int hour = 0;
  int minute = 0;
  int second = 0;
  if (!in.take_digits(2, 23, hour) || !in.take(":") || !in.take_digits(2, 59, minute)) return false;
  if (in.take(":")) {
    if (!in.take_digits(2, 60, second)) return false;
    if (in.take(".")) {
      if (!in.at_digit()) return false;
      for (int scale = 100'000'000, digit = 0; in.take_digits(1, 9, digit); scale /= 10) {
        moment.nanoseconds += digit * scale;
      }
    }
  }
  moment.seconds += hour * 3600 + minute * 60 + second;
  return true;
}

bool take_zone(Cursor& in, Moment& moment) {
  in.take(" ");
  if (in.take("Z") || in.take("UTC")) return true;
  const int sign = in.take("+") ? 1 : in.take("-") ? -1 : 0;
  int hour = 0;
  int minute = 0;
  if (sign == 0 || !in.take_digits(2, 23, hour)) return false;
  if ((in.take(":") || in.at_digit()) && !in.take_digits(2, 59, minute)) return false;
  moment.seconds -= int64_t{sign} * (hour * 3600 + minute * 60);
  return true;
}

std::string_view written(const SpellBuffer& buffer, const char* end) {
  return {buffer.data(), static_cast<size_t>(end - buffer.data())};
}

template <class Real>
std::string_view spell_real(Real value, SpellBuffer& buffer) {
  if (std::isnan(value)) return {};
  if (std::trunc(value) == value && value >= -0x1p63 && value < 0x1p64) {
    return value < 0 ? spell(static_cast<int64_t>(value), buffer)
                     : spell(static_cast<uint64_t>(value), buffer);
  }
  return written(buffer, fmt::format_to(buffer.data(), FMT_COMPILE("{}"), value));
}

// 1e+05, 1.5e-07 or 1.0E7. An id in hexadecimal has neither the sign nor the point.
bool is_scientific(std::string_view digits) {
  if (digits.size() < 4 || !is_digit(digits[0])) return false;
  if (digits[1] == '.') return digits.find_first_of("eE") != std::string_view::npos;
  return (digits[1] == 'e' || digits[1] == 'E') && (digits[2] == '+' || digits[2] == '-');
}

}  // namespace

Moment Moment::from_ticks(int64_t ticks, int64_t per_second) {
  const int64_t rest = ticks % per_second;
  const int64_t forward = rest < 0 ? rest + per_second : rest;
  return {ticks / per_second - (rest < 0 ? 1 : 0),
          static_cast<int32_t>(forward * (1'000'000'000 / per_second))};
}

std::string_view trim(std::string_view text) {
  while (!text.empty() && (text.front() == ' ' || text.front() == '\t')) text.remove_prefix(1);
  while (!text.empty() && (text.back() == ' ' || text.back() == '\t')) text.remove_suffix(1);
  return text;
}

std::span<const std::string_view> null_words() {
  static constexpr std::array kWords = {"NA"sv,   "NaN"sv,  "nan"sv,  "NAN"sv, "-nan"sv, "-NaN"sv,
                                        "null"sv, "NULL"sv, "Null"sv, "N/A"sv, "n/a"sv,  "#N/A"sv,
                                        "#NA"sv,  "<NA>"sv, "NaT"sv,  "\\N"sv, "?"sv};
  return kWords;
}

bool is_null_word(std::string_view text) {
  return text.empty() || (text.size() <= 4 && !is_digit(text.back()) &&
                          std::ranges::find(null_words(), text) != null_words().end());
}

std::optional<bool> parse_boolean(std::string_view text) {
  if (text == "true" || text == "True" || text == "TRUE") return true;
  if (text == "false" || text == "False" || text == "FALSE") return false;
  return std::nullopt;
}

std::optional<double> parse_number(std::string_view text) {
  if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
  double value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  if (result.ec != std::errc() || result.ptr != end || std::isnan(value)) return std::nullopt;
  return value;
}

std::optional<ParsedMoment> parse_moment(std::string_view text) {
  if (text.size() < 10 || (text[4] != '-' && text[4] != '/')) return std::nullopt;
  const std::string_view dash = text.substr(4, 1);
  Cursor in(text);
  int year = 0;
  int month = 0;
  int day = 0;
  if (!in.take_digits(4, 9999, year) || !in.take(dash) || !in.take_digits(2, 12, month) ||
      !in.take(dash) || !in.take_digits(2, 31, day)) {
    return std::nullopt;
  }
  const auto date = std::chrono::year(year) / month / day;
  if (!date.ok()) return std::nullopt;
  ParsedMoment moment;
  moment.seconds = std::chrono::sys_days(date).time_since_epoch().count() * kSecondsPerDay;
  moment.has_time = !in.at_end();
  if (moment.has_time && !((in.take("T") || in.take(" ")) && take_time(in, moment))) return {};
  moment.has_zone = !in.at_end();
  if (moment.has_zone && !(take_zone(in, moment) && in.at_end())) return std::nullopt;
  return moment;
}

std::optional<double> parse_as_number(std::string_view text) {
  text = trim(text);
  if (const auto number = parse_number(text)) return number;
  if (is_null_word(text) || text == "None") return std::numeric_limits<double>::quiet_NaN();
  if (const auto flag = parse_boolean(text)) return *flag ? 1 : 0;
  if (const auto moment = parse_moment(text)) return moment->to_number();
  Cursor in(text);
  if (Moment time; take_time(in, time) && in.at_end()) return time.to_number();
  return std::nullopt;
}

std::string_view spell(double value, SpellBuffer& buffer) { return spell_real(value, buffer); }
std::string_view spell(float value, SpellBuffer& buffer) { return spell_real(value, buffer); }

std::string_view spell(int64_t value, SpellBuffer& buffer) {
  return written(buffer, std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
}

std::string_view spell(uint64_t value, SpellBuffer& buffer) {
  return written(buffer, std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
}

std::string_view spell(Moment value, SpellBuffer& buffer, bool always_time) {
  // The calendar ends near the year 32767.
  if (value.seconds < -900'000'000'000 || value.seconds > 900'000'000'000) {
    return spell(value.seconds, buffer);
  }
  const std::chrono::sys_seconds time{std::chrono::seconds(value.seconds)};
  const auto day = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date(day);
  const auto rest = (time - day).count();
  char* end =
      fmt::format_to(buffer.data(), "{:04}-{:02}-{:02}", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
  if (always_time || rest != 0 || value.nanoseconds != 0) {
    end = fmt::format_to(end, " {:02}:{:02}:{:02}", rest / 3600, rest / 60 % 60, rest % 60);
  }
  if (value.nanoseconds != 0) {
    end = fmt::format_to(end, ".{:09}", value.nanoseconds);
    while (end[-1] == '0') --end;
  }
  return written(buffer, end);
}

std::string_view respell(std::string_view text, SpellBuffer& buffer) {
  text = trim(text);
  if (text.size() < 3) return text;
  if (text[0] == 'T' || text[0] == 'F') {
    const auto flag = parse_boolean(text);
    return flag ? spell(*flag) : text;
  }
  const std::string_view digits = text.substr(text[0] == '-' ? 1 : 0);
  if (!is_digit(digits[0])) return text;
  if (digits.ends_with(".0")) {
    const std::string_view whole = digits.substr(0, digits.size() - 2);
    if (whole == "0") return whole;
    if (whole[0] != '0' && std::ranges::all_of(whole, is_digit)) {
      return text.substr(0, text.size() - 2);
    }
  }
  if (is_scientific(digits)) {
    if (const auto number = parse_number(text)) return spell(*number, buffer);
  }
  const auto moment = parse_moment(text);
  return moment ? spell(*moment, buffer) : text;
}

}  // namespace headrace
