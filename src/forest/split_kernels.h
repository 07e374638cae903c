#pragma once

#include "forest/split.h"

namespace headrace {

/// Below any score. One within bounds can be negative.
constexpr double kForbidden = -1e300;

struct Cut {
  /// The sum of both sides' `SplitRules::score`.
  double score = kForbidden;
  size_t cell = 0;
};

/// Tries each cell of a cumulative histogram, less `moved_right`, as the left side. Gives the first
/// with the highest score, if that is above `to_beat`, and otherwise kForbidden.
Cut best_cut(const SplitRules& rules, const FeatureHistogram& histogram, const Sums& moved_right,
             double to_beat);

}  // namespace headrace
