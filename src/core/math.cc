#include "core/math.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace headrace {
namespace {

// ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
constexpr double kLn2High = 0x1.62e42feep-1;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

constexpr auto kInverseFactorials = [] {
  std::array<double, 14> terms{1};
  for (size_t i = 1; i < terms.size(); ++i) terms[i] = terms[i - 1] / static_cast<double>(i);
  return terms;
}();

constexpr auto kInverseOdds = [] {
  std::array<double, 11> terms{};
  for (size_t i = 0; i < terms.size(); ++i) terms[i] = 1 / static_cast<double>(2 * i + 1);
  return terms;
}();

template <size_t N>
double polynomial(const std::array<double, N>& terms, double x) {
  double sum = terms[N - 1];
  for (size_t i = N - 1; i-- > 0;) sum = sum * x + terms[i];
  return sum;
}

}  // namespace

double portable_exp(double x) {
  if (!(x >= -708)) return std::isnan(x) ? x : 0;
  if (x > 709) return std::numeric_limits<double>::infinity();
  const auto power = static_cast<int64_t>(x * std::numbers::log2e + 1024.5) - 1024;
  const auto k = static_cast<double>(power);
  return polynomial(kInverseFactorials, x - k * kLn2High - k * kLn2Low) *
         std::bit_cast<double>((power + 1023) << 52);
}

double portable_log(double x) {
  // Writes x as m 2^k with m near 1, where ln m = 2 atanh((m - 1) / (m + 1)) converges fast.
  const auto bits = std::bit_cast<int64_t>(x);
  const int64_t power = (bits - std::bit_cast<int64_t>(std::numbers::sqrt2 / 2)) >> 52;
  const auto m = std::bit_cast<double>(bits - (power << 52));
  const auto k = static_cast<double>(power);
  const double s = (m - 1) / (m + 1);
  return k * kLn2High + (2 * s * polynomial(kInverseOdds, s * s) + k * kLn2Low);
}

void ExactSum::carry() {
  for (size_t i = 0; i + 1 < digits_.size(); ++i) {
    digits_[i + 1] += digits_[i] >> 32;
    digits_[i] &= UINT32_MAX;
  }
  pending_ = 0;
}

void ExactSum::add(ExactSum other) {
  other.carry();
  for (size_t i = 0; i < digits_.size(); ++i) digits_[i] += other.digits_[i];
  carry();
}

std::span<int64_t> ExactSum::digits() {
  carry();
  return digits_;
}

double ExactSum::value() const {
  ExactSum sum = *this;
  sum.carry();
  const bool negative = sum.digits_.back() < 0;
  if (negative) {
    for (int64_t& digit : sum.digits_) digit = -digit;
    sum.carry();
  }
  double total = 0;
  for (size_t i = 0; i < digits_.size(); ++i) {
    total += std::ldexp(static_cast<double>(sum.digits_[i]), 32 * static_cast<int>(i) - 1074);
  }
  return negative ? -total : total;
}

}  // namespace headrace
