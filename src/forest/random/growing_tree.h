// A tree whose nodes come in any order, and are numbered anew when it is written.
#pragma once

#include <atomic>

#include "forest/random/split_search.h"
#include "forest/random/tree_file.h"

namespace headrace {

/// Threads may settle different nodes at once.
class GrowingTree {
 public:
  /// `refuse` must throw. It is called if the tree outgrows `most_leaves`.
  GrowingTree(Budget& budget, const ForestRules& rules, size_t most_leaves,
              std::function<void()> refuse);

  static size_t bytes_per_leaf(size_t outputs, bool has_categories);

  /// Leaves node 0, which is yet to be settled.
  void clear();
  /// Returns the left child.
  uint32_t make_split(uint32_t node, const NodeSplit& split, int64_t rows);
  void make_leaf(uint32_t node, const NodeSums& sums);

  TreeHead head() const { return {leaves_made_, sets_made_}; }
  /// Writes `head().bytes` of the finished tree.
  void write(File& file, uint64_t offset);

 private:
  const ForestRules& rules_;
  std::function<void()> refuse_;
  Reservation reservation_;
  Pages memory_;
  size_t most_nodes_;
  CompactNode* nodes_;
  NodeFacts* facts_;
  uint32_t* order_;
  float* values_;
  BinSet* sets_;
  std::atomic<uint32_t> nodes_made_ = 1;
  std::atomic<uint32_t> leaves_made_ = 0;
  std::atomic<uint32_t> sets_made_ = 0;
};

}  // namespace headrace
