// Gradient boosted trees on histograms, for classification, regression and ranking.
#pragma once

#include <optional>
#include <tuple>

#include "headrace/forest_options.h"

namespace headrace {

struct GradientBoostedTreesOptions : ForestOptions {
  std::optional<int> num_trees;
  std::optional<int> max_depth;
  std::optional<int> max_leaves;
  double learning_rate = 0.05;
  std::optional<double> subsample;
  std::string sampling = "uniform";
  double colsample_bytree = 0.8;
  std::optional<double> colsample_bynode;
  std::optional<int> min_examples;
  double l1 = 0;
  double l2 = 1;
  int early_stopping_rounds = 50;
  std::string loss;
  double quantile = 0.5;
  double huber_delta = 1;
  double tweedie_power = 1.5;
  int ndcg_truncation = 10;
  std::vector<std::string> monotone;
  int target_statistics = 16384;
  std::string init_model;

  static constexpr auto fields() {
    using namespace detail;
    using Self = GradientBoostedTreesOptions;
    return std::tuple_cat(
        ForestOptions::fields(),
        std::tuple{
            Field{"num_trees", &Self::num_trees, between(1, 1e7),
                  "Most rounds of boosting; past two classes a round has a tree for each. By "
                  "default 1000 with early stopping and 200 without."},
            Field{"max_depth", &Self::max_depth, between(1, 15),
                  "Most splits from the root to a leaf: depth 8 has up to 256 leaves. By default "
                  "6, or 15 with max_leaves."},
            Field{"max_leaves", &Self::max_leaves, between(2, 1024),
                  "Grow each tree best first, by the splits with most gain, to this many leaves."},
            Field{"learning_rate", &Self::learning_rate, above_zero_up_to(1),
                  "Share of each tree's correction that is kept."},
            Field{
                "subsample", &Self::subsample, above_zero_up_to(1),
                "Share of the rows that each round learns from. By default 0.8, 0.2 with sampling "
                "minimal_variance, or 0.5 for a table under 1,000 rows."},
            Field{
                "sampling", &Self::sampling, one_of("uniform|minimal_variance"),
                "How subsample chooses rows. minimal_variance prefers large gradients, so a small "
                "sample, which is quick to learn from, stands in for a large table."},
            Field{"colsample_bytree", &Self::colsample_bytree, above_zero_up_to(1),
                  "Share of the features that each tree may use."},
            Field{"colsample_bynode", &Self::colsample_bynode, above_zero_up_to(1),
                  "Share of a tree's features that each split may use. By default 1, or 0.4 for a "
                  "table under 1,000 rows."},
            Field{"min_examples", &Self::min_examples, at_least(1),
                  "Fewest rows in a leaf. By default 10, or 2 for a table under 1,000 rows."},
            Field{"l1", &Self::l1, at_least(0), "L1 penalty on leaf values."},
            Field{"l2", &Self::l2, at_least(0), "L2 penalty on leaf values."},
            Field{"early_stopping_rounds", &Self::early_stopping_rounds, at_least(0),
                  "Stop after this many rounds without a better validation metric, and keep the "
                  "best round. 0 keeps every round."},
            Field{"loss", &Self::loss, one_of("squared|absolute|huber|quantile|poisson|tweedie"),
                  "What a regression minimizes. By default, the squared error."},
            Field{"quantile", &Self::quantile, Rule{0, 1, true, true},
                  "The quantile that loss quantile predicts."},
            Field{"huber_delta", &Self::huber_delta, above_zero_up_to(1e30),
                  "The error, in the label's units, beyond which loss huber is linear."},
            Field{"tweedie_power", &Self::tweedie_power, Rule{1, 2, true, true},
                  "For loss tweedie: the variance grows as the mean to this power."},
            Field{"group", &Self::group, any(),
                  "Column of the query or user within whose rows to rank. Sets task to ranking."},
            Field{"ndcg_truncation", &Self::ndcg_truncation, between(1, 1000),
                  "How many of the first places of a group count for ndcg."},
            Field{"monotone", &Self::monotone, any(),
                  "Columns with which predictions may only rise or only fall, as column:1 or "
                  "column:-1."},
            Field{"target_statistics", &Self::target_statistics, between(0, 65535),
                  "Most values of a category with too many for its bins that get a count and an "
                  "out-of-fold mean of the label. 0 turns these off."},
            Field{"init_model", &Self::init_model, any(),
                  "Folder of a model of boosted trees to add num_trees more to."},
        });
  }
};

class GradientBoostedTrees : public Learner {
 public:
  /// Throws OptionError for a value out of range.
  explicit GradientBoostedTrees(GradientBoostedTreesOptions options);

  const GradientBoostedTreesOptions& options() const { return options_; }
  std::optional<Workflow> inherited_workflow() const override;

 private:
  Model fit(Context& context, const Dataset& data, const Dataset* validation_data,
            const TrainResources& resources) const override;

  GradientBoostedTreesOptions options_;
};

}  // namespace headrace
