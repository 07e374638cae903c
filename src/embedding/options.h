// EmbeddingOptions as JSON, in which the optimizer is an object with its `name`.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/json.h"
#include "headrace/embedding_options.h"

namespace headrace {

Json table_options_to_json(const EmbeddingOptions& options);
/// Throws an OptionError for an unknown name or a bad value.
EmbeddingOptions table_options_from_json(Json json);
Optimizer optimizer_from_json(Json json);
/// Likewise, and gives the options with empty choices at their defaults.
EmbeddingOptions checked(const EmbeddingOptions& options);

/// [{name, help, options}]
Json describe_optimizers();

/// "dim is 8 there and 16 here", and so on for all but the learning rate. Empty if none differs.
std::string differences(const EmbeddingOptions& there, const EmbeddingOptions& here);

/// Null without an optimizer.
double* learning_rate_in(Optimizer& optimizer);

}  // namespace headrace
