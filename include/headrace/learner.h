// What all learners share: the roles of the columns, validation, and `train`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "headrace/dataset.h"
#include "headrace/field.h"
#include "headrace/model.h"
#include "headrace/resources.h"

namespace headrace {

class Context;

struct LearnerOptions {
  std::string label;
  std::string task;
  std::string weights;
  std::vector<std::string> features;
  std::vector<std::string> ignore;
  std::vector<std::string> categorical;
  int64_t seed = 0;
  std::string metric;
  std::optional<double> validation_ratio;
  std::string validation_time;
  std::string validation_group;
  /// An option only of the learners that rank.
  std::string group;

  static constexpr auto fields() {
    using namespace detail;
    using Self = LearnerOptions;
    return std::tuple{
        Field{"label", &Self::label, any(), "Column to predict. Required."},
        Field{"task", &Self::task, one_of("classification|regression|ranking"),
              "By default the label decides; whole numbers with 3 to 20 values cannot."},
        Field{"weights", &Self::weights, any(), "Column of row weights, each 0 or more."},
        Field{"features", &Self::features, any(),
              "Columns to learn from, as names or patterns with * and ?. By default, all others."},
        Field{"ignore", &Self::ignore, any(), "Columns to leave out, as names or patterns."},
        Field{"categorical", &Self::categorical, any(),
              "Columns whose numbers are categories, as names or patterns. Text always is."},
        Field{"seed", &Self::seed, at_least(0), "Decides sampling and the validation split."},
        Field{"metric", &Self::metric,
              one_of("log_loss|accuracy|auc|pr_auc|rmse|mae|huber|quantile|poisson|tweedie|ndcg"),
              "What validation measures. By default, the loss or, for ranking, ndcg."},
        Field{"validation_ratio", &Self::validation_ratio, from_zero_below(1),
              "Share of the rows held out for validation; 0 trains on all. By default 0.1, or 0 "
              "for a tiny table or a random forest."},
        Field{"validation_time", &Self::validation_time, any(),
              "Hold out the latest rows by this column, not random ones."},
        Field{"validation_group", &Self::validation_group, any(),
              "Hold out whole groups of rows that share a value in this column."},
    };
  }
};

/// Holds options only, so one learner can train many models, from several threads too.
class Learner {
 public:
  virtual ~Learner() = default;

  /// The same rows and options give the same model, whatever the resources.
  Model train(const Dataset& data, const TrainResources& resources = {}) const;
  Model train(const Dataset& data, const Dataset& validation_data,
              const TrainResources& resources = {}) const;

  /// That of the model which this goes on from. Training applies it, and passes it on.
  virtual std::optional<Workflow> inherited_workflow() const { return std::nullopt; }

 private:
  friend Model train_in(Context& context, const Learner& learner, const Dataset& data,
                        const Dataset* validation_data, const TrainResources& resources);
  virtual Model fit(Context& context, const Dataset& data, const Dataset* validation_data,
                    const TrainResources& resources) const = 0;
};

}  // namespace headrace
