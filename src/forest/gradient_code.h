// A row's gradient and hessian as small integers, so that sums are exact in any order.
//
// Each is rounded at random, without bias, to a multiple of a unit that puts nearly all rows within
// kGradientRange or kHessianRange. The few beyond keep ten significant bits, like a small float,
// so an outlier is neither clipped nor allowed to flatten everyone else.
#pragma once

#include <cstddef>
#include <cstdint>

namespace headrace {

/// The gradient's signed 16-bit code above the hessian's.
using GradientCode = uint32_t;

/// For a row that the tree does not learn from.
constexpr GradientCode kSkippedRow = UINT32_MAX;

constexpr int kGradientBits = 9;
constexpr int kHessianBits = 8;
constexpr int32_t kGradientRange = 1 << kGradientBits;
constexpr int32_t kHessianRange = 1 << kHessianBits;

/// Totals over rows, in units.
struct Sums {
  int64_t gradient = 0;
  int64_t hessian = 0;
  int64_t rows = 0;

  Sums operator+(const Sums& o) const {
    return {gradient + o.gradient, hessian + o.hessian, rows + o.rows};
  }
  Sums operator-(const Sums& o) const {
    return {gradient - o.gradient, hessian - o.hessian, rows - o.rows};
  }
  bool operator==(const Sums&) const = default;
};

constexpr int32_t gradient_field(GradientCode code) { return static_cast<int32_t>(code) >> 16; }
constexpr int32_t hessian_field(GradientCode code) { return static_cast<int32_t>(code & 0xFFFF); }

constexpr bool is_in_range(GradientCode code) {
  return static_cast<uint32_t>(gradient_field(code) + kGradientRange) <= 2 * kGradientRange &&
         hessian_field(code) <= kHessianRange;
}

constexpr int64_t decode_field(int32_t field) {
  const int32_t size = field < 0 ? -field : field;
  const int64_t value = size < 1024 ? size : int64_t{512 + size % 512} << (size / 512 - 1);
  return field < 0 ? -value : value;
}

constexpr Sums decode(GradientCode code) {
  return {decode_field(gradient_field(code)), decode_field(hessian_field(code)), 1};
}

/// The units are 2 to these powers.
struct GradientScale {
  int gradient = -kGradientBits;
  int hessian = -kHessianBits - 2;

  bool operator==(const GradientScale&) const = default;
};

struct LargestGradient {
  float gradient = 0;
  float hessian = 0;
};

/// Encodes `rows` rows, rounding by `draws`. Those whose `skip` is not 0 become kSkippedRow.
/// Raises `largest` to the sizes among the others.
void encode_gradients(size_t rows, const float* gradients, const float* hessians,
                      const uint32_t* draws, const uint8_t* skip, GradientScale scale,
                      GradientCode* codes, LargestGradient& largest);

}  // namespace headrace
