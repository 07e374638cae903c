// Ways to train beside `Learner::train`: behind a workflow, and with a given Context, which is how
// simulated disks reach a learner.
#pragma once

#include <functional>
#include <memory>

#include "comm/communicator.h"
#include "core/json.h"
#include "headrace/learner.h"
#include "runtime/snapshot.h"

namespace headrace {

/// `validation_data` and `workflow` may be null. A workflow is fitted, unless it has been, and goes
/// into the model.
Model train_with(const Learner& learner, const Workflow* workflow, const Dataset& data,
                 const Dataset* validation_data, const TrainResources& resources);

using TrainOnRows = std::function<Model(const Dataset& data, const Dataset* validation_data)>;
/// What `train_with` does with a workflow, around any way to train.
Model train_behind(const Workflow* workflow, const Dataset& data, const Dataset* validation_data,
                   const TrainResources& resources, const TrainOnRows& train);

/// The workflow of the model in `folder`, which may be empty.
std::optional<Workflow> workflow_of_model(std::string folder);

/// Opens the `init_model` of `learner`. Throws OptionError if another has made it.
Snapshot open_init_model(Context& context, std::string folder, std::string_view learner);

/// `validation_data` may be null.
Model train_in(Context& context, const Learner& learner, const Dataset& data,
               const Dataset* validation_data, const TrainResources& resources);

}  // namespace headrace
