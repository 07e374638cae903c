// Monotone constraints. A split on such a feature must order its sides, and the midpoint of their
// values then bounds every leaf below them.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "forest/tree.h"

namespace headrace {

struct StepBounds {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  bool operator==(const StepBounds&) const = default;
  double clamp(double step) const { return std::clamp(step, low, high); }
  /// Those of the children of a split, whose values are `left` and `right`.
  std::array<StepBounds, 2> divide(int direction, double left, double right) const;
};

/// 1, -1 or 0 for each feature, from the option `monotone`. Empty if that is. Throws OptionError.
std::vector<int> monotone_directions(std::span<const std::string> monotone,
                                     std::span<const Feature> features);

/// Moves leaf values that were set after the tree was grown to where they keep the order.
void restore_order(Tree& tree, std::span<const int> directions);

}  // namespace headrace
