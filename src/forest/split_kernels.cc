#include "forest/split_kernels.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "forest/split_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE hn::Vec<D> squared_after_l1(D d, hn::Vec<D> gradient, double l1) {
  const auto size = hn::Max(hn::Sub(hn::Abs(gradient), hn::Set(d, l1)), hn::Zero(d));
  return hn::Mul(size, size);
}

// `SplitRules::score`. Also gives the step.
template <class D>
HWY_INLINE hn::Vec<D> bounded_score(D d, const SplitRules& rules, hn::Vec<D> gradient,
                                    hn::Vec<D> weight, hn::Vec<D>& step) {
  const auto l1 = hn::Set(d, rules.l1);
  const auto size = hn::Max(hn::Sub(hn::Abs(gradient), l1), hn::Zero(d));
  step = hn::Div(hn::CopySign(size, hn::Neg(gradient)), hn::Max(weight, hn::Set(d, 1.0)));
  step = hn::Min(hn::Max(step, hn::Set(d, rules.bounds.low)), hn::Set(d, rules.bounds.high));
  const auto slope = hn::Add(hn::Mul(step, gradient), hn::Mul(l1, hn::Abs(step)));
  return hn::Sub(hn::Mul(hn::Set(d, -2.0), slope), hn::Mul(hn::Mul(step, step), weight));
}

// The sum of both sides' scores, or kForbidden if they are out of order.
template <bool kIsFree, class D>
HWY_INLINE hn::Vec<D> score_sides(D d, const SplitRules& rules, hn::Vec<D> left_gradient,
                                  hn::Vec<D> left, hn::Vec<D> right_gradient, hn::Vec<D> right) {
  if constexpr (kIsFree) {
    // One division for both sides.
    const auto sum = hn::Add(hn::Mul(squared_after_l1(d, left_gradient, rules.l1), right),
                             hn::Mul(squared_after_l1(d, right_gradient, rules.l1), left));
    return hn::Div(sum, hn::Mul(left, right));
  }
  auto left_step = hn::Zero(d);
  auto right_step = hn::Zero(d);
  const auto sum = hn::Add(bounded_score(d, rules, left_gradient, left, left_step),
                           bounded_score(d, rules, right_gradient, right, right_step));
  const auto rise = hn::Mul(hn::Sub(right_step, left_step), hn::Set(d, rules.direction));
  return hn::IfThenElse(hn::Lt(rise, hn::Zero(d)), hn::Set(d, kForbidden), sum);
}

template <bool kIsFree>
Cut best_cut_of(const SplitRules& rules, const FeatureHistogram& histogram, const Sums& moved_right,
                double to_beat) {
  const hn::CappedTag<double, 8> d;
  const hn::RebindToSigned<decltype(d)> di;
  const auto [data, cells] = histogram;
  const Sums total = histogram.total();
  const auto l2 = hn::Set(d, rules.l2);
  const auto too_few = hn::Set(di, moved_right.rows + rules.min_examples - 1);
  const auto too_many = hn::Set(di, moved_right.rows + total.rows - rules.min_examples + 1);
  std::array<double, kMaxBins> scores;
  auto highest = hn::Set(d, kForbidden);
  for (size_t i = 0; i < cells; i += hn::Lanes(d)) {
    const auto g = hn::Sub(hn::LoadU(di, data + i), hn::Set(di, moved_right.gradient));
    const auto h = hn::Sub(hn::LoadU(di, data + cells + i), hn::Set(di, moved_right.hessian));
    const auto rows = hn::LoadU(di, data + 2 * cells + i);
    const auto other_g = hn::Sub(hn::Set(di, total.gradient), g);
    const auto other_h = hn::Sub(hn::Set(di, total.hessian), h);
    // A side without weight has nothing to learn from.
    const auto allowed = hn::And(hn::And(hn::Gt(rows, too_few), hn::Lt(rows, too_many)),
                                 hn::And(hn::Gt(h, hn::Zero(di)), hn::Gt(other_h, hn::Zero(di))));
    const auto left = hn::Add(hn::ConvertTo(d, h), l2);
    const auto right = hn::Add(hn::ConvertTo(d, other_h), l2);
    const auto sum =
        score_sides<kIsFree>(d, rules, hn::ConvertTo(d, g), left, hn::ConvertTo(d, other_g), right);
    const auto score = hn::IfThenElse(hn::RebindMask(d, allowed), sum, hn::Set(d, kForbidden));
    hn::StoreU(score, d, &scores[i]);
    highest = hn::Max(highest, score);
  }
  const double best = hn::GetLane(hn::MaxOfLanes(d, highest));
  if (!(best > to_beat)) return {};
  return {best, static_cast<size_t>(std::ranges::find(scores, best) - scores.begin())};
}

Cut best_cut_impl(const SplitRules& rules, const FeatureHistogram& histogram,
                  const Sums& moved_right, double to_beat) {
  return (rules.is_free() ? best_cut_of<true> : best_cut_of<false>)(rules, histogram, moved_right,
                                                                    to_beat);
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(best_cut_impl);

Cut best_cut(const SplitRules& rules, const FeatureHistogram& histogram, const Sums& moved_right,
             double to_beat) {
  return HWY_DYNAMIC_DISPATCH(best_cut_impl)(rules, histogram, moved_right, to_beat);
}
}  // namespace headrace
#endif
