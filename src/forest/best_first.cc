#include "forest/best_first.h"

#include <queue>

namespace headrace {

std::vector<bool> choose_best_first(const Tree& tree, std::span<const double> gains,
                                    size_t max_leaves) {
  std::vector<bool> chosen(gains.size());
  std::priority_queue<std::pair<double, int64_t>> queue;
  queue.emplace(gains[0], 0);
  for (size_t leaves = 1; leaves < max_leaves && !queue.empty() && queue.top().first > 0;
       ++leaves) {
    const size_t node = -queue.top().second;
    queue.pop();
    chosen[node] = true;
    if (tree.is_leaf(node)) continue;
    const int64_t left = tree.nodes()[node].left;
    for (const int64_t child : {left, left + 1}) queue.emplace(gains[child], -child);
  }
  return chosen;
}

Tree prune(const Tree& tree, const std::vector<bool>& chosen, std::vector<NodeId>& node_of) {
  Tree pruned;
  pruned.set_leaf(0, tree.values()[0], tree.stats()[0].rows);
  node_of.assign(tree.nodes().size(), 0);
  for (size_t i = 0; i < node_of.size(); ++i) {
    if (tree.is_leaf(i)) continue;
    const Node& node = tree.nodes()[i];
    if (!chosen[i]) {
      node_of[node.left] = node_of[node.left + 1] = node_of[i];
      continue;
    }
    NodeId next = pruned.split(node_of[i], node.feature, node.right, tree.stats()[i].gain);
    for (const size_t child : {node.left, node.left + 1}) {
      pruned.set_leaf(next, tree.values()[child], tree.stats()[child].rows);
      node_of[child] = next++;
    }
  }
  pruned.shrink_to_fit();
  return pruned;
}

}  // namespace headrace
