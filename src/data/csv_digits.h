// Eight digits at a time, for the short plain numbers that make up most of a CSV file. The lengths
// of such numbers vary at random, so nothing here branches on one.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "data/csv_records.h"

namespace headrace {

/// A field split as -1234567.1234567890123456, with a sign, a point and a fraction or without.
class ShortNumber {
 public:
  explicit ShortNumber(const CsvField& field)
      : negative_(field.data[0] == '-' ? 1 : 0),
        begin_(field.data + negative_),
        whole_(std::countr_zero(other_bytes(load(begin_))) / 8),
        has_point_(begin_[whole_] == '.' ? 1 : 0),
        fraction_(field.size - negative_ - whole_ - has_point_) {}

  /// Whether the field has that form. The rest need it to.
  bool is_valid() const {
    if (whole_ == 0 || fraction_ > 16 * has_point_) return false;
    return (first_bytes(other_bytes(load(fraction())), head()) |
            first_bytes(other_bytes(load(fraction() + head())), fraction_ - head())) == 0;
  }

  bool is_negative() const { return negative_ != 0; }
  bool has_point() const { return has_point_ != 0; }
  bool starts_with_zero() const { return *begin_ == '0'; }
  unsigned whole_digits() const { return whole_; }
  unsigned fraction_digits() const { return fraction_; }

  /// Gives the nearest double, if one exact division does.
  bool to_double(double& out) const {
    uint64_t digits = parse(begin_, whole_);
    if (has_point()) {
      const unsigned tail = fraction_ - head();
      digits = digits * kScales[head()] + parse(fraction(), head());
      digits = digits * kScales[tail] + parse(fraction() + head(), tail);
      if (whole_ + fraction_ > 19 || digits > uint64_t{1} << 53) return false;
    }
    const double size =
        static_cast<double>(static_cast<int64_t>(digits)) / static_cast<double>(kScales[fraction_]);
    out = std::bit_cast<double>(std::bit_cast<uint64_t>(size) | uint64_t{negative_} << 63);
    return true;
  }

 private:
  static constexpr uint64_t kEachByte = 0x0101010101010101;
  static constexpr auto kScales = [] {
    std::array<int64_t, 17> scales{1};
    for (size_t i = 1; i < scales.size(); ++i) scales[i] = 10 * scales[i - 1];
    return scales;
  }();

  static uint64_t load(const char* at) {
    uint64_t word = 0;
    std::memcpy(&word, at, sizeof word);
    return word;
  }

  // Flags the first byte that is no digit. Carries spoil only the bytes after it.
  static uint64_t other_bytes(uint64_t word) {
    return ((word + 0x46 * kEachByte) | (word - '0' * kEachByte)) & 0x80 * kEachByte;
  }

  // Moves them to the top. In two steps, since a shift by 64 is undefined.
  static uint64_t first_bytes(uint64_t word, unsigned count) {
    return word << (32 - 4 * count) << (32 - 4 * count);
  }

  static uint32_t parse(const char* at, unsigned count) {
    uint64_t word = first_bytes(load(at) & 0x0F * kEachByte, count);
    word = (word * (1 + (10 << 8)) >> 8) & 0x00FF00FF00FF00FF;
    word = (word * (1 + (100 << 16)) >> 16) & 0x0000FFFF0000FFFF;
    return word * (1 + (uint64_t{10'000} << 32)) >> 32;
  }

  const char* fraction() const { return begin_ + whole_ + has_point_; }
  unsigned head() const { return std::min(fraction_, 8U); }

  unsigned negative_;
  const char* begin_;
  unsigned whole_;
  unsigned has_point_;
  unsigned fraction_;
};

}  // namespace headrace
