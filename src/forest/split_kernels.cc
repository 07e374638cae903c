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

Cut best_cut_impl(const SplitRules& rules, const FeatureHistogram& histogram,
                  const Sums& moved_right, double to_beat) {
  const hn::CappedTag<double, 8> d;
  const hn::RebindToSigned<decltype(d)> di;
  const auto [data, cells] = histogram;
  const Sums total = histogram.total();
  const double l1 = rules.l1;
  const auto l2 = hn::Set(d, rules.l2);
  const auto too_few = hn::Set(di, moved_right.rows + rules.min_examples - 1);
  const auto too_many = hn::Set(di, moved_right.rows + total.rows - rules.min_examples + 1);
  std::array<double, kMaxBins> scores;
  auto highest = hn::Zero(d);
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
    // One division for both sides.
    const auto sum = hn::Add(hn::Mul(squared_after_l1(d, hn::ConvertTo(d, g), l1), right),
                             hn::Mul(squared_after_l1(d, hn::ConvertTo(d, other_g), l1), left));
    const auto score =
        hn::IfThenElseZero(hn::RebindMask(d, allowed), hn::Div(sum, hn::Mul(left, right)));
    hn::StoreU(score, d, &scores[i]);
    highest = hn::Max(highest, score);
  }
  const double best = hn::GetLane(hn::MaxOfLanes(d, highest));
  if (!(best > to_beat)) return {};
  return {best, static_cast<size_t>(std::ranges::find(scores, best) - scores.begin())};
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
