#include "model/learner.h"

#include "core/error.h"
#include "core/options.h"
#include "core/text.h"
#include "features/workflow/stored.h"
#include "features/workflow/transform.h"
#include "model/predictor.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

Model train_in_job(const Learner& learner, const Dataset& data, const Dataset* validation_data,
                   const TrainResources& resources) {
  check_options(resources);
  std::optional<Model> model;
  run_in_job(resources, resources.workers, "for training", [&](Context& context) {
    model = train_in(context, learner, data, validation_data, resources);
  });
  return *model;
}

}  // namespace

Model train_with(const Learner& learner, const Workflow* workflow, const Dataset& data,
                 const Dataset* validation_data, const TrainResources& resources) {
  const std::optional<Workflow> inherited = learner.inherited_workflow();
  const auto fingerprint = [](const Workflow& own) {
    return Json::parse(own.describe())["fingerprint"];
  };
  if (inherited && workflow != nullptr && fingerprint(*workflow) != fingerprint(*inherited)) {
    fail<OptionError>(
        "The workflow is not the one in init_model, so its ids and scales would not fit that "
        "model. Leave it out, or pass that model's.");
  }
  if (inherited && workflow == nullptr) workflow = &*inherited;
  return train_behind(workflow, data, validation_data, resources,
                      [&](const Dataset& rows, const Dataset* held_out) {
                        return train_in_job(learner, rows, held_out, resources);
                      });
}

Model train_behind(const Workflow* workflow, const Dataset& data, const Dataset* validation_data,
                   const TrainResources& resources, const TrainOnRows& train) {
  if (workflow == nullptr) return train(data, validation_data);
  // The folders are the learner's. A second fit gives the same workflow, so training resumes.
  TrainResources fitting = resources;
  fitting.checkpoint = fitting.cache = "";
  const Workflow fitted = workflow->is_fitted() ? *workflow : workflow->fit(data, fitting);
  std::optional<Dataset> held_out;
  if (validation_data != nullptr) held_out = fitted.transform(*validation_data, {}, resources);
  return train(transform_for_training(fitted, data, resources), held_out ? &*held_out : nullptr)
      .with_workflow(fitted);
}

std::optional<Workflow> workflow_of_model(std::string folder) {
  if (folder.empty()) return std::nullopt;
  const auto files = file_system_for(folder);
  const Snapshot snapshot = open_intact(*files, folder, kModelKind, {});
  if (!has_workflow(snapshot)) return std::nullopt;
  return read_workflow(snapshot, files->is_remote());
}

Snapshot open_init_model(Context& context, std::string folder, std::string_view learner) {
  Snapshot snapshot = open_intact(context.files_for(folder), folder, kModelKind, {});
  if (const std::string found = ModelInfo::load(snapshot).learner; found != learner) {
    fail<OptionError>("init_model {} was made by learner {}. Name a model of {}.", quote(folder),
                      quote(found), quote(learner));
  }
  return snapshot;
}

Model train_in(Context& context, const Learner& learner, const Dataset& data,
               const Dataset* validation_data, const TrainResources& resources) {
  return learner.fit(context, data, validation_data, resources);
}

Model Learner::train(const Dataset& data, const TrainResources& resources) const {
  return train_with(*this, nullptr, data, nullptr, resources);
}

Model Learner::train(const Dataset& data, const Dataset& validation_data,
                     const TrainResources& resources) const {
  return train_with(*this, nullptr, data, &validation_data, resources);
}

}  // namespace headrace
