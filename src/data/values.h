// Single values as text: how they are recognized, and the one spelling that each gets.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace headrace {

/// Holds any text that a `spell` function makes.
using SpellBuffer = std::array<char, 48>;

/// A moment, counted from the start of 1970 in UTC.
struct Moment {
  int64_t seconds = 0;
  int32_t nanoseconds = 0;  ///< Never negative.

  static Moment from_ticks(int64_t ticks, int64_t per_second);
  double to_number() const { return static_cast<double>(seconds) + nanoseconds / 1e9; }
};

struct ParsedMoment : Moment {
  bool has_time = false;
  bool has_zone = false;
};

constexpr int64_t kSecondsPerDay = 86400;

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

/// Without spaces and tabs at either end.
std::string_view trim(std::string_view text);

/// Empty, NA, NaN, null, N/A, ? and the like.
bool is_null_word(std::string_view text);
std::span<const std::string_view> null_words();
/// true, True or TRUE, and likewise false.
std::optional<bool> parse_boolean(std::string_view text);
/// Decimal notation, with or without an exponent, and inf. Not what overflows, such as 68e01234.
std::optional<double> parse_number(std::string_view text);
/// 2024-02-29 or 2024/02/29, perhaps with a time after a space or T, and then perhaps a zone.
std::optional<ParsedMoment> parse_moment(std::string_view text);
/// The value of any of the above, or of a time of day. NaN for a null word.
std::optional<double> parse_as_number(std::string_view text);

/// Whole numbers have no fraction, and others the fewest digits that read back the same. NaN is "".
std::string_view spell(double value, SpellBuffer& buffer);
std::string_view spell(float value, SpellBuffer& buffer);
std::string_view spell(int64_t value, SpellBuffer& buffer);
std::string_view spell(uint64_t value, SpellBuffer& buffer);
/// 2024-02-29 13:05:00.25. Midnight is a date alone, unless `always_time`.
std::string_view spell(Moment value, SpellBuffer& buffer, bool always_time = false);
constexpr std::string_view spell(bool value) { return value ? "true" : "false"; }

/// Turns what other tools write for a typed value (7.0, 1e+05, True, 2024-02-29T00:00:00Z) into
/// what `spell` gives for it. Any other text, such as 007, 1.10 or 12e3, loses only the spaces
/// around it.
std::string_view respell(std::string_view text, SpellBuffer& buffer);

/// A quick test that most ids and words fail, and that all text which `respell` changes passes.
inline bool may_be_respelled(std::string_view text) {
  const size_t size = text.size();
  if (size < 3) return size > 0 && (text.front() <= ' ' || text.back() <= ' ');
  // The point, or a sign, is at one of a few places. Testing them all saves hard branches.
  const auto is_mark = [&](size_t i) { return text[i] <= '/'; };
  return is_mark(0) | is_mark(1) | is_mark(2) | is_mark(size - 2) | is_mark(size > 4 ? 4 : 0) |
         is_mark(size - 1) | (text[0] == 'T') | (text[0] == 'F');
}

/// False only if `respell` changes no part of `bytes`. Far quicker than asking for each part.
bool may_need_respelling(std::string_view bytes);

}  // namespace headrace
