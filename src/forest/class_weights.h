#pragma once

#include "forest/training_data.h"

namespace headrace {

/// Multiplies the weights of every table by those of the option `class_weights`. Throws
/// OptionError for an entry that names no class or no weight.
void apply_class_weights(Context& context, TrainingData& data,
                         std::span<const std::string> class_weights);

}  // namespace headrace
