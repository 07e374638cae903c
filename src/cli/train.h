// What `train` and `tune` share.
#pragma once

#include <functional>
#include <string>

#include "cli/command.h"
#include "headrace/learner.h"

namespace headrace::cli {

/// A call with the flags of `train_command`.
struct TrainCall {
  using Work = std::function<Model(const Workflow* workflow, const Dataset& data,
                                   const Dataset* validation_data, const TrainResources&)>;

  explicit TrainCall(const Arguments& arguments);

  /// Opens the inputs, and saves the model that `work` makes. If workers have to be started, it
  /// runs `command` in those instead.
  void run(const std::string& command, const Work& work) const;

  const Arguments& arguments;
  std::string learner;
  /// Those that were given. Not checked yet.
  Json options = Json::object();
};

}  // namespace headrace::cli
