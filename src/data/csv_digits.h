// Eight digits at a time, for the short plain numbers that make up most of a CSV file.
#pragma once

#include <array>
#include <bit>
#include <cstring>

#include "data/csv_records.h"

namespace headrace {
namespace detail {

constexpr uint64_t kEachByte = 0x0101010101010101;

inline uint64_t load_word(const char* at) {
  uint64_t word = 0;
  std::memcpy(&word, at, sizeof word);
  return word;
}

// From 0 to 8. Carries spoil only the bytes after the first that is no digit.
inline unsigned leading_digits(uint64_t word) {
  const uint64_t others = (word + 0x46 * kEachByte) | (word - '0' * kEachByte);
  return std::countr_zero(others & 0x80 * kEachByte) / 8;
}

// Appends the digits at `at` to `number`, and returns their end.
inline const char* take_digits(const char* at, uint64_t& number) {
  constexpr std::array<uint32_t, 9> kScales = {1,       10,        100,        1'000,      10'000,
                                               100'000, 1'000'000, 10'000'000, 100'000'000};
  while (true) {
    uint64_t word = load_word(at);
    const unsigned count = leading_digits(word);
    // In two steps, since a shift by 64 is undefined.
    word = (word & 0x0F * kEachByte) << (32 - 4 * count) << (32 - 4 * count);
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
    number = number * kScales[count] + static_cast<uint32_t>(word * 10'000 + (word >> 32));
    at += count;
    if (count < 8 || *at < '0' || *at > '9') return at;
  }
}

}  // namespace detail

/// The end of the digits at `at`, which is within a CsvField or at its end.
inline const char* skip_digits(const char* at) {
  while (true) {
    const unsigned count = detail::leading_digits(detail::load_word(at));
    at += count;
    if (count < 8 || *at < '0' || *at > '9') return at;
  }
}

/// Reads -123.456 and the like, if one exact division gives the nearest double.
inline bool parse_short_number(const CsvField& field, double& out) {
  constexpr std::array<double, 18> kScales = {1e0, 1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,
                                              1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17};
  if (field.size > kScales.size()) return false;
  const uint64_t negative = field.data[0] == '-' ? 1 : 0;
  const char* begin = field.data + negative;
  uint64_t digits = 0;
  const char* point = detail::take_digits(begin, digits);
  const char* end = *point == '.' ? detail::take_digits(point + 1, digits) : point;
  if (end != field.data + field.size || point == begin || digits > uint64_t{1} << 53) return false;
  const double size =
      static_cast<double>(static_cast<int64_t>(digits)) / kScales[end == point ? 0 : end - point - 1];
  out = std::bit_cast<double>(std::bit_cast<uint64_t>(size) | negative << 63);
  return true;
}

}  // namespace headrace
