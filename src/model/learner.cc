#include "model/learner.h"

#include "core/options.h"
#include "runtime/context.h"

namespace headrace {
namespace {

Model train_alone(const Learner& learner, const Dataset& data, const Dataset* validation_data,
                  const TrainResources& resources) {
  check_options(resources);
  Context context(resources);
  return train_in(context, learner, data, validation_data, resources);
}

}  // namespace

Model train_in(Context& context, const Learner& learner, const Dataset& data,
               const Dataset* validation_data, const TrainResources& resources) {
  return learner.fit(context, data, validation_data, resources);
}

Model Learner::train(const Dataset& data, const TrainResources& resources) const {
  return train_alone(*this, data, nullptr, resources);
}

Model Learner::train(const Dataset& data, const Dataset& validation_data,
                     const TrainResources& resources) const {
  return train_alone(*this, data, &validation_data, resources);
}

}  // namespace headrace
