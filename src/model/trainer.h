// What a learner provides to be tuned and cross-validated: many trainings on rows that it has read
// once. Every rank makes the same calls, and gets the same answers.
#pragma once

#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "model/predictor.h"
#include "runtime/checkpoint.h"

namespace headrace {

using Metrics = std::map<std::string, double>;

/// Is told the score so far after each step but the last, and returns whether to go on. `effort`
/// rises with the steps. From 1 on, trials with equal effort can be compared.
using Watch = std::function<bool(double effort, double score)>;

/// The options of a training have made its loss infinite. Every rank throws it at the same step.
class Diverged : public DataError {
 public:
  using DataError::DataError;
};

/// The references must outlive the Trainer.
struct TrainerInputs {
  Context& context;
  const Json& options;
  const Dataset& data;
  const Dataset* validation_data;
  const TrainResources& resources;
  const Checkpoint& checkpoint;
  /// Options at the ends of a space, so that a budget too small for one is refused at the start.
  std::vector<Json> extremes = {};
};

struct TrainerFacts {
  /// What a checkpoint must have been made from.
  Json identity;
  std::string metric;
  /// For the user: what `fit` scores on. Empty if it has no rows for that.
  std::string validation;
};

struct Fitted {
  /// With the defaults that depend on the data filled in.
  Json options;
  /// Rounds, trees or epochs: those that the model keeps, or that were done before a stop.
  uint64_t steps = 0;
  double score = std::numeric_limits<double>::quiet_NaN();
  /// None if the watch has stopped it, or would have had no score to go by.
  std::optional<Model> model;
  /// The memory that the model holds, which nothing has reserved.
  size_t model_bytes = 0;
};

struct ScoredFold {
  Json options;
  uint64_t steps = 0;
  /// As `Evaluator::finish` gives them.
  Metrics metrics;
};

/// The options of a call may differ from those of the inputs in any that are not `held_fixed`.
class Trainer {
 public:
  virtual ~Trainer() = default;

  virtual const TrainerFacts& facts() const = 0;
  /// Makes the model that `train` would. `watch` must be empty if there is no validation.
  virtual Fitted fit(const Json& options, const Watch& watch) = 0;

  // For a learner that `has_folds`.

  /// Gives each row a fold, and returns a digest of that. Throws DataError if rows are too few.
  virtual uint64_t deal_folds(int folds);
  /// Trains on the other folds, and lets nothing see this one's labels before it is scored.
  virtual ScoredFold score_fold(const Json& options, int fold);
};

/// A learner with its options, as the catalog hands it to a search.
struct TunableLearner {
  std::string name;
  /// As `describe_options` gives them.
  Json fields;
  /// Only those that the user has set.
  Json options;
  Json default_space;
  /// The options that decide the rows, the bins or what a score means.
  std::vector<std::string> held_fixed;
  bool has_folds = false;
  /// Throws OptionError for options that the learner refuses.
  std::function<void(const Json&)> check;
  std::unique_ptr<Trainer> (*open)(const TrainerInputs& inputs);
  std::shared_ptr<const Predictor> (*load)(ModelInfo info, const Snapshot& snapshot,
                                           const RequireMemory& require);
};

/// Steps `job` to its end, unless `goes_on`, which may be empty, says no after a step. Returns
/// whether it got there.
bool run_watched(Context& context, Resumable& job, const StepNames& names,
                 const std::function<bool()>& goes_on);

}  // namespace headrace
