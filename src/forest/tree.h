// A decision tree over bins. Numbers and categories split alike: by the set of bins that go right.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "features/feature.h"

namespace headrace {

using NodeId = uint16_t;

/// Bin b goes right if `(b - turn) % 256 >= first_right`. A turn of 1 takes missing values along.
struct Threshold {
  uint32_t turn = 0;
  uint32_t first_right = kMaxBins;
};

struct BinSet {
  std::array<uint32_t, kMaxBins / 32> words{};

  void add(size_t bin) { words[bin / 32] |= 1U << bin % 32; }
  uint32_t has(size_t bin) const { return words[bin / 32] >> bin % 32 & 1; }
  /// The same set in a form that is quicker to test, if there is one.
  std::optional<Threshold> as_threshold() const;
};

/// A row moves to `left`, or to the node after that. A leaf is its own `left` and sends nothing
/// right, so rows can take any number of steps without a test for leaves.
struct Node {
  uint32_t feature = 0;
  uint32_t left = 0;
  BinSet right;
};

struct NodeStats {
  uint64_t rows = 0;  ///< That the tree learned from.
  double gain = 0;
};

/// Nodes are numbered level by level, so they must be split in the order of their numbers.
class Tree {
 public:
  /// A single leaf.
  Tree() : nodes_(1), values_(1), stats_(1) {}

  /// Makes a leaf a split, and returns its left child.
  NodeId split(NodeId leaf, uint32_t feature, const BinSet& right, double gain);
  void set_leaf(NodeId node, float value, uint64_t rows);

  std::span<const Node> nodes() const { return nodes_; }
  std::span<const float> values() const { return values_; }
  std::span<const NodeStats> stats() const { return stats_; }
  bool is_leaf(size_t node) const { return nodes_[node].left == node; }
  size_t leaves() const { return (nodes_.size() + 1) / 2; }
  /// Steps that take every row to its leaf.
  int depth() const { return depth_; }

  /// Renumbers the features.
  void map_features(std::span<const uint32_t> new_index);

  void shrink_to_fit();
  /// With the allocator's share, and a place in a vector that doubles.
  static size_t memory_bytes(size_t nodes, size_t trees = 1) {
    return trees * (128 + 2 * sizeof(Tree)) +
           nodes * (sizeof(Node) + sizeof(float) + sizeof(NodeStats));
  }

  void write(ByteWriter& out) const;
  static Tree read(ByteReader& in, size_t features);

 private:
  std::vector<Node> nodes_;
  std::vector<float> values_;
  std::vector<NodeStats> stats_;
  int depth_ = 0;
  size_t deepest_begin_ = 0;  // The first node of the deepest level.
};

/// Hands over the encoded trees a little at a time, so that they are never in memory twice.
void write_trees(std::span<const Tree> trees, const std::function<void(std::string_view)>& append);
/// The trees must be the last thing in `in`. `make_room` is first told the memory that they take.
std::vector<Tree> read_trees(ByteReader& in, size_t features,
                             const std::function<void(size_t bytes, size_t trees)>& make_room);

}  // namespace headrace
