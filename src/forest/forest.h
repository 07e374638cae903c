// A trained forest: features, and trees whose leaf values add up to the scores.
#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "forest/binned_rows.h"
#include "forest/few_rows.h"
#include "forest/tree.h"
#include "model/predictor.h"

namespace headrace {

class Forest final : public Predictor {
 public:
  Forest(ModelInfo info, std::vector<Feature> features, std::vector<float> initial_scores,
         std::vector<Tree> trees);
  static std::shared_ptr<const Predictor> load(ModelInfo info, const Snapshot& snapshot,
                                               const RequireMemory& require);

  const std::vector<InputColumn>& inputs() const override { return inputs_; }
  void describe(Json& description) const override;
  void save(const AppendToPart& append) const override;
  size_t least_memory() const override;
  size_t bytes_per_row() const override { return BinLayout(used_).row_bytes(); }
  void score(Context& context, Source& source, PieceRange pieces,
             BlockStore& scores) const override;
  void score_few(size_t rows, std::span<const InputValues> values, float* scores) const override;

  /// Those that some tree uses come first.
  std::span<const Feature> features() const { return features_; }
  std::span<const Tree> trees() const { return trees_; }

 private:
  std::vector<Feature> features_;
  size_t used_ = 0;  // Prediction reads only these.
  std::vector<float> initial_scores_;
  std::vector<Tree> trees_;
  std::vector<InputColumn> inputs_;
  // Made by the first call that needs it.
  mutable std::once_flag laid_out_;
  mutable std::optional<FewRowsScorer> few_rows_;
};

}  // namespace headrace
