#include "forest/tree.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/budget.h"

namespace headrace {

std::optional<Threshold> BinSet::as_threshold() const {
  const uint32_t turn = has(kMissingBin);
  uint32_t members = 0;
  for (const uint32_t word : words) members += std::popcount(word);
  uint32_t at_top = 0;
  for (size_t i = words.size(); i-- > 0;) {
    at_top += std::countl_one(words[i]);
    if (words[i] != UINT32_MAX) break;
  }
  if (members != at_top + turn) return std::nullopt;
  return Threshold{turn, static_cast<uint32_t>(kMaxBins) - members};
}

NodeId Tree::split(NodeId leaf, uint32_t feature, const BinSet& right, double gain) {
  const auto left = static_cast<uint32_t>(nodes_.size());
  HEADRACE_CHECK(is_leaf(leaf) && left < std::numeric_limits<NodeId>::max());
  if (leaf >= deepest_begin_) {
    deepest_begin_ = left;
    ++depth_;
  }
  nodes_[leaf] = {feature, left, right};
  stats_[leaf].gain = gain;
  // A row at a leaf still reads a feature. Its parent's is sure to be there, and in the cache.
  nodes_.push_back({feature, left});
  nodes_.push_back({feature, left + 1});
  values_.resize(nodes_.size());
  stats_.resize(nodes_.size());
  return static_cast<NodeId>(left);
}

void Tree::set_leaf(NodeId node, float value, uint64_t rows) {
  values_[node] = value;
  stats_[node].rows = rows;
}

void Tree::map_features(std::span<const uint32_t> new_index) {
  if (is_leaf(0)) return;
  for (Node& node : nodes_) node.feature = new_index[node.feature];
}

void Tree::shrink_to_fit() {
  nodes_.shrink_to_fit();
  values_.shrink_to_fit();
  stats_.shrink_to_fit();
}

void Tree::write(ByteWriter& out) const {
  for (size_t i = 0; i < nodes_.size(); ++i) {
    out.put(values_[i]);
    out.put(stats_[i].rows);
    out.put<uint8_t>(is_leaf(i) ? 0 : 1);
    if (is_leaf(i)) continue;
    out.put(nodes_[i].feature);
    for (const uint32_t word : nodes_[i].right.words) out.put(word);
    out.put(stats_[i].gain);
  }
}

Tree Tree::read(ByteReader& in, size_t features) {
  Tree tree;
  for (size_t i = 0; i < tree.nodes_.size(); ++i) {
    const auto node = static_cast<NodeId>(i);
    const auto value = in.get<float>();
    in.expect(std::isfinite(value), "a leaf's value is not finite");
    tree.set_leaf(node, value, in.get<uint64_t>());
    if (in.get<uint8_t>() == 0) continue;
    const auto feature = in.get<uint32_t>();
    in.expect(feature < features, "a split uses a feature that is not there");
    in.expect(tree.nodes_.size() < std::numeric_limits<NodeId>::max(), "a tree is too large");
    BinSet right;
    for (uint32_t& word : right.words) word = in.get<uint32_t>();
    tree.split(node, feature, right, in.get<double>());
  }
  tree.shrink_to_fit();
  return tree;
}

void write_trees(std::span<const Tree> trees, const std::function<void(std::string_view)>& append) {
  ByteWriter out;
  out.put<uint64_t>(trees.size());
  for (const Tree& tree : trees) {
    if (out.bytes().size() >= 256 * kKiB) append(std::exchange(out, {}).bytes());
    tree.write(out);
  }
  append(out.bytes());
}

std::vector<Tree> read_trees(ByteReader& in, size_t features,
                             const std::function<void(size_t, size_t)>& make_room) {
  constexpr size_t kLeafBytes = 13;
  constexpr size_t kSplitBytes = 57;
  const size_t count = in.get_count(kLeafBytes);
  const size_t splits = (in.left() - count * kLeafBytes) / (kLeafBytes + kSplitBytes);
  make_room(Tree::memory_bytes(count + 2 * splits, count), count);
  std::vector<Tree> trees;
  trees.reserve(count);
  while (trees.size() < count) trees.push_back(Tree::read(in, features));
  return trees;
}

}  // namespace headrace
