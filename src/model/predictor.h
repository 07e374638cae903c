// What a learner's result must provide to be a Model. Prediction, evaluation and storage are
// written once, over this.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/hash.h"
#include "core/json.h"
#include "data/scan.h"
#include "headrace/model.h"
#include "model/input_values.h"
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

  virtual const std::vector<InputColumn>& inputs() const = 0;
  /// Sorted.
  std::vector<std::string> feature_names() const;
  /// Sets `known` to 1 for the values of a category that it tells apart from unseen ones, and
  /// leaves the rest. Returns false if it does not read such a column.
  virtual bool mark_known(const std::string& column, std::span<const Key> keys,
                          std::span<uint8_t> known) const = 0;
  /// Adds `features`, and whatever else is the learner's own.
  virtual void describe(Json& description) const = 0;
  virtual void save(const AppendToPart& append) const = 0;
  /// The parts that are too large to read for a digest. Those of `save` stand for them.
  virtual void save_tables(const AppendToPart& /*append*/) const {}
  void add_to_digest(Hasher& hasher) const;
  uint64_t digest() const;

  /// Memory that `score` needs on one thread, beside the source's own.
  virtual size_t least_memory() const = 0;
  /// What the readers of a prepared `source` need for it.
  virtual size_t reading_bytes(Source& source) const { return source.least_memory(); }
  /// What `score` holds for each row, in memory if there is room.
  virtual size_t bytes_per_row() const = 0;
  /// Fills `scores`, shaped [outputs, rows], for the rows of `pieces`. Advances the progress.
  virtual void score(Context& context, Source& source, PieceRange pieces,
                     BlockStore& scores) const = 0;
  /// The same bits on this thread, at little cost for the call. `values` go with `inputs`.
  virtual void score_few(size_t rows, std::span<const InputValues> values, float* scores) const = 0;

  // For a model with embedding tables. They are opened once, by the first call that needs them.

  virtual void open_tables(const ServeResources& resources) const;
  /// Takes their memory from that of `context`, and leaves it `spared`.
  virtual void open_tables_within(Context& /*context*/, size_t /*spared*/) const {}
  virtual std::map<std::string, EmbeddingTable> tables() const { return {}; }
  virtual std::vector<std::string> publish_tables(const std::string& uri, double timeout) const;
  virtual std::vector<int64_t> table_keys(const std::string& column,
                                          std::span<const Key> keys) const;

 private:
  ModelInfo info_;
};

/// Up to this many rows in memory are predicted without threads, a budget or a Context.
constexpr size_t kFewRows = 2048;
/// Whether `Model::predict` takes that way.
bool has_few_rows(const Model& model, const Dataset& data, const Resources& resources);
Predictions predict_few(const Predictor& predictor, size_t rows,
                        std::span<const InputValues> values);

/// `Model::save`, on any file system.
void save_model(const Model& model, FileSystem& files, const std::string& folder);

}  // namespace headrace
