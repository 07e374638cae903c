// Features for categories with too many values for their bins: how often a value occurs, and the
// mean label of its rows.
//
// A training row's own label must not reach its features, or trees would read it there. So rows are
// dealt into folds by a hash of their number, and each gets the mean of the other folds. Rows that
// are held out, or come later, get that of all.
#pragma once

#include "forest/training_data.h"

namespace headrace {

/// Turns `data.vocabularies` and the tables' `codes` into features and their bins. Rows must have
/// been held out before. The budget must leave `spared` afterwards.
void add_statistics(Context& context, TrainingData& data, uint64_t seed, size_t spared);

}  // namespace headrace
