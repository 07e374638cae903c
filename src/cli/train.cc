#include "cli/train.h"

#include <fmt/core.h>

#include "catalog/catalog.h"
#include "cli/command.h"
#include "model/learner.h"

namespace headrace::cli {
namespace {

struct TrainFlags {
  std::string output;
  std::string learner;
  std::string workflow;
  std::vector<std::string> validation_data;

  static constexpr auto fields() {
    using namespace detail;
    using Self = TrainFlags;
    return std::tuple{
        Field{"output", &Self::output, any(),
              "Folder for the model. Required. Until the model is saved, checkpoints are kept "
              "beside it, in a folder that ends in .checkpoint."},
        Field{"learner", &Self::learner, any(), "Kind of model. By default, boosted trees."},
        Field{"workflow", &Self::workflow, any(),
              "A saved workflow that makes the features. It is fitted on DATA if it has not been, "
              "and goes into the model."},
        Field{"validation_data", &Self::validation_data, any(),
              "Rows for early stopping, in place of a share of DATA. Takes all words up to the "
              "next flag."},
    };
  }
};

void train(const Arguments& arguments) {
  const TrainCall call(arguments);
  const auto learner = make_learner(call.learner, call.options);
  call.run("train", [&](const Workflow* workflow, const Dataset& data,
                        const Dataset* validation_data, const TrainResources& resources) {
    return train_with(*learner, workflow, data, validation_data, resources);
  });
}

// Where the learners differ in what an option means, its help has the words of each.
Json shared_options(const Json& learners) {
  Json shared = Json::array();
  for (Json field : learners[0]["options"]) {
    std::string help;
    size_t have = 0;
    bool differs = false;
    for (const Json& learner : learners) {
      for (const Json& own : learner["options"]) {
        if (own["name"] != field["name"]) continue;
        differs = differs || own != field;
        help += fmt::format("{}For {}: {} By default {}.", have++ > 0 ? " " : "",
                            learner["name"].get<std::string>(), own["help"].get<std::string>(),
                            to_text(own["default"]));
      }
    }
    if (differs) field.update({{"help", help}, {"default", nullptr}});
    if (have == learners.size()) shared.push_back(std::move(field));
  }
  return shared;
}

}  // namespace

TrainCall::TrainCall(const Arguments& arguments)
    : arguments(arguments), learner(arguments.options<TrainFlags>().learner) {
  const Json learners = describe_catalog()["learners"];
  if (learner.empty()) learner = learners[0]["name"];
  // Another learner's option is passed on too, to be refused.
  for (const Json& each : learners) options.update(arguments.among(each["options"]));
}

void TrainCall::run(const std::string& command, const Work& work) const {
  const auto flags = arguments.options<TrainFlags>();
  const auto resources = arguments.resources<TrainResources>();
  if (runs_on_workers(command, arguments, resources.workers)) return;

  const auto reading = arguments.options<ReadOptions>();
  const Dataset data(arguments.operands, reading);
  std::optional<Dataset> validation_data;
  if (!flags.validation_data.empty()) validation_data.emplace(flags.validation_data, reading);
  std::optional<Workflow> workflow;
  if (!flags.workflow.empty()) workflow = Workflow::load(flags.workflow);
  train_and_save(flags.output, resources, [&](const TrainResources& with_checkpoint) {
    return work(workflow ? &*workflow : nullptr, data,
                validation_data ? &*validation_data : nullptr, with_checkpoint);
  });
}

Command train_command() {
  const Json learners = describe_catalog()["learners"];
  Json own = describe_options<TrainFlags>();
  for (Json& field : own) {
    if (field["name"] == "validation_data") field["paths"] = true;
    if (field["name"] != "learner") continue;
    for (const Json& learner : learners) field["choices"].push_back(learner["name"]);
  }
  std::vector<FlagGroup> groups = {{"Flags", own}};
  groups.push_back({"Options of every learner", shared_options(learners)});
  for (const Json& learner : learners) {
    groups.push_back({"Options of " + learner["name"].get<std::string>(), learner["options"]});
  }
  groups.push_back({"Reading", describe_options<ReadOptions>()});
  groups.push_back({"Resources", describe_options<TrainResources>()});
  return {.name = "train",
          .summary = "Train a model. After a crash, the same command goes on where it stopped.",
          .operands = {"DATA..."},
          .required = {"label", "output"},
          .groups = std::move(groups),
          .run = train};
}

}  // namespace headrace::cli
