// A trained model of any learner.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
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

  /// "classification" or "regression".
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
  /// `pr_auc`, `normalized_entropy` and `calibration`. A metric that the data leaves undefined is
  /// NaN.
  std::map<std::string, double> evaluate(const Dataset& data, const EvaluateOptions& options = {},
                                         const Resources& resources = {}) const;

  /// For the engine.
  explicit Model(std::shared_ptr<const Predictor> predictor) : predictor_(std::move(predictor)) {}
  const Predictor& predictor() const { return *predictor_; }

 private:
  std::shared_ptr<const Predictor> predictor_;
  std::optional<Workflow> workflow_;
};

}  // namespace headrace
