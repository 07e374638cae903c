// What a learner's result must provide to be a Model. Prediction, evaluation and storage are
// written once, over this.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/json.h"
#include "data/scan.h"
#include "headrace/model.h"
#include "model/label.h"
#include "runtime/context.h"
#include "runtime/snapshot.h"

namespace headrace {

constexpr SnapshotKind kModelKind{.name = "model", .version = 1};

/// What every model has.
struct ModelInfo {
  std::string learner;
  /// With the defaults that depend on the data filled in.
  std::shared_ptr<const Json> options;
  uint64_t rows = 0;
  Label label;
  std::map<std::string, std::vector<double>> history;

  /// Throws SnapshotError.
  static ModelInfo load(const Snapshot& snapshot);
};

/// Told what a model will take before it is loaded, and may refuse by throwing.
using RequireMemory = std::function<void(size_t bytes)>;

/// Immutable.
class Predictor {
 public:
  explicit Predictor(ModelInfo info) : info_(std::move(info)) {}
  virtual ~Predictor() = default;

  const ModelInfo& info() const { return info_; }

  /// Sorted.
  virtual std::vector<std::string> feature_names() const = 0;
  /// Adds `features`, and whatever else is the learner's own.
  virtual void describe(Json& description) const = 0;
  virtual void save(const AppendToPart& append) const = 0;

  /// Memory that `score` needs on one thread, beside the source's own.
  virtual size_t least_memory() const = 0;
  /// What `score` holds for each row, in memory if there is room.
  virtual size_t bytes_per_row() const = 0;
  /// Fills `scores`, shaped [outputs, rows], for the rows of `pieces`. Advances the progress.
  virtual void score(Context& context, Source& source, PieceRange pieces,
                     BlockStore& scores) const = 0;

 private:
  ModelInfo info_;
};

/// `Model::save`, on any file system.
void save_model(const Model& model, FileSystem& files, const std::string& folder);

}  // namespace headrace
