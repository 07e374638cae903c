// Training with a given Context, which is how ranks and simulated disks reach a learner.
#pragma once

#include <memory>

#include "comm/communicator.h"
#include "core/json.h"
#include "headrace/learner.h"

namespace headrace {

/// `validation_data` may be null.
Model train_in(Context& context, const Learner& learner, const Dataset& data,
               const Dataset* validation_data, const TrainResources& resources);

/// Joins the job that the environment describes, unless `workers` is 1. Throws an OptionError if
/// `workers` is some other number than the job has.
std::shared_ptr<Communicator> communicator_for(const TrainResources& resources);

/// Throws an OptionError that names the first member of `facts` in which the ranks differ.
void check_ranks_agree(Communicator& comm, const Json& facts);

}  // namespace headrace
