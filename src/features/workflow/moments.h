// Counts, sums and extremes in a few words that start as zeros. They come out the same in any
// order and any grouping of the values, so threads, workers and spills cannot change a statistic.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace headrace {

/// Beyond this a sum of squares could overflow.
constexpr double kLargestMeasure = 1e150;

/// A number with twice the digits of a double.
struct WideDouble {
  double high = 0;
  double low = 0;
};

/// Cuts each term into digits of 26 bits at fixed places, and sums the highest `kDigits` places
/// that any term has reached. Nothing is carried, so what is dropped does not depend on the order.
/// An ExactSum would be too large to have one for each key.
template <size_t kDigits>
class WindowSum {
 public:
  /// Adds `mantissa` times 2 to the `exponent`.
  void add(__uint128_t mantissa, int exponent, bool is_negative);
  /// Adds a sum of digits at `place`, where the units are at 0. One of them was not 0.
  void add_digits(int place, int64_t sum);
  void merge(const WindowSum& other);
  WideDouble value() const;

 private:
  void raise(int64_t top);

  int64_t top_ = 0;
  std::array<int64_t, kDigits> digits_{};
};

struct Total {
  int64_t count = 0;
  WindowSum<4> sum;

  void add(double x);
  void merge(const Total& other);
  /// NaN without values.
  double mean() const;
  double value() const;
};

/// Values are no larger than kLargestMeasure. What is undefined is NaN.
struct Moments {
  Total total;
  WindowSum<6> squares;
  uint64_t least = 0;
  uint64_t greatest = 0;

  void add(double x);
  /// Passes over NaN.
  void add_all(std::span<const double> values);
  void merge(const Moments& other);

  double min() const;
  double max() const;
  /// Of the sample.
  double variance() const;
  /// "sum", "mean", "min", "max", "var" or "std".
  double statistic(std::string_view name) const;
};

}  // namespace headrace
