// Importances by permutation, for any learner.
#pragma once

#include "model/sample.h"

namespace headrace {

/// How much worse `metric` gets when each input is shuffled. NaN if the sample leaves it undefined.
Importances permutation_importances(Context& context, const RowSample& sample,
                                    const std::string& metric, uint64_t seed);

/// The mean over the sample's groups that have any gain. NaN if none has.
double sample_ndcg(const RowSample& sample, const float* scores, size_t truncation);

}  // namespace headrace
