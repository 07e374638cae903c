// The model that boosting goes on from. Its trees keep their own bins, so the new ones are free to
// fit the new data: its range, its categories and its columns.
#pragma once

#include "forest/forest.h"
#include "forest/training_data.h"
#include "headrace/gradient_boosted_trees.h"

namespace headrace {

class InitForest {
 public:
  /// Loads `options.init_model`, within the budget.
  InitForest(Context& context, const GradientBoostedTreesOptions& options);

  const Forest& forest() const { return *forest_; }
  uint64_t rounds() const { return forest_->num_trees() / forest_->initial_scores().size(); }

  /// Fills in the task, the loss and the columns, as far as they are unset. Throws OptionError if
  /// they contradict the model.
  void pass_on(GradientBoostedTreesOptions& options, Source& source) const;

  /// Gives each table its `base_scores`. `sources` go with the tables.
  void score(Context& context, TrainingData& data, std::span<Source* const> sources) const;

  /// Puts its trees before `trees`, and adds those of its features that `features` lacks.
  void join(std::vector<Feature>& features, std::vector<Tree>& trees) const;

 private:
  Reservation reservation_;
  std::shared_ptr<const Forest> forest_;
};

}  // namespace headrace
