#pragma once

#include "forest/split.h"

namespace headrace {

struct Cut {
  /// The sum of both sides' `SplitRules::score`.
  double score = 0;
  size_t cell = 0;
};

/// Tries each cell of a cumulative histogram, less `moved_right`, as the left side. Gives the first
/// with the highest score, if that is above `to_beat`, and otherwise a score of 0.
Cut best_cut(const SplitRules& rules, const FeatureHistogram& histogram, const Sums& moved_right,
             double to_beat);

}  // namespace headrace
