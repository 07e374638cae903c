// Grows a tree, or all that is below one of its nodes, on one thread from rows that are in memory.
// It goes depth first, so that once a node's rows are in the cache they stay there.
#pragma once

#include "forest/random/growing_tree.h"
#include "forest/random/node_histograms.h"

namespace headrace {

class SubtreeGrower {
 public:
  /// With more, one pass over a node would delay a stop.
  static constexpr size_t kMostRows = size_t{1} << 25;

  /// The references must outlive this.
  SubtreeGrower(Context& context, const ForestRules& rules, size_t most_rows);

  static size_t memory_bytes(size_t features, size_t candidates, size_t outputs, size_t most_rows);

  /// Where the caller puts the rows.
  BagRow* bag() const { return bags_.data(); }
  /// Settles the node at `place`, which has the first `rows` of `bag`, and its descendants.
  void grow(const BinBlocks& bins, size_t rows, NodePlace place, GrowingTree& tree) {
    grow(bins, {bag(), rows}, bag() + bags_.size() / 2, place, tree);
  }

 private:
  void grow(const BinBlocks& bins, std::span<BagRow> rows, BagRow* spare, NodePlace place,
            GrowingTree& tree);
  NodeSplit find_split(const BinBlocks& bins, std::span<const BagRow> rows, uint64_t key);

  Context& context_;
  const ForestRules& rules_;
  size_t at_once_;
  Reservation reservation_;
  Buffer<BagRow> bags_;  // A node's rows are in one half, and its children's in the other.
  NodeSums sums_;
  std::vector<uint32_t> classes_;
  FeatureDraw draw_;
  NodeHistograms histograms_;
  SplitSearch search_;
  size_t work_ = 0;  // Since the last look for a stop.
};

}  // namespace headrace
