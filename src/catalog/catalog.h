// Learners and stored things by name. The command line and Python go through here, so that they
// need not know any learner.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/json.h"
#include "headrace/learner.h"
#include "model/tuning.h"

namespace headrace {

/// Every option table, each as `describe_options` gives it:
/// {"learners": [{name, class_name, help, options}], "resources", "train_resources", "evaluate",
/// "read", "loader", "ops" and so on}. The first learner is the default.
Json describe_catalog();

/// Throws OptionError for an unknown learner, an unknown option or a bad value.
std::unique_ptr<Learner> make_learner(std::string_view name, const Json& options);

/// For `tune` and `cross_validate`. Throws OptionError as `make_learner` does, and for an
/// `init_model`.
TunableLearner make_tunable(std::string_view name, const Json& options);

/// `Model::load`, which first refuses a model that does not fit the budget.
Model load_model_within(const std::string& path, const Resources& resources);

/// Describes what is at `path`. Its "kind" is "data", "model", "workflow" or the like.
Json inspect(const std::string& path, const ReadOptions& options, const Resources& resources);

/// The `train` and `tune` commands. Refuses an unusable `output` before it calls `train`. Unless
/// `resources` name another folder it checkpoints in `output`.checkpoint, which goes once the model
/// is saved.
void train_and_save(const std::string& output, TrainResources resources,
                    const std::function<Model(const TrainResources&)>& train);

}  // namespace headrace
