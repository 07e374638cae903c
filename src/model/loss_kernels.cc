#include "model/loss.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/loss_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// e^x for x <= 0. Highway's own uses fused operations where the CPU has them, so its bits vary.
template <class D>
HWY_INLINE hn::Vec<D> exp_of_negative(D d, hn::Vec<D> x) {
  const hn::RebindToSigned<D> di;
  x = hn::Max(x, hn::Set(d, -40.0F));  // Keeps products of these clear of slow denormals.
  const auto power =
      hn::ConvertTo(di, hn::Sub(hn::Mul(x, hn::Set(d, 1.442695F)), hn::Set(d, 0.5F)));
  const auto k = hn::ConvertTo(d, power);
  const auto r = hn::Add(hn::Sub(x, hn::Mul(k, hn::Set(d, 0.693359375F))),
                         hn::Mul(k, hn::Set(d, 2.1219444e-4F)));
  auto sum = hn::Set(d, 1.0F / 720);
#pragma GCC unroll 6
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    sum = hn::Add(hn::Mul(sum, r), hn::Set(d, term));
  }
  return hn::Mul(sum, hn::BitCast(d, hn::ShiftLeft<23>(hn::Add(power, hn::Set(di, 127)))));
}

template <class D>
HWY_INLINE void gradients_at(D d, size_t classes, const ScoredRows& in, size_t i, float* gradients,
                             float* hessians) {
  const auto one = hn::Set(d, 1.0F);
  const auto target = hn::LoadU(d, in.targets + i);
  const auto weight = in.weights != nullptr ? hn::LoadU(d, in.weights + i) : one;
  const auto score = hn::LoadU(d, in.scores[0] + i);
  if (classes == 0) {
    hn::StoreU(hn::Mul(hn::Sub(score, target), weight), d, gradients + i);
    hn::StoreU(weight, d, hessians + i);
    return;
  }
  if (classes == 2) {
    // Both probabilities are formed without a subtraction, so the small one keeps its digits.
    const auto odds = exp_of_negative(d, hn::Neg(hn::Abs(score)));
    const auto large = hn::Div(one, hn::Add(one, odds));
    const auto small = hn::Mul(odds, large);
    const auto positive = hn::Gt(score, hn::Zero(d));
    const auto gradient =
        hn::IfThenElse(hn::Eq(target, one), hn::Neg(hn::IfThenElse(positive, small, large)),
                       hn::IfThenElse(positive, large, small));
    hn::StoreU(hn::Mul(gradient, weight), d, gradients + i);
    hn::StoreU(hn::Mul(hn::Mul(large, small), weight), d, hessians + i);
    return;
  }
  auto highest = score;
  for (size_t k = 1; k < classes; ++k) highest = hn::Max(highest, hn::LoadU(d, in.scores[k] + i));
  auto sum = hn::Zero(d);
  for (size_t k = 0; k < classes; ++k) {
    const auto odds = exp_of_negative(d, hn::Sub(hn::LoadU(d, in.scores[k] + i), highest));
    hn::StoreU(odds, d, gradients + k * in.rows + i);
    sum = hn::Add(sum, odds);
  }
  // Friedman's factor, for the trees of one round all moving at once.
  const auto damping = hn::Set(d, static_cast<float>(classes) / static_cast<float>(classes - 1));
  for (size_t k = 0; k < classes; ++k) {
    const size_t at = k * in.rows + i;
    const auto p = hn::Div(hn::LoadU(d, gradients + at), sum);
    const auto truth = hn::IfThenElseZero(hn::Eq(target, hn::Set(d, static_cast<float>(k))), one);
    hn::StoreU(hn::Mul(hn::Sub(p, truth), weight), d, gradients + at);
    hn::StoreU(hn::Mul(hn::Mul(hn::Mul(p, hn::Sub(one, p)), damping), weight), d, hessians + at);
  }
}

void compute_gradients_impl(size_t classes, const ScoredRows& in, float* gradients,
                            float* hessians) {
  const hn::ScalableTag<float> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= in.rows; i += hn::Lanes(d)) {
    gradients_at(d, classes, in, i, gradients, hessians);
  }
  for (; i < in.rows; ++i) {
    gradients_at(hn::CappedTag<float, 1>(), classes, in, i, gradients, hessians);
  }
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(compute_gradients_impl);

void compute_gradients(const Label& label, const ScoredRows& rows, float* gradients,
                       float* hessians) {
  HEADRACE_CHECK(rows.scores.size() == label.outputs());
  HWY_DYNAMIC_DISPATCH(compute_gradients_impl)(label.classes.size(), rows, gradients, hessians);
}
}  // namespace headrace
#endif
