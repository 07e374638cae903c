#include <algorithm>
#include <cmath>

#include "forest/gradient_code.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "forest/gradient_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr float kLinearLimit = 1022;
constexpr float kDrawUnit = 0x1p-16F;

uint32_t encode_field(float units, uint32_t draw) {
  const float offset = static_cast<float>(draw) * kDrawUnit;
  if (std::abs(units) <= kLinearLimit) return static_cast<int32_t>(std::floor(units + offset));
  const float size = std::min(std::abs(units), 0x1p60F);  // Only a wrong scale reaches that.
  const int shift = std::ilogb(size) - 9;
  const auto field = shift * 512 + static_cast<int32_t>(std::ldexp(size, -shift) + offset);
  return units < 0 ? -field : field;
}

void encode_gradients_impl(size_t rows, const float* gradients, const float* hessians,
                           const uint32_t* draws, const uint8_t* skip, GradientScale scale,
                           GradientCode* codes, LargestGradient& largest) {
  const float per_gradient = std::ldexp(1.0F, -scale.gradient);
  const float per_hessian = std::ldexp(1.0F, -scale.hessian);
  const auto encode_one = [&](size_t i) {
    codes[i] = kSkippedRow;
    if (skip[i] != 0) return;
    largest = {std::max(largest.gradient, std::abs(gradients[i])),
               std::max(largest.hessian, hessians[i])};
    codes[i] = encode_field(gradients[i] * per_gradient, draws[i] >> 16) << 16 |
               encode_field(hessians[i] * per_hessian, draws[i] & 0xFFFF);
  };

  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> di;
  const hn::RebindToUnsigned<decltype(d)> du;
  const hn::Rebind<uint8_t, decltype(d)> d8;
  auto largest_gradient = hn::Zero(d);
  auto largest_hessian = hn::Zero(d);
  size_t i = 0;
  for (; i + hn::Lanes(d) <= rows; i += hn::Lanes(d)) {
    const auto kept = hn::Eq(hn::PromoteTo(du, hn::LoadU(d8, skip + i)), hn::Zero(du));
    const auto g = hn::IfThenElseZero(hn::RebindMask(d, kept), hn::LoadU(d, gradients + i));
    const auto h = hn::IfThenElseZero(hn::RebindMask(d, kept), hn::LoadU(d, hessians + i));
    const auto g_units = hn::Mul(g, hn::Set(d, per_gradient));
    const auto h_units = hn::Mul(h, hn::Set(d, per_hessian));
    if (!hn::AllTrue(d, hn::Le(hn::Max(hn::Abs(g_units), h_units), hn::Set(d, kLinearLimit)))) {
      for (size_t lane = 0; lane < hn::Lanes(d); ++lane) encode_one(i + lane);
      continue;
    }
    largest_gradient = hn::Max(largest_gradient, hn::Abs(g));
    largest_hessian = hn::Max(largest_hessian, h);
    const auto draw = hn::LoadU(du, draws + i);
    const auto g_offset = hn::ConvertTo(d, hn::BitCast(di, hn::ShiftRight<16>(draw)));
    const auto h_offset = hn::ConvertTo(d, hn::BitCast(di, hn::And(draw, hn::Set(du, 0xFFFF))));
    const auto unit = hn::Set(d, kDrawUnit);
    const auto g_field = hn::ConvertTo(di, hn::Floor(hn::Add(g_units, hn::Mul(g_offset, unit))));
    const auto h_field = hn::ConvertTo(di, hn::Add(h_units, hn::Mul(h_offset, unit)));
    const auto code = hn::Or(hn::ShiftLeft<16>(hn::BitCast(du, g_field)), hn::BitCast(du, h_field));
    hn::StoreU(hn::IfThenElse(kept, code, hn::Set(du, kSkippedRow)), du, codes + i);
  }
  for (; i < rows; ++i) encode_one(i);
  largest = {std::max(largest.gradient, hn::GetLane(hn::MaxOfLanes(d, largest_gradient))),
             std::max(largest.hessian, hn::GetLane(hn::MaxOfLanes(d, largest_hessian)))};
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(encode_gradients_impl);

void encode_gradients(size_t rows, const float* gradients, const float* hessians,
                      const uint32_t* draws, const uint8_t* skip, GradientScale scale,
                      GradientCode* codes, LargestGradient& largest) {
  HWY_DYNAMIC_DISPATCH(encode_gradients_impl)
  (rows, gradients, hessians, draws, skip, scale, codes, largest);
}
}  // namespace headrace
#endif
