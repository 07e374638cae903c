// A trained random forest. Its trees stay in a file, so it may be larger than memory.
#pragma once

#include "forest/random/tree_file.h"
#include "forest/tree_model.h"

namespace headrace {

/// The learner's name in the catalog and in stored files.
constexpr std::string_view kRandomForestName = "random-forest";

class AveragedTrees final : public TreeModel {
 public:
  using Metrics = std::map<std::string, double>;

  /// Puts the features that some tree uses first.
  static std::shared_ptr<const AveragedTrees> make(Context& context, ModelInfo info,
                                                   std::vector<Feature> features, TreeFile trees,
                                                   Metrics out_of_bag);
  /// Keeps the part with the trees open, or a copy of it if it is small or on a store.
  static std::shared_ptr<const Predictor> load(ModelInfo info, const Snapshot& snapshot,
                                               const RequireMemory& require);
  AveragedTrees(ModelInfo info, std::vector<Feature> features, size_t used, TreeFile trees,
                Metrics out_of_bag);

  void describe(Json& description) const override;
  void save(const AppendToPart& append) const override;
  size_t least_memory() const override;
  size_t bytes_per_row() const override;
  void score(Context& context, Source& source, PieceRange pieces,
             BlockStore& scores) const override;
  void score_few(size_t rows, std::span<const InputValues> values, float* scores) const override;
  /// The same bits, with one tree in memory at a time.
  void score_few_unmapped(size_t rows, std::span<const InputValues> values, float* scores) const;

  bool averages() const override { return true; }
  std::span<const float> initial_scores() const override { return zeros_; }
  size_t num_trees() const override { return trees_.size(); }
  CompactTree tree(size_t index) const override { return trees_.tree(index); }

 private:
  void vote(size_t rows, std::span<const InputValues> values, float* scores,
            const std::function<CompactTree(size_t)>& tree_at) const;
  size_t tile_row_bytes() const { return bytes_per_row() + trees_.width * sizeof(float); }

  TreeFile trees_;
  size_t largest_bytes_;
  Metrics out_of_bag_;
  std::vector<float> zeros_;
  // For `score_few`, which has no budget. Only the pages that it visits become resident.
  mutable std::once_flag mapped_;
  mutable std::shared_ptr<const std::byte> whole_file_;
};

}  // namespace headrace
