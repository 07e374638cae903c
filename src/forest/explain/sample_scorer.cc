#include "forest/explain/sample_scorer.h"

#include "forest/random/averaged_trees.h"

namespace headrace {

SampleScorer sample_scorer(const Predictor& predictor) {
  if (const auto* forest = dynamic_cast<const AveragedTrees*>(&predictor))
    return std::bind_front(&AveragedTrees::score_few_unmapped, forest);
  return std::bind_front(&Predictor::score_few, &predictor);
}

}  // namespace headrace
