// Leaf values for the losses whose Newton step means nothing: a quantile of the leaf's residuals.
//
// It is selected exactly, a byte of the float at a time, from histograms of integers. So it takes
// fixed memory, and does not depend on the order of the rows.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "forest/labelled_rows.h"
#include "forest/tree.h"

namespace headrace {

class LeafFitter {
 public:
  /// The references must outlive this.
  LeafFitter(Context& context, const Label& label, const LabelledRows& rows, int workers);

  static bool is_needed(const Label& label) {
    return label.objective >= Objective::kAbsolute && label.objective <= Objective::kQuantile;
  }
  static constexpr size_t kWorkerBytes = size_t{1} << 20;

  /// What to add to the scores of each leaf's rows, of those that are not held out. A row is in
  /// leaf `leaf_of[node]`, and without `nodes` its node is 0.
  std::vector<double> fit(Tiler& tiler, const BlockStore& scores, const BlockStore* nodes,
                          std::span<const NodeId> leaf_of, size_t leaves);

 private:
  struct Wave;

  template <class Visit>
  void for_each_row(const Wave& wave, Visit visit) const;
  void select_quantiles(const Wave& wave, std::span<double> values);
  void add_clipped_means(const Wave& wave, std::span<double> values);

  Context& context_;
  const Label& label_;
  const LabelledRows& rows_;
  Buffer<int64_t> cells_;  // Shaped [workers, leaves of a wave, 256].
  Reservation sums_;
};

}  // namespace headrace
