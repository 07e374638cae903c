// Gradient boosted trees on histograms, for classification and regression.
#pragma once

#include <optional>
#include <tuple>

#include "headrace/learner.h"

namespace headrace {

struct GradientBoostedTreesOptions : LearnerOptions {
  std::optional<int> num_trees;
  int max_depth = 6;
  double learning_rate = 0.05;
  double subsample = 0.8;
  double colsample_bytree = 0.8;
  double colsample_bynode = 1;
  int min_examples = 10;
  double l1 = 0;
  double l2 = 1;
  int early_stopping_rounds = 50;

  static constexpr auto fields() {
    using namespace detail;
    using Self = GradientBoostedTreesOptions;
    return std::tuple_cat(
        LearnerOptions::fields(),
        std::tuple{
            Field{"num_trees", &Self::num_trees, between(1, 1e7),
                  "Most rounds of boosting; past two classes a round has a tree for each. By "
                  "default 1000 with early stopping and 200 without."},
            Field{"max_depth", &Self::max_depth, between(1, 15),
                  "Most splits from the root to a leaf: depth 8 has up to 256 leaves."},
            Field{"learning_rate", &Self::learning_rate, above_zero_up_to(1),
                  "Share of each tree's correction that is kept."},
            Field{"subsample", &Self::subsample, above_zero_up_to(1),
                  "Share of the rows that each round learns from."},
            Field{"colsample_bytree", &Self::colsample_bytree, above_zero_up_to(1),
                  "Share of the features that each tree may use."},
            Field{"colsample_bynode", &Self::colsample_bynode, above_zero_up_to(1),
                  "Share of a tree's features that each split may use."},
            Field{"min_examples", &Self::min_examples, at_least(1), "Fewest rows in a leaf."},
            Field{"l1", &Self::l1, at_least(0), "L1 penalty on leaf values."},
            Field{"l2", &Self::l2, at_least(0), "L2 penalty on leaf values."},
            Field{"early_stopping_rounds", &Self::early_stopping_rounds, at_least(0),
                  "Stop after this many rounds without a better validation metric, and keep the "
                  "best round. 0 keeps every round."},
        });
  }
};

class GradientBoostedTrees : public Learner {
 public:
  /// Throws OptionError for a value out of range.
  explicit GradientBoostedTrees(GradientBoostedTreesOptions options);

  const GradientBoostedTreesOptions& options() const { return options_; }

 private:
  Model fit(Context& context, const Dataset& data, const Dataset* validation_data,
            const TrainResources& resources) const override;

  GradientBoostedTreesOptions options_;
};

}  // namespace headrace
