// Training with a given Context, which is how ranks and simulated disks reach a learner.
#pragma once

#include "headrace/learner.h"

namespace headrace {

/// `validation_data` may be null.
Model train_in(Context& context, const Learner& learner, const Dataset& data,
               const Dataset* validation_data, const TrainResources& resources);

}  // namespace headrace
