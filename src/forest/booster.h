// Gradient boosting as a resumable job. Its whole state is the trees and the validation history:
// the scores are replayed from the trees, to the same bits, and every random draw is a function of
// the round.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "forest/grower.h"
#include "forest/leaf_fitter.h"
#include "forest/sample_copy.h"
#include "forest/training_data.h"
#include "headrace/gradient_boosted_trees.h"
#include "model/metrics.h"
#include "model/validation.h"
#include "runtime/checkpoint.h"

namespace headrace {

/// The learner's name in the catalog and in stored files.
constexpr std::string_view kGbtName = "gbt";

class Booster final : public Resumable {
 public:
  /// The defaults that depend on the data must have been filled in.
  /// Takes all the memory that is available. The references must outlive this. `first_round` counts
  /// those that gave the tables their `base_scores`.
  Booster(Context& context, TrainingData& data, const GradientBoostedTreesOptions& options,
          uint64_t first_round);

  /// For that many dense features. `sparse` may be null.
  static size_t least_memory(size_t features, const Label& label,
                             const GradientBoostedTreesOptions& options,
                             const SparseBins* sparse = nullptr);

  uint64_t steps_done() const override { return trees_.size() / outputs_; }
  bool finished() const override;
  void step() override;
  void save(SnapshotWriter& writer) const override;
  void restore(const Snapshot& snapshot) override;

  const History& history() const { return history_; }
  std::span<const float> initial_scores() const { return initial_; }
  /// Up to the best round, if there is early stopping.
  std::vector<Tree> take_trees();

 private:
  void start_grower(size_t spare, int most_workers);
  std::vector<BlockStore*> stores();
  size_t room_for_stores();
  void make_room_for_trees(size_t bytes, size_t trees);
  void find_initial_scores();
  void replay();
  void fit_leaves(Tree& tree);
  void draw_sample(std::span<const Tree> trees, uint64_t round);
  Tree grow(size_t output, uint64_t index);
  double validate(std::span<const Tree> round);

  Context& context_;
  TrainingData& data_;
  LabelledRows& training_;
  const GradientBoostedTreesOptions& options_;
  GrowOptions grow_options_;
  size_t outputs_;
  uint64_t first_round_;
  Reservation passes_;
  std::optional<LeafFitter> fitter_;
  std::optional<Evaluator> evaluator_;
  std::optional<Tiler> tiler_;
  std::optional<Gradients> gradients_;
  // Trees grow on a copy of a small sample, and otherwise on the table and these codes.
  std::optional<SampleCopy> sample_;
  std::unique_ptr<BlockStore> codes_;
  std::optional<Grower> grower_;
  std::vector<std::unique_ptr<BlockStore>> scores_;  // For each of the data's tables.
  bool scores_are_current_ = false;
  bool sample_is_current_ = false;
  std::vector<float> initial_;
  std::vector<Tree> trees_;
  size_t tree_bytes_ = 0;
  Reservation tree_room_;
  History history_;
};

}  // namespace headrace
