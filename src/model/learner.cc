#include "model/learner.h"

#include "core/options.h"
#include "features/workflow/transform.h"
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
  if (workflow == nullptr) return train_in_job(learner, data, validation_data, resources);
  // The folders are the learner's. A second fit gives the same workflow, so training resumes.
  TrainResources fitting = resources;
  fitting.checkpoint = fitting.cache = "";
  const Workflow fitted = workflow->is_fitted() ? *workflow : workflow->fit(data, fitting);
  std::optional<Dataset> held_out;
  if (validation_data != nullptr) held_out = fitted.transform(*validation_data, {}, resources);
  return train_in_job(learner, transform_for_training(fitted, data, resources),
                      held_out ? &*held_out : nullptr, resources)
      .with_workflow(fitted);
}

Model train_in(Context& context, const Learner& learner, const Dataset& data,
               const Dataset* validation_data, const TrainResources& resources) {
  return learner.fit(context, data, validation_data, resources);
}

Model Learner::train(const Dataset& data, const TrainResources& resources) const {
  return train_in_job(*this, data, nullptr, resources);
}

Model Learner::train(const Dataset& data, const Dataset& validation_data,
                     const TrainResources& resources) const {
  return train_in_job(*this, data, &validation_data, resources);
}

}  // namespace headrace
