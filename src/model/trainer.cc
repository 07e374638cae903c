#include "model/trainer.h"

namespace headrace {

uint64_t Trainer::deal_folds(int /*folds*/) { abort_on_bug("has_folds", __FILE__, __LINE__); }

ScoredFold Trainer::score_fold(const Json& /*options*/, int /*fold*/) {
  abort_on_bug("has_folds", __FILE__, __LINE__);
}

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
