#include "forest/random/subtree_grower.h"

#include <algorithm>

namespace headrace {
namespace {

constexpr size_t kWorkBetweenStops = size_t{1} << 18;

}  // namespace

size_t SubtreeGrower::memory_bytes(size_t features, size_t candidates, size_t outputs,
                                   size_t most_rows) {
  const size_t at_once = NodeHistograms::features_at_once(candidates, outputs);
  return NodeHistograms::memory_bytes(at_once, outputs) + 32 * features + 64 * outputs +
         128 * kKiB + 2 * most_rows * sizeof(BagRow);
}

SubtreeGrower::SubtreeGrower(Context& context, const ForestRules& rules, size_t most_rows)
    : context_(context),
      rules_(rules),
      at_once_(NodeHistograms::features_at_once(rules.candidates, rules.outputs)),
      reservation_(context.budget().reserve(
          memory_bytes(rules.features.size(), rules.candidates, rules.outputs, 0), "grow a tree")),
      bags_(context.budget(), 2 * most_rows, "grow a tree"),
      sums_(rules),
      draw_(rules),
      histograms_(rules, at_once_),
      search_(rules) {}

void SubtreeGrower::grow(const BinBlocks& bins, std::span<BagRow> rows, BagRow* spare,
                         NodePlace place, GrowingTree& tree) {
  sums_.clear();
  sums_.add(rules_, rows);
  const NodeSplit split =
      sums_.may_split(rules_, place.depth) ? find_split(bins, rows, place.key) : NodeSplit();
  if (!split.is_found()) {
    tree.make_leaf(place.node, sums_);
    return;
  }
  const uint32_t child = tree.make_split(place.node, split, sums_.rows);
  const size_t left = split.divide(bins, rows, spare);
  HEADRACE_CHECK(std::cmp_equal(left, split.left_rows));
  grow(bins, {spare, left}, rows.data(), place.child(child, 0), tree);
  grow(bins, {spare + left, rows.size() - left}, rows.data() + left, place.child(child, 1), tree);
}

NodeSplit SubtreeGrower::find_split(const BinBlocks& bins, std::span<const BagRow> rows,
                                    uint64_t key) {
  classes_.clear();
  for (uint32_t k = 0; k < rules_.outputs; ++k) {
    if (!rules_.by_class() || sums_.values[k] > 0) classes_.push_back(k);
  }
  search_.start(sums_, classes_);
  draw_.start(key);
  NodeSplit best;
  for (size_t tried = 0; !draw_.is_enough(tried, best.is_found());) {
    const auto features = draw_.after(tried, at_once_);
    histograms_.start(features, classes_, rows.size());
    for (size_t first = 0; first < rows.size(); first += NodeHistograms::kMostRows) {
      const size_t count = std::min(NodeHistograms::kMostRows, rows.size() - first);
      histograms_.add(bins, rows.subspan(first, count));
      work_ += features.size() * (count + kMaxBins * classes_.size() / 8);
      if (work_ < kWorkBetweenStops) continue;
      work_ = 0;
      context_.check_stop();
    }
    histograms_.finish(&search_, best);
    tried += features.size();
  }
  return best;
}

}  // namespace headrace
