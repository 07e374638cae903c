// Growing a random forest as a resumable job. Its whole state is the trees and the history: a tree
// depends on no other, and the votes are replayed from them.
//
// Every rank gets a copy of the binned table and grows whole trees from it, so ranks exchange
// nothing but finished trees. Each keeps the votes for its own rows.
#pragma once

#include <map>

#include "forest/random/tree_nursery.h"
#include "forest/random/votes.h"
#include "runtime/checkpoint.h"

namespace headrace {

class Forester final : public Resumable {
 public:
  /// `metric` must be set if there are rows to measure it on. Takes all the memory that is
  /// available. The references must outlive this.
  Forester(Context& context, const TrainingData& data, const RandomForestOptions& options);

  static size_t least_memory(size_t features, size_t outputs, const RandomForestOptions& options);

  uint64_t steps_done() const override { return trees_.size(); }
  bool finished() const override {
    return std::cmp_greater_equal(trees_.size(), options_.num_trees);
  }
  void step() override;
  /// Needs Savers::kFirstRankAdding.
  void save(SnapshotWriter& writer) const override;
  void restore(const Snapshot& snapshot) override;

  /// Otherwise the history is of the rows that are out of bag.
  bool validates() const { return validates_; }
  /// The metric after each tree, or NaN while the rows leave it undefined. Empty without a metric.
  const std::vector<double>& history() const { return history_; }
  /// Over all ranks. Empty if every tree has learned from every row.
  std::map<std::string, double> out_of_bag_metrics();
  TreeFile take_trees();

 private:
  // A part of the last checkpoint, with the trees from `first` on.
  struct SavedTrees {
    size_t first = 0;
    StoredPart part;
  };

  void grow_more();
  void add_to_votes(TreeExtent extent, size_t index);

  Context& context_;
  const TrainingData& data_;
  const RandomForestOptions& options_;
  bool validates_;
  ForestRules rules_;
  Reservation reservation_;
  Reservation for_areas_;  // For the final AUC, unless `evaluator_` holds as much.
  std::optional<Evaluator> evaluator_;
  std::optional<Tiler> tiler_;
  std::optional<Bagger> bagger_;
  std::optional<LabelledRows> gathered_;
  std::deque<UnseenVotes> votes_;  // The training table's come first, the validation rows' last.
  std::optional<TreeNursery> nursery_;

  std::shared_ptr<File> on_disk_;  // Once `spilled_` has opened it.
  std::shared_ptr<SpillFile> spilled_;
  TreeFile trees_;
  std::deque<TreeExtent> waiting_;  // Grown, and yet to vote.
  std::vector<double> history_;
  mutable std::vector<SavedTrees> saved_;
  mutable size_t saved_trees_ = 0;
};

}  // namespace headrace
