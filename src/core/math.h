// Arithmetic that gives the same bits on every machine and in any order. The C library's exp and
// log differ between versions and CPUs, and floating-point sums depend on their order.
#pragma once

#include <array>
#include <bit>
#include <cfenv>
#include <cstddef>
#include <cstdint>
#include <span>

namespace headrace {

/// How floats are stored. They are computed in float32.
enum class ValueType : uint8_t { kFloat32, kFloat16, kBfloat16 };

/// Within a few units in the last place. Gives 0 below -708 and infinity above 709.
double portable_exp(double x);
/// Within a few units in the last place, for a positive, normal `x`.
double portable_log(double x);

constexpr double portable_power(double base, uint64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) result *= exponent % 2 == 1 ? base : 1;
  return result;
}

constexpr uint64_t divide_up(uint64_t a, uint64_t b) { return (a + b - 1) / b; }
constexpr uint64_t round_up(uint64_t a, uint64_t b) { return divide_up(a, b) * b; }

/// Adds finite doubles without rounding, so the sum does not depend on their order.
class ExactSum {
 public:
  void add(double x) {
    const auto bits = std::bit_cast<uint64_t>(x);
    const auto exponent = static_cast<unsigned>(bits >> 52 & 0x7FF);
    const uint64_t mantissa = (bits & ((uint64_t{1} << 52) - 1)) | uint64_t{exponent != 0} << 52;
    const unsigned position = exponent - (exponent != 0 ? 1 : 0);
    const __uint128_t wide = __uint128_t{mantissa} << position % 32;
    const int64_t sign = (bits >> 63) != 0 ? -1 : 1;
    for (unsigned i = 0; i < 3; ++i) {
      digits_[position / 32 + i] += sign * static_cast<uint32_t>(wide >> 32 * i);
    }
    if (++pending_ == 1U << 30) carry();
  }

  void add(ExactSum other);
  double value() const;

  /// Summing these over workers, element by element, merges their sums.
  std::span<int64_t> digits();

 private:
  void carry();

  std::array<int64_t, 68> digits_{};  // In base 2^32, from 2^-1074 up.
  uint32_t pending_ = 0;
};

/// Gives its thread default rounding and denormals for a scope, whatever another library has set.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  std::fenv_t saved_{};
};

}  // namespace headrace
