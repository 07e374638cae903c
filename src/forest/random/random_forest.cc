#include "headrace/random_forest.h"

#include "core/options.h"
#include "forest/random/averaged_trees.h"
#include "model/roles.h"

namespace headrace {

RandomForest::RandomForest(RandomForestOptions options) : options_(std::move(options)) {
  check_options(options_);
  check_learner_options(options_);
}

Model RandomForest::fit(Context&, const Dataset&, const Dataset*, const TrainResources&) const {
  fail<OptionError>("Random forests cannot be trained yet.");
}

std::shared_ptr<const Predictor> AveragedTrees::load(ModelInfo, const Snapshot&,
                                                     const RequireMemory&) {
  fail<SnapshotError>("Random forests cannot be loaded yet.");
}

}  // namespace headrace
