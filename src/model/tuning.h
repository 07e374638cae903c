// Searching for options, and cross-validation. Results are the same bits for any resources and any
// crash schedule, so they hold no times.
#pragma once

#include <optional>
#include <string>
#include <tuple>

#include "headrace/field.h"
#include "model/search_space.h"
#include "model/trainer.h"

namespace headrace {

constexpr int kDefaultFolds = 5;

struct TuneOptions {
  int trials = 30;
  std::string space;
  std::optional<int> folds;
  bool finish_trials = false;

  static constexpr auto fields() {
    using namespace detail;
    using Self = TuneOptions;
    return std::tuple{
        Field{"trials", &Self::trials, between(1, 10000),
              "Most sets of options to try. The first is the learner's own."},
        Field{"space", &Self::space, any(),
              "The options to vary, each with a list of choices or a range: as JSON, or the path "
              "of a JSON file. By default, the main ones that are not set."},
        Field{"folds", &Self::folds, between(2, 100),
              "Judge a trial by its mean over this many folds. By default it is judged on the "
              "validation rows of train, or on 5 folds if there are none."},
        Field{"finish_trials", &Self::finish_trials, any(),
              "Run every trial to its end, however poorly it starts."},
    };
  }
};

struct Tuned {
  Model model;
  /// {metric, folds, best_trial, best_options, trials: [{trial, score, stopped, steps, ...}]},
  /// where each trial goes on with its value for each option of the space.
  Json table;
};

class Tuner {
 public:
  /// Throws OptionError for a space that cannot be searched, and so before any data is opened.
  Tuner(TunableLearner learner, TuneOptions options);

  /// `workflow` and `validation_data` may be null.
  Tuned run(const Workflow* workflow, const Dataset& data, const Dataset* validation_data,
            const TrainResources& resources) const;

 private:
  Tuned run_on(const Dataset& data, const Dataset* validation_data, const TrainResources& resources,
               bool has_workflow) const;

  TunableLearner learner_;
  TuneOptions options_;
  SearchSpace space_;
};

/// {mean: {metrics}, folds: [{rows, metrics}]}. A metric that is undefined is NaN.
Json cross_validate(const TunableLearner& learner, int folds, const Dataset& data,
                    const TrainResources& resources);

}  // namespace headrace
