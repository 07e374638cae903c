// The way from a learner's call to rows that trees can grow on, for both forest learners.
#pragma once

#include <functional>

#include "forest/training_cache.h"
#include "headrace/forest_options.h"
#include "runtime/checkpoint.h"

namespace headrace {

CachePlace cache_place(const TrainResources& resources, const Checkpoint& checkpoint);

/// Reads `data` through the cache that `resources` or `checkpoint` offer, and applies the class
/// weights. `validation_data` may be null.
TrainingData prepare_rows(Context& context, const Dataset& data, const Dataset* validation_data,
                          const ReadingPlan& plan, const TrainResources& resources,
                          const Checkpoint& checkpoint);

/// Gives the training table its `held_out` flags, if a share of it is held out at random. For
/// ranking it goes by whole groups.
void hold_out_rows(Context& context, TrainingData& data, const LearnerOptions& options);

/// What a checkpoint must have been made from.
Json data_identity(const TrainingData& data);

/// What may not change when a run is resumed: all of `options` but `num_trees`. Before the data is
/// read, those that it will settle are left out too.
Json fixed_options(Json options, bool is_resolved);

}  // namespace headrace
