// Moving rows down a tree, one level at a time.
#pragma once

#include <cstddef>
#include <vector>

#include "forest/binned_rows.h"
#include "forest/tree.h"

namespace headrace {

/// Takes rows one step down from the nodes of one level. Thread-safe.
class Router {
 public:
  /// The level is nodes `[begin, end)`, and every row must be at one of them or at an earlier leaf.
  /// `tree` must outlive this, unchanged.
  Router(const Tree& tree, size_t begin, size_t end);

  /// Moves rows `[first, first + rows)` of a tile. `nodes[0]` belongs to row `first`.
  void route(const BinBlocks& bins, size_t first, size_t rows, NodeId* nodes) const;

 private:
  const Tree& tree_;
  size_t begin_;
  size_t size_;
  std::vector<int32_t> sets_;      // Eight words for each node, unless all splits are thresholds.
  std::vector<uint32_t> entries_;  // A word for each node, for vectors to look up.
};

/// Adds to each score the value of the leaf that its row reaches. Suits any tree, and few rows.
/// `scores[0]` belongs to row `first` of the tile.
void walk_tree(const Tree& tree, const BinBlocks& bins, size_t first, size_t rows, float* scores);

}  // namespace headrace
