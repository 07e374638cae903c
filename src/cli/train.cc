#include <filesystem>

#include "catalog/catalog.h"
#include "cli/command.h"

namespace headrace::cli {
namespace {

struct TrainFlags {
  std::string output;
  std::string learner;
  std::vector<std::string> validation_data;

  static constexpr auto fields() {
    using namespace detail;
    using Self = TrainFlags;
    return std::tuple{
        Field{"output", &Self::output, any(),
              "Folder for the model. Required. Until the model is saved, checkpoints are kept "
              "beside it, in a folder that ends in .checkpoint."},
        Field{"learner", &Self::learner, any(), "Kind of model. By default, the first."},
        Field{"validation_data", &Self::validation_data, any(),
              "Rows for early stopping, in place of a share of DATA. Takes all words up to the "
              "next flag."},
    };
  }
};

// Runs this very command in each worker, where it finds the job in the environment.
void train_on_workers(const Arguments& arguments, int workers) {
  Launch job{.command = {std::filesystem::read_symlink("/proc/self/exe"), "train"},
             .shows_only_first = true,
             .stop_signal = stop_signal};
  static_cast<JobOptions&>(job.options) = job_options_from_environment();
  job.options.num_proc = workers;
  job.command.insert(job.command.end(), arguments.words.begin(), arguments.words.end());
  const LaunchOutcome outcome = launch(job);
  const int first = outcome.statuses[0];
  const bool has_spoken =
      first == kExitFailed || first == kExitWrongCall || first == kExitInterrupted;
  if (!has_spoken || job.options.transport == "mpi") return throw_if_failed(outcome);
  throw QuietExit(outcome.was_stopped ? kExitInterrupted : first);
}

void train(const Arguments& arguments) {
  const auto flags = arguments.options<TrainFlags>();
  const auto resources = arguments.resources<TrainResources>();
  const Json learners = describe_catalog()["learners"];
  // Another learner's option is passed on too, to be refused.
  Json options = Json::object();
  for (const Json& learner : learners) options.update(arguments.among(learner["options"]));
  const auto learner = make_learner(
      flags.learner.empty() ? learners[0]["name"].get<std::string>() : flags.learner, options);
  if (resources.workers > 1 && job_from_environment().workers == 1) {
    return train_on_workers(arguments, *resources.workers);
  }

  const auto reading = arguments.options<ReadOptions>();
  const Dataset data(arguments.operands, reading);
  std::optional<Dataset> validation_data;
  if (!flags.validation_data.empty()) validation_data.emplace(flags.validation_data, reading);
  train_and_save(*learner, data, validation_data ? &*validation_data : nullptr, flags.output,
                 resources);
}

}  // namespace

Command train_command() {
  const Json learners = describe_catalog()["learners"];
  Json own = describe_options<TrainFlags>();
  for (Json& field : own) {
    if (field["name"] == "validation_data") field["paths"] = true;
    if (field["name"] != "learner") continue;
    for (const Json& learner : learners) field["choices"].push_back(learner["name"]);
  }
  std::vector<FlagGroup> groups = {{"Flags", own}};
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
