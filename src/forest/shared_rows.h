// One binned copy of a table, for all the trials and folds of a call.
//
// A fold is no copy of rows. To train without it, its rows get the weight 0 and count as held out,
// so neither trees, statistics, class weights nor early stopping learn of their labels.
#pragma once

#include <memory>

#include "forest/training_cache.h"
#include "model/trainer.h"

namespace headrace {

class SharedRows {
 public:
  /// Bins the rows, unless a cache has them. Throws ResourceError first if the budget is too small
  /// for the plan of one of the extremes.
  SharedRows(const TrainerInputs& inputs, ReadingPlan (*plan_of)(const Json& options));

  /// What `prepare_rows` would give.
  TrainingData open() const;
  /// Of what `open` gave. It leaves `validation` to the learner.
  TrainerFacts facts(const TrainingData& data) const;

  uint64_t deal_folds(int folds);

  // The steps to train without a fold, in their order.

  TrainingData open_without(int fold) const;
  /// Whether any row of the other folds is held out. With few groups, none may be.
  bool holds_out_beside(const TrainingData& data, int fold) const;
  /// Holds the fold out, beside any rows that are already. Adds a last table to go through grouping
  /// and statistics with the first: all rows with their own weights, and just the fold held out.
  void add_fold(TrainingData& data, int fold) const;
  /// Takes that table out again.
  LabelledRows take_fold(TrainingData& data) const;

 private:
  template <class T, class Value>
  std::unique_ptr<BlockStore> rewrite(const TrainingData& data, const BlockStore* before, int fold,
                                      Value value) const;

  Context& context_;
  Source& source_;
  ReadingPlan plan_;
  CachedParts parts_;
  std::unique_ptr<BlockStore> folds_;  // A byte for each of this rank's rows.
};

}  // namespace headrace
