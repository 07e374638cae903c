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
HWY_INLINE hn::Vec<D> exp_of(D d, hn::Vec<D> x) {
  const auto small = exp_of_negative(d, hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), hn::Div(hn::Set(d, 1.0F), small), small);
}

// Where the loss has no curvature the hessian is 1, and trees take their values from residuals.
template <class D>
HWY_INLINE hn::Vec<D> regression_gradient(D d, const Label& label, hn::Vec<D> score,
                                          hn::Vec<D> target, hn::Vec<D>& hessian) {
  const auto error = hn::Sub(score, target);
  hessian = hn::Set(d, 1.0F);
  if (label.objective == Objective::kUsual) return error;
  const auto parameter = static_cast<float>(label.parameter);
  if (label.objective == Objective::kHuber)
    return hn::Min(hn::Max(error, hn::Set(d, -parameter)), hn::Set(d, parameter));
  if (!label.predicts_exponent()) {
    return hn::IfThenElse(hn::Gt(error, hn::Zero(d)), hn::Set(d, 1 - parameter),
                          hn::IfThenElseZero(hn::Lt(error, hn::Zero(d)), hn::Set(d, -parameter)));
  }
  // Poisson's loss is Tweedie's with a power of 1.
  const auto up = hn::Set(d, 2 - parameter);
  const auto down = hn::Set(d, 1 - parameter);
  const auto predicted = exp_of(d, hn::Mul(up, score));
  const auto observed = hn::Mul(target, exp_of(d, hn::Mul(down, score)));
  hessian = hn::Sub(hn::Mul(up, predicted), hn::Mul(down, observed));
  return hn::Sub(predicted, observed);
}

template <class D>
HWY_INLINE void gradients_at(D d, const Label& label, const ScoredRows& in, size_t i,
                             float* gradients, float* hessians) {
  const size_t classes = label.classes.size();
  const auto one = hn::Set(d, 1.0F);
  const auto target = hn::LoadU(d, in.targets + i);
  const auto weight = in.weights != nullptr ? hn::LoadU(d, in.weights + i) : one;
  const auto score = hn::LoadU(d, in.scores[0] + i);
  if (classes == 0) {
    auto hessian = one;
    const auto gradient = regression_gradient(d, label, score, target, hessian);
    hn::StoreU(hn::Mul(gradient, weight), d, gradients + i);
    hn::StoreU(hn::Mul(hessian, weight), d, hessians + i);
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

void compute_gradients_impl(const Label& label, const ScoredRows& in, float* gradients,
                            float* hessians) {
  const hn::ScalableTag<float> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= in.rows; i += hn::Lanes(d)) {
    gradients_at(d, label, in, i, gradients, hessians);
  }
  for (; i < in.rows; ++i) {
    gradients_at(hn::CappedTag<float, 1>(), label, in, i, gradients, hessians);
  }
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(compute_gradients_impl);

void compute_gradients(const Label& label, const ScoredRows& rows, float* gradients,
                       float* hessians) {
  HEADRACE_CHECK(rows.scores.size() == label.outputs() && !label.is_ranking());
  HWY_DYNAMIC_DISPATCH(compute_gradients_impl)(label, rows, gradients, hessians);
}
}  // namespace headrace
#endif
