#include "model/learner.h"

#include "comm/job.h"
#include "core/error.h"
#include "core/options.h"
#include "core/text.h"
#include "runtime/context.h"

namespace headrace {
namespace {

Model train_in_job(const Learner& learner, const Dataset& data, const Dataset* validation_data,
                   const TrainResources& resources) {
  const auto comm = communicator_for(resources);
  std::optional<Model> model;
  comm->together("for training", [&] {
    Context context(resources, local_file_system(), comm);
    model = train_in(context, learner, data, validation_data, resources);
    comm->barrier();
  });
  return *model;
}

}  // namespace

std::shared_ptr<Communicator> communicator_for(const TrainResources& resources) {
  check_options(resources);
  if (resources.workers == 1) return std::make_shared<Communicator>();
  const int workers = job_from_environment().workers;
  if (resources.workers.value_or(workers) != workers) {
    fail<OptionError>(
        "workers is {}, but this process is one of {}. Leave it unset, and choose the number when "
        "you start the job, as in 'headrace run -np {}'.",
        *resources.workers, workers, *resources.workers);
  }
  if (workers == 1) return std::make_shared<Communicator>();
  return Job::join(resources.stop)->comm();
}

void check_ranks_agree(Communicator& comm, const Json& facts) {
  const std::vector<std::string> all = comm.allgather(to_text(facts));
  const Json first = Json::parse(all[0]);
  for (int rank = 1; rank < comm.size(); ++rank) {
    const Json other = Json::parse(all[rank]);
    for (const auto& [name, value] : first.items()) {
      if (other.value(name, Json()) == value) continue;
      fail<OptionError>(
          "The workers must train one model together, but {} is {} on rank 0 and {} on rank {}. "
          "Give each the same options and the whole table. To train apart, set workers to 1.",
          name, printable(to_text(value)), printable(to_text(other.value(name, Json()))), rank);
    }
  }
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
