// A search as a resumable job. A step is a trial. Its whole state is the trials and the best model:
// what is tried next, and when that is given up, follows from the seed and the trials before it.
#pragma once

#include <optional>
#include <vector>

#include "model/tuning.h"

namespace headrace {

struct Trial {
  /// Empty for the first trial, which has the learner's own options.
  SpacePoint point;
  /// What it was trained with, for each option of the space.
  Json values;
  /// NaN if it has diverged or left no rows to judge it by, which counts as a stop.
  double score = 0;
  /// Its score at each check that it came to.
  std::vector<double> checks;
  uint64_t steps = 0;
  bool is_stopped = false;
};

class Search final : public Resumable {
 public:
  /// With `options.folds` they must have been dealt. The references must outlive this.
  Search(Context& context, const TunableLearner& learner, const TuneOptions& options,
         const SearchSpace& space, Trainer& trainer);

  uint64_t steps_done() const override { return trials_.size(); }
  /// Also once the space has nothing new to try.
  bool finished() const override {
    return std::cmp_greater_equal(trials_.size(), options_.trials) || !next_;
  }
  void step() override;
  /// Needs Savers::kFirstRankAdding.
  void save(SnapshotWriter& writer) const override;
  void restore(const Snapshot& snapshot) override;

  /// With folds, this trains the best options on all rows.
  Tuned take_result();

 private:
  bool is_better(double score, double than) const;
  std::vector<size_t> finished_by_rank() const;
  std::optional<SpacePoint> choose_next() const;
  bool passes_check(Trial& trial, double score) const;
  Json options_at(const SpacePoint& point) const;
  Fitted fit(Trial& trial);
  Fitted fit_folds(Trial& trial);
  Fitted judge(Trial& trial);
  void save_best(SnapshotWriter& writer) const;

  Context& context_;
  const TunableLearner& learner_;
  const TuneOptions& options_;
  const SearchSpace& space_;
  Trainer& trainer_;
  std::vector<Trial> trials_;
  std::optional<SpacePoint> next_ = SpacePoint();
  size_t best_ = 0;
  Reservation for_trials_;
  Reservation for_model_;
  std::optional<Model> model_;
  mutable std::vector<StoredPart> saved_model_;  // Empty until `model_` is in a checkpoint.
};

}  // namespace headrace
