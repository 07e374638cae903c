#include "forest/random/split_search.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>

#include "forest/float_order.h"

namespace headrace {
namespace {

// A score below this share of the squared mean is an error of rounding.
constexpr double kLeastScore = 1e-18;
// Ordering categories by their own targets finds gain in pure noise. Without a charge for that,
// columns with many of them crowd out the rest.
constexpr double kChanceGainPerCategory = 1;
// A split that gains less than its charge is still better than none.
constexpr double kLeastMerit = 1e-3;
constexpr size_t kMostOrders = 4;

// Fills `out` from both ends, which needs no branch and keeps each side's rows in an order.
template <class GoesRight>
size_t divide_by(const uint8_t* column, size_t stride, std::span<const BagRow> bag, BagRow* out,
                 GoesRight goes_right) {
  constexpr size_t kAhead = 32;
  size_t left = 0;
  for (size_t i = 0, last = bag.size() - 1; i < bag.size(); ++i) {
    __builtin_prefetch(column + bag[std::min(i + kAhead, last)].row * stride);
    const BagRow row = bag[i];
    out[left] = row;
    out[last - (i - left)] = row;
    left += 1 - goes_right(column[row.row * stride]);
  }
  return left;
}

}  // namespace

size_t NodeSplit::divide(const BinBlocks& bins, std::span<const BagRow> bag, BagRow* out) const {
  const uint8_t* column = bins.columns[feature];
  if (test == CompactNode::kFirstSet) {
    return divide_by(column, bins.stride, bag, out,
                     [set = right](uint8_t bin) { return set.has(bin); });
  }
  return divide_by(column, bins.stride, bag, out, [turn = test % 2, first = test / 2](uint8_t bin) {
    return static_cast<uint32_t>((bin - turn) % 256 >= first);
  });
}

SplitSearch::SplitSearch(const ForestRules& rules)
    : rules_(rules), sorter_(std::make_unique<hwy::Sorter>()) {}
SplitSearch::~SplitSearch() = default;

// A score is a gain divided by the node's weight.
void SplitSearch::start(const NodeSums& sums, std::span<const uint32_t> classes) {
  rows_ = sums.rows;
  weight_ = sums.weight;
  const auto weight = static_cast<double>(weight_);
  means_.clear();
  leading_.clear();
  double squared_mean = 0;
  for (const uint32_t k : classes) {
    if (!rules_.by_class() || sums.values[k] > 0) leading_.push_back(means_.size());
    means_.push_back(static_cast<double>(sums.values[k]) / weight);
    squared_mean += means_.back() * means_.back();
  }
  left_.resize(means_.size());
  least_score_ = kLeastScore * squared_mean;
  if (!rules_.has_categories) return;

  const double mean_square = rules_.is_regression
                                 ? static_cast<double>(sums.squares) / rules_.square_scale / weight
                             : rules_.by_class() ? 1
                                                 : means_[0];
  // One order follows the noise of one class only.
  const auto free_classes = static_cast<double>(std::max<size_t>(leading_.size(), 2) - 1);
  chance_score_ = kChanceGainPerCategory * std::max(mean_square - squared_mean, 0.0) /
                  static_cast<double>(rows_) / free_classes;
  const size_t orders = leading_.size() <= 2 ? 1 : std::min(leading_.size(), kMostOrders);
  std::ranges::partial_sort(leading_, leading_.begin() + static_cast<ptrdiff_t>(orders), {},
                            [&](size_t slot) { return std::pair(-means_[slot], slot); });
  leading_.resize(orders);
}

template <bool kByClass>
SplitSearch::Cut SplitSearch::scan(std::span<const FilledBin> bins, double to_beat) {
  const int64_t fewest = rules_.min_examples;
  const int64_t most = rows_ - fewest;
  const int64_t whole = weight_;
  const double mean = means_[0];
  if constexpr (kByClass) std::ranges::fill(left_, 0);
  Cut cut{.score = to_beat};
  FilledBin left;
  for (size_t i = 0; i + 1 < bins.size(); ++i) {
    left.rows += bins[i].rows;
    left.weight += bins[i].weight;
    const auto weight = static_cast<double>(left.weight);
    double spread = 0;
    if constexpr (kByClass) {
      const int64_t* own = by_class_ + bins[i].bin * left_.size();
      for (size_t k = 0; k < left_.size(); ++k) {
        const double excess = static_cast<double>(left_[k] += own[k]) - means_[k] * weight;
        spread += excess * excess;
      }
    } else {
      const double excess = static_cast<double>(left.value += bins[i].value) - mean * weight;
      spread = excess * excess;
    }
    // Few cuts are the best so far, and only those cost a division.
    const double weights = weight * static_cast<double>(whole - left.weight);
    if (spread > cut.score * weights && left.rows >= fewest && left.rows <= most) [[unlikely]] {
      if (spread / weights > cut.score) cut = {spread / weights, i, left.rows};
    }
  }
  return cut;
}

SplitSearch::Cut SplitSearch::best_cut(std::span<const FilledBin> bins, double to_beat) {
  to_beat = std::max(to_beat, least_score_);
  return rules_.by_class() ? scan<true>(bins, to_beat) : scan<false>(bins, to_beat);
}

void SplitSearch::consider(uint32_t feature, std::span<const FilledBin> bins,
                           const int64_t* by_class, NodeSplit& best) {
  if (bins.size() < 2) return;
  by_class_ = by_class;
  if (rules_.features[feature].role != Role::kCategorical) {
    consider_numbers(feature, bins, best);
    return;
  }
  for (const size_t slot : leading_) consider_categories(feature, bins, slot, best);
}

void SplitSearch::consider_numbers(uint32_t feature, std::span<const FilledBin> bins,
                                   NodeSplit& best) {
  const bool has_missing = bins[0].bin == kMissingBin;
  for (const bool moves_missing : {false, true}) {
    if (moves_missing && !has_missing) break;
    const auto order = bins.subspan(moves_missing ? 1 : 0);
    const Cut cut = best_cut(order, best.merit);
    if (cut.left_rows == 0) continue;
    // Bins that are empty at this node are shared between the sides.
    const size_t last = order[cut.last_left].bin;
    const auto first_right = static_cast<uint32_t>(
        last == kMissingBin ? 1 : (last + order[cut.last_left + 1].bin + 1) / 2);
    const uint32_t turn = moves_missing || (!has_missing && 2 * cut.left_rows < rows_) ? 1 : 0;
    best = {.merit = cut.score,
            .gain = cut.score * static_cast<double>(weight_),
            .left_rows = cut.left_rows,
            .feature = feature,
            .test = CompactNode::test_for({turn, first_right - turn})};
  }
}

void SplitSearch::consider_categories(uint32_t feature, std::span<const FilledBin> bins,
                                      size_t slot, NodeSplit& best) {
  // Categories are ordered as if each had one more row at the node's mean.
  const double smoothing = static_cast<double>(weight_) / static_cast<double>(rows_);
  std::array<uint32_t, kMaxBins> order;
  for (size_t i = 0; i < bins.size(); ++i) {
    const auto value = static_cast<double>(
        rules_.by_class() ? by_class_[bins[i].bin * means_.size() + slot] : bins[i].value);
    const auto weight = static_cast<double>(bins[i].weight);
    order[i] = bin_sort_key((value - means_[slot] * weight) / (weight + smoothing), i);
  }
  (*sorter_)(order.data(), bins.size(), hwy::SortAscending());
  for (size_t i = 0; i < bins.size(); ++i) sorted_[i] = bins[order[i] & 0xFF];

  const double charge = chance_score_ * static_cast<double>(bins.size() - 2);
  const Cut cut = best_cut({sorted_.data(), bins.size()},
                           std::min(best.merit + charge, best.merit / kLeastMerit));
  if (cut.left_rows == 0) return;
  best = {.merit = std::max(cut.score - charge, cut.score * kLeastMerit),
          .gain = cut.score * static_cast<double>(weight_),
          .left_rows = cut.left_rows,
          .feature = feature,
          .test = CompactNode::kFirstSet};
  // Categories that this node never saw go to its larger child.
  const bool right_is_larger = 2 * cut.left_rows < rows_;
  const size_t begin = right_is_larger ? 0 : cut.last_left + 1;
  const size_t end = right_is_larger ? cut.last_left + 1 : bins.size();
  for (size_t i = begin; i < end; ++i) best.right.add(sorted_[i].bin);
  const size_t all = right_is_larger ? rules_.features[feature].bins() : 0;
  for (size_t first = 0; first < all; first += 32) {
    best.right.words[first / 32] ^= UINT32_MAX >> (32 - std::min<size_t>(all - first, 32));
  }
}

}  // namespace headrace
