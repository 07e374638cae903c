#pragma once

#include <vector>

#include "forest/labelled_rows.h"

namespace headrace {

/// Of the rows that are not held out, on all ranks.
struct LabelTotals {
  /// Each class's weight or, for numbers, the whole weight and the weighted sum of the targets.
  std::vector<double> sums;
  double weight = 0;
  /// The size of the largest target.
  float largest = 0;
  uint64_t held_out = 0;

  /// Throws a DataError if they have no weight.
  static LabelTotals of(Context& context, Tiler& tiler, const Label& label,
                        const LabelledRows& table);
};

}  // namespace headrace
