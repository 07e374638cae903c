// Best-first trees from growth that goes level by level.
//
// Growing a leaf at a time would take a pass over the rows for each. Instead each level replays the
// queue over the splits that are known. One that it does not reach now is never reached, since
// deeper splits can only get ahead of it. So the tree is that of the serial method.
#pragma once

#include <span>
#include <vector>

#include "forest/tree.h"

namespace headrace {

/// Which nodes the queue splits on its way to `max_leaves`. `gains` has one for each node, and is 0
/// for those that cannot be split. Of equal gains the first node wins.
std::vector<bool> choose_best_first(const Tree& tree, std::span<const double> gains,
                                    size_t max_leaves);

/// `tree` with only the `chosen` splits. `node_of` gets where each node's rows are in the result.
Tree prune(const Tree& tree, const std::vector<bool>& chosen, std::vector<NodeId>& node_of);

}  // namespace headrace
