// Adding trees to the scores of binned rows: for prediction, validation and resuming alike.
#pragma once

#include <span>
#include <vector>

#include "forest/binned_rows.h"
#include "forest/flat_trees.h"
#include "forest/tree.h"

namespace headrace {

/// What the tiler must allow for each row.
constexpr size_t scoring_row_bytes(size_t binned_row_bytes) { return 2 * binned_row_bytes + 8; }

/// As many trees of one output as one pass should add. Thread-safe.
class TreeRun {
 public:
  /// Takes every `step`th of `trees`, from the first on, until it is full. Both `trees` and `bins`
  /// must outlive this.
  TreeRun(std::span<const Tree> trees, size_t step, const BinnedRows& bins);

  size_t size() const { return flat_.depths.size() + walked_.size(); }
  /// `blocks` are the tile's, unless some features are sparse. Uses the tile's buffer.
  void add_to(const Tile& tile, const BinBlocks& blocks, BlockStore& scores, size_t output) const;

 private:
  const BinnedRows* bins_;
  FlatTrees flat_;
  std::vector<const Tree*> walked_;
};

/// Sets each row of `scores`, shaped [outputs, rows], to that output's `initial` score.
void fill_scores(Tiler& tiler, std::span<const float> initial, uint64_t rows, BlockStore& scores);

/// Tree `i` belongs to output `i % outputs`. They are added in order, so the scores have the bits
/// that training had. `on_trees`, if set, is told how many more have been added.
void add_trees(Tiler& tiler, std::span<const Tree> trees, size_t outputs, const BinnedRows& bins,
               BlockStore& scores, const std::function<void(size_t)>& on_trees = {});

}  // namespace headrace
