// A trained Wide&Deep model. Its tables lie in files until it first predicts.
#pragma once

#include <mutex>
#include <optional>

#include "model/predictor.h"
#include "neural/neural_data.h"
#include "neural/table_saves.h"

namespace headrace {

/// The learner's name in the catalog and in stored files.
constexpr std::string_view kWideDeepName = "wide-deep";

/// `hidden_units` and `cross_layers` must be set.
NetworkShape shape_of(const NeuralInputs& inputs, const WideAndDeepOptions& options);
/// How rows are stored in that table. Nothing, if the model has no use for it.
std::optional<EmbeddingOptions> training_table_options(const NeuralInputs& inputs, size_t table);

/// All that training changes, with the optimizers' state.
struct NeuralWeights {
  Network network;
  FrozenTables tables;
  /// The tables' clock at the end of each training that has led here.
  std::vector<uint64_t> run_ends;

  /// Without the tables' rows.
  void write(const AppendToPart& append) const;
  static NeuralWeights read(const Snapshot& snapshot, const std::string& prefix,
                            const NeuralInputs& inputs, const RequireMemory& require);
};

class NeuralModel final : public Predictor {
 public:
  NeuralModel(ModelInfo info, NeuralSchema schema, NeuralWeights weights);
  static std::shared_ptr<const Predictor> load(ModelInfo info, const Snapshot& snapshot,
                                               const RequireMemory& require);

  const NeuralSchema& schema() const { return schema_; }
  const NeuralWeights& weights() const { return weights_; }
  /// What `open_tables_within` takes at the least.
  size_t least_table_bytes() const;

  const std::vector<InputColumn>& inputs() const override { return inputs_; }
  bool mark_known(const std::string& column, std::span<const Key> keys,
                  std::span<uint8_t> known) const override;
  void describe(Json& description) const override;
  void save(const AppendToPart& append) const override;
  void save_tables(const AppendToPart& append) const override;
  size_t least_memory() const override;
  size_t reading_bytes(Source& source) const override;
  size_t bytes_per_row() const override { return 0; }
  void score(Context& context, Source& source, PieceRange pieces,
             BlockStore& scores) const override;
  void score_few(size_t rows, std::span<const InputValues> values, float* scores) const override;

  void open_tables(const ServeResources& resources) const override;
  void open_tables_within(Context& context, size_t spared) const override;
  std::map<std::string, EmbeddingTable> tables() const override;
  std::vector<std::string> publish_tables(const std::string& uri, double timeout) const override;
  std::vector<int64_t> table_keys(const std::string& column,
                                  std::span<const Key> keys) const override;

 private:
  std::vector<ColumnRequest> requests(Source& source) const;
  std::string uri_of(const std::string& prefix, size_t table) const;
  void open(const std::function<NeuralTables()>& make) const;
  NeuralTables thaw(const std::shared_ptr<Context>& context, const Context& caller) const;
  const NeuralTables& opened() const;
  void score_rows(size_t first, size_t count, std::span<const InputValues> values, float* scores,
                  size_t stride) const;

  NeuralSchema schema_;
  NeuralWeights weights_;
  std::vector<InputColumn> inputs_;
  size_t most_items_;
  mutable std::mutex opening_;
  mutable std::atomic<bool> is_open_ = false;
  mutable NeuralTables tables_;
};

}  // namespace headrace
