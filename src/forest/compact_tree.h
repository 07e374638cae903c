// A tree of any size in few bytes. Random forests are stored so, and explanation and export see
// every forest so.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "forest/tree.h"

namespace headrace {

struct CompactNode {
  /// From here up a test is this plus the number of a set.
  static constexpr uint32_t kFirstSet = 1024;
  /// From here up a test is this plus the number of a leaf.
  static constexpr uint32_t kFirstLeaf = 1U << 31;

  /// 0 for a leaf.
  uint32_t feature = 0;
  /// The right child is the node after that. A leaf is its own `left`.
  uint32_t left = 0;
  /// Below kFirstSet it is a `Threshold`, as `2 * first_right + turn`.
  uint32_t test = kFirstLeaf;

  static uint32_t test_for(Threshold threshold) {
    return 2 * threshold.first_right + threshold.turn;
  }
  bool is_leaf() const { return test >= kFirstLeaf; }
};

struct NodeFacts {
  float rows = 0;  ///< That the tree learned from. Above 0.
  float gain = 0;  ///< Of a split.
};

/// A view. Node 0 is the root, and children come after their parent.
struct CompactTree {
  std::span<const CompactNode> nodes;
  std::span<const NodeFacts> facts;
  std::span<const BinSet> sets;
  /// Shaped [leaves, width]. They go to the outputs from `first_output` on.
  std::span<const float> values;
  size_t first_output = 0;
  size_t width = 1;
  /// Keeps the spans valid.
  std::shared_ptr<const void> owner;

  static CompactTree of(const Tree& tree, size_t output);

  /// False at a leaf.
  bool goes_right(const CompactNode& node, uint8_t bin) const {
    if (node.test < CompactNode::kFirstSet) return (bin - node.test % 2) % 256 >= node.test / 2;
    return !node.is_leaf() && sets[node.test - CompactNode::kFirstSet].has(bin) != 0;
  }
  std::span<const float> values_of(const CompactNode& leaf) const {
    return values.subspan((leaf.test - CompactNode::kFirstLeaf) * width, width);
  }
};

}  // namespace headrace
