#include "forest/random/growing_tree.h"

#include <algorithm>
#include <cstring>

namespace headrace {
namespace {

class BufferedWriter {
 public:
  BufferedWriter(File& file, uint64_t offset) : file_(file), offset_(offset) {}

  template <class T>
  void put(const T* items, size_t count = 1) {
    if (used_ + count * sizeof(T) > buffer_.size()) flush();
    std::memcpy(&buffer_[used_], items, count * sizeof(T));
    used_ += count * sizeof(T);
  }

  void flush() {
    file_.write_at(offset_, {buffer_.data(), used_});
    offset_ += std::exchange(used_, 0);
  }

 private:
  File& file_;
  uint64_t offset_;
  size_t used_ = 0;
  std::array<std::byte, 64 * kKiB> buffer_;
};

bool has_set(const CompactNode& node) {
  return node.test >= CompactNode::kFirstSet && !node.is_leaf();
}

}  // namespace

size_t GrowingTree::bytes_per_leaf(size_t outputs, bool has_categories) {
  return 2 * (sizeof(CompactNode) + sizeof(NodeFacts) + sizeof(uint32_t)) +
         outputs * sizeof(float) + (has_categories ? sizeof(BinSet) : 0);
}

GrowingTree::GrowingTree(Budget& budget, const ForestRules& rules, size_t most_leaves,
                         std::function<void()> refuse)
    : rules_(rules),
      refuse_(std::move(refuse)),
      reservation_(budget.reserve(most_leaves * bytes_per_leaf(rules.outputs, rules.has_categories),
                                  "hold a tree")),
      memory_(reservation_.bytes(), SIZE_MAX),
      most_nodes_(2 * most_leaves),
      nodes_(reinterpret_cast<CompactNode*>(memory_.data())),
      facts_(reinterpret_cast<NodeFacts*>(nodes_ + most_nodes_)),
      order_(reinterpret_cast<uint32_t*>(facts_ + most_nodes_)),
      values_(reinterpret_cast<float*>(order_ + most_nodes_)),
      sets_(reinterpret_cast<BinSet*>(values_ + most_leaves * rules.outputs)) {}

void GrowingTree::clear() {
  nodes_made_ = 1;
  leaves_made_ = sets_made_ = 0;
}

uint32_t GrowingTree::make_split(uint32_t node, const NodeSplit& split, int64_t rows) {
  const uint32_t left = nodes_made_.fetch_add(2);
  if (left + 2 > most_nodes_) refuse_();
  nodes_[node] = {split.feature, left, split.test};
  facts_[node] = {static_cast<float>(rows),
                  static_cast<float>(std::min(split.gain * rules_.gain_scale, 1e38))};
  if (has_set(nodes_[node])) {
    const uint32_t set = sets_made_++;
    nodes_[node].test += set;
    sets_[set] = split.right;
  }
  return left;
}

void GrowingTree::make_leaf(uint32_t node, const NodeSums& sums) {
  const uint32_t leaf = leaves_made_++;
  nodes_[node] = {.test = CompactNode::kFirstLeaf + leaf};
  facts_[node] = {.rows = static_cast<float>(std::max<int64_t>(sums.rows, 1))};
  const double weight = static_cast<double>(sums.weight) * rules_.value_scale;
  for (size_t k = 0; k < rules_.outputs; ++k) {
    values_[leaf * rules_.outputs + k] =
        sums.rows > 0 ? static_cast<float>(static_cast<double>(sums.values[k]) / weight)
                      : rules_.prior[k];
  }
}

void GrowingTree::write(File& file, uint64_t offset) {
  const TreeHead counts = head();
  BufferedWriter out(file, offset);
  out.put(&counts);
  order_[0] = 0;
  TreeHead seen;
  for (uint32_t i = 0, end = 1; i < end; ++i) {
    CompactNode node = nodes_[order_[i]];
    if (node.is_leaf()) {
      node = {0, i, CompactNode::kFirstLeaf + seen.leaves++};
    } else {
      order_[end] = node.left;
      order_[end + 1] = node.left + 1;
      node.left = std::exchange(end, end + 2);
      if (has_set(node)) node.test = CompactNode::kFirstSet + seen.sets++;
    }
    out.put(&node);
  }
  const std::span order(order_, counts.nodes());
  for (const uint32_t i : order) out.put(&facts_[i]);
  for (const uint32_t i : order) {
    if (has_set(nodes_[i])) out.put(&sets_[nodes_[i].test - CompactNode::kFirstSet]);
  }
  for (const uint32_t i : order) {
    if (!nodes_[i].is_leaf()) continue;
    out.put(&values_[(nodes_[i].test - CompactNode::kFirstLeaf) * rules_.outputs], rules_.outputs);
  }
  out.flush();
}

}  // namespace headrace
