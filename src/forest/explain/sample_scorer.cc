#include "forest/explain/sample_scorer.h"

#include "forest/random/votes.h"
#include "forest/tree_model.h"

namespace headrace {

SampleScorer sample_scorer(const Predictor& predictor) {
  const auto* forest = dynamic_cast<const TreeModel*>(&predictor);
  if (forest == nullptr || !forest->averages()) {
    return std::bind_front(&Predictor::score_few, &predictor);
  }
  return [forest](size_t rows, std::span<const InputValues> values, float* scores) {
    const std::vector<uint8_t> bins = forest->bin_few(rows, values);
    BinBlocks blocks{.stride = forest->few_stride()};
    for (size_t f = 0; f < forest->used_features().size(); ++f) blocks.columns.push_back(&bins[f]);
    const Label& label = forest->info().label;
    std::vector<double> sums(rows * label.outputs());
    for (size_t i = 0; i < forest->num_trees(); ++i) {
      add_votes(forest->tree(i), blocks, rows, sums.data());
    }
    for (size_t row = 0; row < rows; ++row) {
      score_votes(label, &sums[row * label.outputs()], static_cast<double>(forest->num_trees()),
                  scores + row, rows);
    }
  };
}

}  // namespace headrace
