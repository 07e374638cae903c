// Some labelled rows in memory, which any model can score again with one column changed.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "model/predictor.h"

namespace headrace {

/// The model's features and `also`, from its workflow if it has one. The source is prepared and
/// loaded, and the model is ready to score it.
Dataset rows_to_explain(Context& context, const Model& model, const Dataset& data,
                        const std::vector<std::string>& also);

/// Does what `Predictor::score_few` does, within the predictor's `least_memory`.
using SampleScorer = std::function<void(size_t, std::span<const InputValues>, float*)>;

struct SampleScores {
  Buffer<float> buffer;
  /// One array for each output, as `predict_row` takes them.
  std::vector<const float*> outputs;
};

/// The rows depend only on the options and on their numbers or, for ranking, on their groups, which
/// stay whole.
class RowSample {
 public:
  /// `context` and `model` must outlive this. Throws a DataError if there are no rows.
  RowSample(Context& context, const Model& model, SampleScorer scorer, const Dataset& data,
            const ExplainOptions& options);

  const Predictor& predictor() const { return predictor_; }
  const Label& label() const { return predictor_.info().label; }
  Source& source() const { return served_.source(); }

  size_t rows() const { return row_numbers_.size(); }
  /// As `LabelEncoder` gives them.
  std::span<const float> targets() const { return targets_; }
  /// For ranking: the rows of each group.
  const std::vector<std::vector<uint32_t>>& groups() const { return groups_; }
  /// By the predictor's inputs. Empty for one that is not read.
  const InputValues& values(size_t input) const { return values_[input]; }
  /// Reads a category's text from the source again. `rows` rise.
  std::vector<std::string> texts(size_t input, std::span<const uint32_t> rows) const;

  /// Scores `rows`. If there are `donors`, each row takes the column of `input` from its donor.
  SampleScores score(std::span<const uint32_t> rows, size_t input = 0,
                     std::span<const uint32_t> donors = {}) const;
  /// 0, 1, 2 and so on.
  std::vector<uint32_t> every_row() const;

 private:
  void choose_rows(size_t most, uint64_t key);
  void choose_groups(size_t most, uint64_t key);
  void measure_lists();
  void read();
  void hold(size_t bytes);
  // Calls `use(slice, first, count)` for runs of chosen rows, of which the slice's first is one.
  template <class Use>
  void for_each_run(const Batch& batch, size_t most_rows, Use use) const;

  Context& context_;
  const Predictor& predictor_;
  SampleScorer scorer_;
  Dataset served_;
  Reservation held_;
  std::vector<uint64_t> row_numbers_;  // Rising.
  std::vector<float> targets_;
  std::vector<std::vector<uint32_t>> groups_;
  std::vector<InputValues> values_;
};

}  // namespace headrace
