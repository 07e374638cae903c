// Dealing rows into the folds of a cross-validation, by a hash of their `validation_group`, or else
// of their `group`, or else of their number in the whole table.
#pragma once

#include <memory>

#include "forest/training_data.h"

namespace headrace {

struct DealtFolds {
  /// A byte for each of this rank's rows.
  std::unique_ptr<BlockStore> store;
  /// Over all ranks.
  uint64_t digest = 0;
};

/// Reads the column of `validation_group` from `source`, since `data` does not keep it. Throws a
/// DataError if there are fewer rows or groups than folds.
DealtFolds deal_into_folds(Context& context, Source& source, const TrainingData& data,
                           const LearnerOptions& options, int folds);

}  // namespace headrace
