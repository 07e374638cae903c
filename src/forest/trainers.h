// The forests' side of tuning and cross-validation.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/trainer.h"

namespace headrace {

std::unique_ptr<Trainer> open_boosting(const TrainerInputs& inputs);
std::unique_ptr<Trainer> open_random_forest(const TrainerInputs& inputs);

/// What is worth varying beside the `options` that the user has set.
Json boosting_space(const Json& options);
Json random_forest_space(const Json& options);

/// For `TunableLearner::held_fixed`, of either learner.
std::vector<std::string> forest_options_held_fixed();

}  // namespace headrace
