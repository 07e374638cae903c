// A trained model of any learner.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "headrace/dataset.h"
#include "headrace/embedding_table.h"
#include "headrace/field.h"
#include "headrace/resources.h"
#include "headrace/workflow.h"

namespace headrace {

class Predictor;

struct Predictions {
  /// Values for each row: 1 for regression, else one probability for each of `Model::classes()`.
  size_t width = 1;
  /// Shaped [rows, width], in the order of the input.
  std::vector<double> values;
  /// Each row's likeliest class, as an index into `Model::classes()`. Empty for regression.
  std::vector<int32_t> likeliest;
};

struct EvaluateOptions {
  std::string weights;

  static constexpr auto fields() {
    using namespace detail;
    return std::tuple{Field{"weights", &EvaluateOptions::weights, any(),
                            "Column of row weights. By default every row counts once."}};
  }
};

/// For what is measured on a sample of the rows: permutation importances, and a report's charts.
struct ExplainOptions {
  std::string metric;
  std::optional<int> sample_rows;
  int64_t seed = 0;

  static constexpr auto fields() {
    using namespace detail;
    using Self = ExplainOptions;
    return std::tuple{
        Field{"metric", &Self::metric, any(),
              "What permutation importances are measured in. By default, the model's loss."},
        Field{"sample_rows", &Self::sample_rows, between(2, 1e8),
              "Most rows in the sample. By default 10,000, and down to 1,000 for a model that "
              "reads more than 100 columns."},
        Field{"seed", &Self::seed, at_least(0), "Chooses the sample, and how it is shuffled."},
    };
  }
};

/// Features with their importance, the largest first.
using Importances = std::vector<std::pair<std::string, double>>;

/// `base` and a row's `values` add up to its prediction. For boosted trees that is before the
/// logistic, softmax or exponential function.
struct ShapValues {
  /// Columns sorted by name. A list or a vector has its items instead, such as "tags[red]".
  std::vector<std::string> features;
  /// One for each output: each of more than two classes, or else a single one.
  std::vector<double> base;
  /// Shaped [rows, features, outputs], in the order of the input.
  std::vector<double> values;
};

/// What a loaded model's embedding tables may use, for its life.
struct ServeResources : Resources {
  std::string tables = {};
  double timeout = 10;

  static constexpr auto fields() {
    using namespace detail;
    using Self = ServeResources;
    return std::tuple_cat(
        Resources::fields(),
        std::tuple{
            Field{"tables", &Self::tables, any(),
                  "The redis:// URI at which the model has published its tables. By default they "
                  "are read from its folder."},
            Field{"timeout", &Self::timeout, between(0.001, 1e6),
                  "Seconds that a Redis server may stay silent."},
        });
  }
};

/// Immutable, cheap to copy, and safe to use from several threads. Columns are matched by name.
class Model {
 public:
  /// Throws SnapshotError if the folder holds no intact model.
  static Model load(const std::string& path, const ServeResources& resources = {});

  /// Writes a folder. A crash or an error leaves the model that was there before, or this one.
  void save(const std::string& path) const;

  /// "classification", "regression" or "ranking".
  std::string task() const;
  const std::string& label() const;
  /// The columns that prediction needs, sorted by name. With a workflow, those that it reads.
  std::vector<std::string> features() const;
  /// In sorted order, as text. Empty for regression.
  const std::vector<std::string>& classes() const;
  /// The validation metric after each step of training, by name. Empty without validation.
  const std::map<std::string, std::vector<double>>& history() const;
  /// A JSON object, as `headrace inspect --json` prints it.
  std::string describe() const;

  /// The same model behind a fitted workflow that gives its features, so that it takes raw rows.
  [[nodiscard]] Model with_workflow(const Workflow& workflow) const;
  const std::optional<Workflow>& workflow() const { return workflow_; }

  /// The embedding tables by name, for reading. A forest has none.
  std::map<std::string, EmbeddingTable> tables() const;
  /// For each row of `data`, the key that its value of `column` has in the table "embeddings".
  std::vector<int64_t> table_keys(const Dataset& data, const std::string& column) const;
  /// Copies the tables to Redis, for `ServeResources::tables`. Returns the URI of each.
  std::vector<std::string> publish_tables(const std::string& uri) const;

  /// Unless `memory` or `scratch` is set, a few rows in memory are predicted on this thread, at
  /// little cost for the call.
  Predictions predict(const Dataset& data, const Resources& resources = {}) const;

  /// Streams the `keep` columns and the predictions to a .csv or .parquet file, which appears
  /// whole or not at all. An empty `path` means CSV on stdout.
  void predict_to_file(const Dataset& data, const std::string& path,
                       const std::vector<std::string>& keep = {},
                       const Resources& resources = {}) const;

  /// `rows`, and `accuracy` and `log_loss` or `rmse` and `mae`. Two classes also get `auc`,
  /// `pr_auc`, `normalized_entropy` and `calibration`. Ranking gets `ndcg`, and the losses huber,
  /// quantile, poisson and tweedie a metric of that name. A metric that the data leaves
  /// undefined is NaN.
  std::map<std::string, double> evaluate(const Dataset& data, const EvaluateOptions& options = {},
                                         const Resources& resources = {}) const;

  // Behind a workflow, the features that these name are the workflow's outputs.

  /// Each feature's share of the gain of all splits. Throws OptionError unless it is a forest.
  Importances importances() const;
  /// How much worse the metric gets when a column is shuffled, in a sample of `data`.
  Importances importances(const Dataset& data, const ExplainOptions& options = {},
                          const Resources& resources = {}) const;
  /// Path-dependent TreeSHAP. Throws OptionError unless it is a forest.
  ShapValues shap_values(const Dataset& data, const Resources& resources = {}) const;
  /// A self-contained HTML page, also written to `path` unless that is empty. `data` may be null.
  std::string report(const Dataset* data, const std::string& path = {},
                     const ExplainOptions& options = {}, const Resources& resources = {}) const;

  /// Writes a forest as "onnx", or as "lightgbm" with its category codes in `path`.json. A file
  /// appears whole or not at all. Throws an OptionError that names what the format cannot hold.
  void export_to(const std::string& path, const std::string& format,
                 const Resources& resources = {}) const;

  /// For the engine.
  explicit Model(std::shared_ptr<const Predictor> predictor) : predictor_(std::move(predictor)) {}
  const Predictor& predictor() const { return *predictor_; }

 private:
  std::shared_ptr<const Predictor> predictor_;
  std::optional<Workflow> workflow_;
};

}  // namespace headrace
