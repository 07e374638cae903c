// The weighted mean of the predictions of other models. docs/formats.md has its stored form.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "model/predictor.h"

namespace headrace {

class NeuralModel;

/// Stands for the learner in stored files.
constexpr std::string_view kEnsembleName = "ensemble";

struct EnsembleMember {
  /// Its workflow is not used.
  Model model;
  double weight = 0;

  const Predictor& predictor() const { return model.predictor(); }
  const Label& label() const { return predictor().info().label; }
};

class EnsembleModel final : public Predictor {
 public:
  using LoadMember = std::function<std::shared_ptr<const Predictor>(
      ModelInfo info, const Snapshot& snapshot, const RequireMemory& require)>;

  /// The weights add up to 1, and the label has every member's classes.
  EnsembleModel(ModelInfo info, std::vector<EnsembleMember> members);
  static std::shared_ptr<const Predictor> load(ModelInfo info, const Snapshot& snapshot,
                                               const RequireMemory& require,
                                               const LoadMember& load_member);

  std::span<const EnsembleMember> members() const { return members_; }

  /// A column comes twice if members read it in two ways.
  const std::vector<InputColumn>& inputs() const override { return inputs_; }
  bool mark_known(const std::string& column, std::span<const Key> keys,
                  std::span<uint8_t> known) const override;
  void describe(Json& description) const override;
  void save(const AppendToPart& append) const override;
  void save_tables(const AppendToPart& append) const override;
  size_t least_memory() const override;
  size_t reading_bytes(Source& source) const override;
  size_t bytes_per_row() const override;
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
  // Where a member's inputs and classes are among the ensemble's.
  struct Places {
    std::vector<size_t> inputs;
    std::vector<size_t> classes;
  };

  size_t width() const { return std::max<size_t>(1, info().label.classes.size()); }
  size_t run_rows() const;
  size_t thread_bytes() const;
  void for_each_run(Context& context, uint64_t rows,
                    const std::function<void(uint64_t first, size_t count)>& use) const;
  void add_member(size_t member, std::span<const float* const> scores, size_t rows,
                  double* sums) const;
  void to_scores(const double* sums, size_t rows, float* scores) const;
  std::vector<const NeuralModel*> networks() const;

  std::vector<EnsembleMember> members_;
  std::vector<Places> places_;
  std::vector<InputColumn> inputs_;
};

}  // namespace headrace
