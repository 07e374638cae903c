// Random forests, for classification and regression.
#pragma once

#include <optional>
#include <tuple>

#include "headrace/forest_options.h"

namespace headrace {

struct RandomForestOptions : ForestOptions {
  int num_trees = 300;
  int max_depth = 16;
  int min_examples = 5;
  bool without_replacement = false;
  double subsample = 1;
  std::optional<double> colsample_bynode;

  static constexpr auto fields() {
    using namespace detail;
    using Self = RandomForestOptions;
    return std::tuple_cat(
        ForestOptions::fields(),
        std::tuple{
            Field{"num_trees", &Self::num_trees, between(1, 1e7), "Trees to average."},
            Field{"max_depth", &Self::max_depth, between(1, 63),
                  "Most splits from the root to a leaf: depth 8 has up to 256 leaves."},
            Field{"min_examples", &Self::min_examples, at_least(1), "Fewest rows in a leaf."},
            Field{"without_replacement", &Self::without_replacement, any(),
                  "Turns the bootstrap off: a tree draws no row twice. If subsample is 1, every "
                  "tree then has every row, and none is out of bag."},
            Field{"subsample", &Self::subsample, above_zero_up_to(1),
                  "Rows that each tree draws, as a share of all."},
            Field{"colsample_bynode", &Self::colsample_bynode, above_zero_up_to(1),
                  "Share of the features that each split may use. By default the square root of "
                  "their number for classes, and a third of them for regression."},
        });
  }
};

class RandomForest : public Learner {
 public:
  /// Throws OptionError for a value out of range.
  explicit RandomForest(RandomForestOptions options);

  const RandomForestOptions& options() const { return options_; }

 private:
  Model fit(Context& context, const Dataset& data, const Dataset* validation_data,
            const TrainResources& resources) const override;

  RandomForestOptions options_;
};

}  // namespace headrace
