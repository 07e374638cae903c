#include "forest/split.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/math.h"
#include "forest/float_order.h"
#include "forest/split_kernels.h"

namespace headrace {
namespace {

// Categories are ordered as if each had this many more rows at the node's mean.
constexpr double kSmoothingRows = 1;
// Ordering levels by their own gradients finds gain in pure noise: 2/pi of `noise` for each level
// on average, and more for the luckiest of several features. Without this charge, columns with
// many levels crowd out the rest and overfit.
constexpr double kChanceGainPerLevel = 0.8;

// The score that a split must pass before it gains anything. Rounding adds a variance of up to 1/4
// for each row, and a split that finds no more than that has found nothing.
double unsplit_score(const SplitRules& rules, const Sums& total) {
  const double weight = static_cast<double>(total.hessian) + rules.l2;
  return rules.score(total) + (weight > 0 ? 4 * static_cast<double>(total.rows) / weight : 0);
}

inline Sums own_sums(const FeatureHistogram& cumulative, size_t bin) {
  return bin == 0 ? cumulative[0] : cumulative[bin] - cumulative[bin - 1];
}

void consider_numbers(const SplitRules& rules, uint32_t index, const FeatureHistogram& histogram,
                      Split& best) {
  const Sums total = histogram.total();
  const Sums missing = histogram[kMissingBin];
  const double unsplit = unsplit_score(rules, total);
  for (const bool moves_missing : {false, true}) {
    if (moves_missing && missing.rows == 0) break;
    const Sums moved = moves_missing ? missing : Sums();
    const Cut cut = best_cut(rules, histogram, moved, unsplit + best.gain);
    if (!(cut.score - unsplit > best.gain)) continue;
    // Bins that are empty at this node are shared between the sides.
    size_t next = cut.cell + 1;
    while (next < histogram.cells && histogram[next].rows == histogram[cut.cell].rows) ++next;
    const size_t first_right = cut.cell == kMissingBin   ? 1
                               : next == histogram.cells ? kMaxBins
                                                         : (cut.cell + next + 1) / 2;
    best = {
        .gain = cut.score - unsplit, .feature = index, .left_sums = histogram[cut.cell] - moved};
    for (size_t bin = first_right; bin < kMaxBins; ++bin) best.right.add(bin);
    const bool right_is_larger = 2 * best.left_sums.rows < total.rows;
    if (moves_missing || (missing.rows == 0 && right_is_larger)) best.right.add(kMissingBin);
  }
}

}  // namespace

double SplitRules::step(const Sums& sums) const {
  const auto gradient = static_cast<double>(sums.gradient);
  const double weight = static_cast<double>(sums.hessian) + l2;
  return bounds.clamp(
      weight > 0 ? std::copysign(std::max(std::abs(gradient) - l1, 0.0), -gradient) / weight : 0);
}

double SplitRules::score(const Sums& sums) const {
  const double value = step(sums);
  const double curve = value * value * (static_cast<double>(sums.hessian) + l2);
  if (is_free()) return curve;
  return -2 * (value * static_cast<double>(sums.gradient) + l1 * std::abs(value)) - curve;
}

SplitFinder::SplitFinder() : sorter_(std::make_unique<hwy::Sorter>()) {}
SplitFinder::~SplitFinder() = default;

void SplitFinder::consider(const SplitRules& rules, uint32_t index, const Feature& feature,
                           const FeatureHistogram& histogram, Split& best) {
  if (histogram.total().hessian == 0) return;
  if (feature.role != Role::kCategorical) {
    consider_numbers(rules, index, histogram, best);
  } else {
    consider_categories(rules, index, feature.bins(), histogram, best);
  }
}

void SplitFinder::consider_categories(const SplitRules& rules, uint32_t index, size_t bins,
                                      const FeatureHistogram& histogram, Split& best) {
  const Sums total = histogram.total();
  const auto hessian = static_cast<double>(total.hessian);
  const double mean = static_cast<double>(total.gradient) / hessian;
  const double smoothing = kSmoothingRows * hessian / static_cast<double>(total.rows);
  std::array<uint32_t, kMaxBins> order;
  size_t levels = 0;
  double free_levels = 0;
  for (size_t bin = 0; bin < bins; ++bin) {
    const Sums own = own_sums(histogram, bin);
    const auto weight = static_cast<double>(own.hessian);
    const double per_weight = 1 / (weight + smoothing);
    order[levels] =
        bin_sort_key((static_cast<double>(own.gradient) - mean * weight) * per_weight, bin);
    levels += own.rows > 0 ? 1 : 0;
    free_levels += weight * per_weight;
  }
  if (levels < 2) return;
  (*sorter_)(order.data(), levels, hwy::SortAscending());

  std::array<int64_t, 3 * kMaxBins> room;
  const FeatureHistogram sorted(room.data(), round_up(levels, 8));
  Sums sums;
  for (size_t i = 0; i < sorted.cells; ++i) {
    if (i < levels) sums = sums + own_sums(histogram, order[i] & 0xFF);
    sorted.set(i, sums);
  }
  const double unsplit = unsplit_score(rules, total) +
                         kChanceGainPerLevel * rules.noise * std::max(free_levels - 2, 0.0);
  const Cut cut = best_cut(rules, sorted, {}, unsplit + best.gain);
  if (!(cut.score - unsplit > best.gain)) return;
  best = {.gain = cut.score - unsplit, .feature = index, .left_sums = sorted[cut.cell]};
  for (size_t i = cut.cell + 1; i < levels; ++i) best.right.add(order[i] & 0xFF);
  // Levels that this node never saw go to its larger child.
  for (size_t bin = 0; bin < bins && 2 * best.left_sums.rows < total.rows; ++bin) {
    if (own_sums(histogram, bin).rows == 0) best.right.add(bin);
  }
}

}  // namespace headrace
