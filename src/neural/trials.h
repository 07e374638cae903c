// Wide&Deep's side of tuning. The columns are surveyed once, but every epoch reads the source.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/trainer.h"

namespace headrace {

std::unique_ptr<Trainer> open_network(const TrainerInputs& inputs);
Json network_space(const Json& options);
/// For `TunableLearner::held_fixed`.
std::vector<std::string> network_options_held_fixed();

}  // namespace headrace
