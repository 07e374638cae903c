// What boosted trees and random forests share.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "headrace/learner.h"

namespace headrace {

struct ForestOptions : LearnerOptions {
  std::vector<std::string> class_weights;
  int max_items = 4096;

  static constexpr auto fields() {
    using namespace detail;
    using Self = ForestOptions;
    return std::tuple_cat(
        LearnerOptions::fields(),
        std::tuple{
            Field{"class_weights", &Self::class_weights, any(),
                  "Multiplies the weight of each row of a class, as class:weight. The word "
                  "balanced makes all classes weigh the same."},
            Field{"max_items", &Self::max_items, between(1, 1e6),
                  "Most items of a list column, or places of a vector column, that become "
                  "features. The most frequent are kept."},
        });
  }
};

}  // namespace headrace
