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
  static constexpr size_t kMostRows = 1024;
  static constexpr size_t kMostTabledNodes = 512;
  static constexpr size_t kMostBytes = kMostTabledNodes * (kMaxBins * sizeof(NodeId) + 8);

  /// The level is nodes `[begin, end)`, and every row of `table` must be at one of them or at an
  /// earlier leaf. `tree` must outlive this, unchanged.
  Router(const Tree& tree, size_t begin, size_t end, const BinnedRows& table);

  /// Moves rows `[first, first + rows)` of a tile. `nodes[0]` belongs to row `first`.
  void route(const BinBlocks& bins, size_t first, size_t rows, NodeId* nodes) const;

 private:
  // With fewer, filling `next_` takes longer than it saves.
  static constexpr size_t kFewestRowsPerTabledNode = 4096;

  void route_run(const BinBlocks& bins, size_t first, size_t rows, NodeId* nodes) const;

  const Tree& tree_;
  size_t begin_;
  size_t size_;
  // Quicker forms of the splits, for a small tree and rows that are one group wide.
  std::vector<int32_t> entries_;   // A word for each node of the level, if all are thresholds.
  std::vector<uint8_t> features_;  // By node.
  std::vector<NodeId> next_;       // By node and bin.
};

/// Adds to each score the value of the leaf that its row reaches. Suits any tree, and few rows.
/// `scores[0]` belongs to row `first` of the tile.
void walk_tree(const Tree& tree, const BinBlocks& bins, size_t first, size_t rows, float* scores);

}  // namespace headrace
