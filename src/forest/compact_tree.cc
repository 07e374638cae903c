#include "forest/compact_tree.h"

#include <algorithm>
#include <vector>

namespace headrace {

CompactTree CompactTree::of(const Tree& tree, size_t output) {
  struct Arrays {
    std::vector<CompactNode> nodes;
    std::vector<NodeFacts> facts;
    std::vector<BinSet> sets;
    std::vector<float> values;
  };
  const auto own = std::make_shared<Arrays>();
  for (size_t i = 0; i < tree.nodes().size(); ++i) {
    const Node& node = tree.nodes()[i];
    const NodeStats& stats = tree.stats()[i];
    own->facts.push_back({static_cast<float>(std::max<uint64_t>(stats.rows, 1)),
                          static_cast<float>(std::min(stats.gain, 1e38))});
    CompactNode& out = own->nodes.emplace_back(CompactNode{node.feature, node.left});
    if (tree.is_leaf(i)) {
      out.feature = 0;
      out.test = CompactNode::kFirstLeaf + static_cast<uint32_t>(own->values.size());
      own->values.push_back(tree.values()[i]);
    } else if (const auto threshold = node.right.as_threshold()) {
      out.test = CompactNode::test_for(*threshold);
    } else {
      out.test = CompactNode::kFirstSet + static_cast<uint32_t>(own->sets.size());
      own->sets.push_back(node.right);
    }
  }
  return {own->nodes, own->facts, own->sets, own->values, output, 1, own};
}

}  // namespace headrace
