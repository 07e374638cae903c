// Boosted trees: features, and trees whose leaf values add up to the scores.
#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "forest/few_rows.h"
#include "forest/tree.h"
#include "forest/tree_model.h"

namespace headrace {

class Forest final : public TreeModel {
 public:
  /// Puts the features that some tree uses first.
  static std::shared_ptr<const Forest> make(ModelInfo info, std::vector<Feature> features,
                                            std::vector<float> initial_scores,
                                            std::vector<Tree> trees);
  static std::shared_ptr<const Predictor> load(ModelInfo info, const Snapshot& snapshot,
                                               const RequireMemory& require);
  Forest(ModelInfo info, std::vector<Feature> features, size_t used,
         std::vector<float> initial_scores, std::vector<Tree> trees);

  void describe(Json& description) const override;
  void save(const AppendToPart& append) const override;
  size_t least_memory() const override;
  void score(Context& context, Source& source, PieceRange pieces,
             BlockStore& scores) const override;
  void score_few(size_t rows, std::span<const InputValues> values, float* scores) const override;

  bool averages() const override { return false; }
  std::span<const float> initial_scores() const override { return initial_scores_; }
  size_t num_trees() const override { return trees_.size(); }
  CompactTree tree(size_t index) const override {
    return CompactTree::of(trees_[index], index % initial_scores_.size());
  }
  std::span<const Tree> trees() const { return trees_; }

 private:
  std::vector<float> initial_scores_;
  std::vector<Tree> trees_;
  // Made by the first call that needs it.
  mutable std::once_flag laid_out_;
  mutable std::optional<FewRowsScorer> few_rows_;
};

}  // namespace headrace
