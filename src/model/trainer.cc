#include "model/trainer.h"

namespace headrace {

bool run_watched(Context& context, Resumable& job, const StepNames& names,
                 const std::function<bool()>& goes_on) {
  Progress& progress = context.progress();
  progress.begin(names.activity, names.most, names.unit);
  do {
    context.check_stop();
    job.step();
    progress.advance(1);
  } while (!job.finished() && (!goes_on || goes_on()));
  return job.finished();
}

}  // namespace headrace
