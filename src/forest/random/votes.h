// What trees say about rows: for prediction, and for judging a forest while it grows.
#pragma once

#include "forest/compact_tree.h"
#include "forest/random/bagger.h"
#include "model/metrics.h"

namespace headrace {

/// Adds the values of `tree` for rows `[0, rows)` to `sums`, which are shaped [rows, width].
void add_votes(const CompactTree& tree, const BinBlocks& bins, size_t rows, double* sums);

/// Turns the summed values of so many `trees` into one row's `scores[k * stride]`. Overwrites
/// `sums`.
void score_votes(const Label& label, double* sums, double trees, float* scores, size_t stride);

/// For each of a rank's rows, the votes of the trees that did not learn from it. Trees must be
/// added in order, since the sums are floats.
class UnseenVotes {
 public:
  /// `bagger` is null if no tree learns from `table`. The references must outlive this.
  UnseenVotes(Context& context, const Label& label, const LabelledRows& table,
              const Bagger* bagger);

  /// What the tiler must allow for each row.
  static size_t tile_row_bytes(size_t features, size_t outputs);

  /// The caller says how much of it stays in memory.
  BlockStore& store() { return *sums_; }

  void add(Tiler& tiler, const CompactTree& tree, size_t index);
  /// Shows `evaluator` the rows that have votes and that are, or are not, `held_out`. Below 1,
  /// `share` picks some of them, which are the same in every call.
  void show(Tiler& tiler, Evaluator& evaluator, bool held_out, double share) const;

 private:
  const Label& label_;
  const LabelledRows& table_;
  const Bagger* bagger_;
  size_t width_;
  std::unique_ptr<BlockStore> sums_;  // For each row its outputs, and then the number of trees.
};

}  // namespace headrace
