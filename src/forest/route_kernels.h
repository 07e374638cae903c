// Moving rows down trees, for training and prediction alike.
#pragma once

#include <cstddef>
#include <span>

#include "forest/binned_rows.h"
#include "forest/tree.h"

namespace headrace {

/// Moves rows `[first, first + rows)` of a tile one step. `nodes[0]` belongs to row `first`.
void route(const Tree& tree, const BinBlocks& bins, size_t first, size_t rows, NodeId* nodes);

/// Adds to each score the value of the leaf that its row reaches, `steps` below `nodes`, or below
/// the root if that is null. `nodes[0]` and `scores[0]` belong to row `first`.
void add_leaf_values(const Tree& tree, const BinBlocks& bins, size_t first, size_t rows,
                     const NodeId* nodes, int steps, float* scores);

}  // namespace headrace
