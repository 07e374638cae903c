// Adding trees to the scores of binned rows: for prediction, validation and resuming alike.
#pragma once

#include <span>

#include "forest/binned_rows.h"
#include "forest/tree.h"

namespace headrace {

/// What the tiler must allow for each row.
constexpr size_t scoring_row_bytes(size_t binned_row_bytes) { return 2 * binned_row_bytes + 8; }

/// Sets each row of `scores`, shaped [outputs, rows], to that output's `initial` score.
void fill_scores(Tiler& tiler, std::span<const float> initial, uint64_t rows, BlockStore& scores);

/// Tree `i` belongs to output `i % outputs`. They are added in order, so the scores have the bits
/// that training had. `on_trees`, if set, is told how many more have been added.
void add_trees(Tiler& tiler, std::span<const Tree> trees, size_t outputs, const BinnedRows& bins,
               BlockStore& scores, const std::function<void(size_t)>& on_trees = {});

}  // namespace headrace
