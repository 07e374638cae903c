// A trained random forest.
#pragma once

#include "forest/tree_model.h"

namespace headrace {

/// The learner's name in the catalog and in stored files.
constexpr std::string_view kRandomForestName = "random-forest";

class AveragedTrees : public TreeModel {
 public:
  static std::shared_ptr<const Predictor> load(ModelInfo info, const Snapshot& snapshot,
                                               const RequireMemory& require);
};

}  // namespace headrace
