#include "features/workflow/moments.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "features/value_counts.h"

namespace headrace {
namespace {

constexpr int kDigitBits = 26;
constexpr int64_t kDigitMask = (int64_t{1} << kDigitBits) - 1;
// Makes every place positive, down to that of the smallest square.
constexpr int kUnits = 100;
constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();

WideDouble exact_sum(double a, double b) {
  const double sum = a + b;
  const double part = sum - a;
  return {sum, (a - (sum - part)) + (b - part)};
}

WideDouble operator+(WideDouble a, WideDouble b) {
  const WideDouble high = exact_sum(a.high, b.high);
  return exact_sum(high.high, high.low + a.low + b.low);
}

WideDouble operator*(WideDouble a, WideDouble b) {
  const double product = a.high * b.high;
  return exact_sum(product, std::fma(a.high, b.high, -product) + a.high * b.low + a.low * b.high);
}

WideDouble operator/(WideDouble a, double b) {
  const double first = a.high / b;
  return exact_sum(first, (a + WideDouble{first} * WideDouble{-b}).high / b);
}

struct Parts {
  uint64_t mantissa = 0;
  int exponent = 0;
};

Parts parts_of(double x) {
  const auto bits = std::bit_cast<uint64_t>(x);
  const auto field = static_cast<int>(bits >> 52 & 0x7FF);
  return {(bits & ((uint64_t{1} << 52) - 1)) | uint64_t{field != 0} << 52,
          std::max(field, 1) - 1075};
}

}  // namespace

template <size_t kDigits>
void WindowSum<kDigits>::raise(int64_t top) {
  if (top <= top_) return;
  const auto shift = static_cast<size_t>(top - top_);
  for (size_t i = kDigits; i-- > 0;) digits_[i] = i >= shift ? digits_[i - shift] : 0;
  top_ = top;
}

template <size_t kDigits>
void WindowSum<kDigits>::add_digits(int place, int64_t sum) {
  raise(place + kUnits);
  if (const auto i = static_cast<size_t>(top_ - place - kUnits); i < kDigits) digits_[i] += sum;
}

template <size_t kDigits>
void WindowSum<kDigits>::add(__uint128_t mantissa, int exponent, bool is_negative) {
  const int position = exponent + kUnits * kDigitBits;
  const int shift = position % kDigitBits;
  auto digit = static_cast<int64_t>(static_cast<uint64_t>(mantissa) << shift & kDigitMask);
  mantissa >>= kDigitBits - shift;
  for (int place = position / kDigitBits - kUnits; digit != 0 || mantissa != 0; ++place) {
    if (digit != 0) add_digits(place, is_negative ? -digit : digit);
    digit = static_cast<int64_t>(mantissa & kDigitMask);
    mantissa >>= kDigitBits;
  }
}

template <size_t kDigits>
void WindowSum<kDigits>::merge(const WindowSum& other) {
  raise(other.top_);
  const auto shift = static_cast<size_t>(top_ - other.top_);
  for (size_t i = shift; i < kDigits; ++i) digits_[i] += other.digits_[i - shift];
}

template <size_t kDigits>
WideDouble WindowSum<kDigits>::value() const {
  WideDouble sum;
  for (size_t i = 0; i < kDigits; ++i) {
    if (digits_[i] == 0) continue;
    const int exponent = static_cast<int>(top_ - static_cast<int64_t>(i) - kUnits) * kDigitBits;
    const int64_t low = digits_[i] % (int64_t{1} << 32);
    for (const int64_t part : {digits_[i] - low, low}) {
      sum = sum + WideDouble{std::ldexp(static_cast<double>(part), exponent)};
    }
  }
  return sum;
}

template class WindowSum<4>;
template class WindowSum<6>;

void Total::add(double x) {
  ++count;
  const Parts parts = parts_of(x);
  sum.add(parts.mantissa, parts.exponent, x < 0);
}

void Total::merge(const Total& other) {
  count += other.count;
  sum.merge(other.sum);
}

double Total::mean() const {
  return count == 0 ? kUndefined : (sum.value() / static_cast<double>(count)).high;
}

void Moments::add(double x) {
  total.add(x);
  const Parts parts = parts_of(x);
  squares.add(__uint128_t{parts.mantissa} * parts.mantissa, 2 * parts.exponent, false);
  least = std::max(least, ~key_of(x));
  greatest = std::max(greatest, key_of(x));
}

void Moments::add_all(std::span<const double> values) {
  // A small whole number is one digit, and its square two. Most counts in logs are such.
  int64_t count = 0;
  int64_t sum = 0;
  std::array<int64_t, 2> square{};
  int64_t low = kDigitMask;
  int64_t high = -kDigitMask;
  for (const double x : values) {
    const int64_t whole = std::abs(x) <= kDigitMask ? static_cast<int64_t>(x) : 0;
    if (static_cast<double>(whole) != x) {
      if (!std::isnan(x)) add(x);
      continue;
    }
    ++count;
    sum += whole;
    square[0] += whole * whole & kDigitMask;
    square[1] += whole * whole >> kDigitBits;
    low = std::min(low, whole);
    high = std::max(high, whole);
  }
  if (count == 0) return;
  total.count += count;
  if (low != 0 || high != 0) total.sum.add_digits(0, sum);
  for (const int place : {0, 1}) {
    if (square[place] != 0) squares.add_digits(place, square[place]);
  }
  least = std::max(least, ~key_of(static_cast<double>(low)));
  greatest = std::max(greatest, key_of(static_cast<double>(high)));
}

void Moments::merge(const Moments& other) {
  total.merge(other.total);
  squares.merge(other.squares);
  least = std::max(least, other.least);
  greatest = std::max(greatest, other.greatest);
}

double Moments::min() const { return total.count == 0 ? kUndefined : number_of(~least); }
double Moments::max() const { return total.count == 0 ? kUndefined : number_of(greatest); }

double Moments::variance() const {
  if (total.count < 2) return kUndefined;
  if (min() == max()) return 0;
  const auto count = static_cast<double>(total.count);
  const WideDouble sum = total.sum.value();
  return std::max(((squares.value() + sum * (sum / -count)) / (count - 1)).high, 0.0);
}

double Total::value() const {
  const WideDouble wide = sum.value();
  return wide.high + wide.low;
}

double Moments::statistic(std::string_view name) const {
  if (name == "sum") return total.value();
  if (name == "mean") return total.mean();
  if (name == "min" || name == "max") return name == "min" ? min() : max();
  return name == "var" ? variance() : std::sqrt(variance());
}

}  // namespace headrace
