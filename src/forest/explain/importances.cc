#include "core/options.h"
#include "forest/explain/forest_view.h"
#include "forest/explain/sample_scorer.h"
#include "model/metrics.h"
#include "model/permutation.h"

namespace headrace {

Importances Model::importances() const {
  return ForestView::of(*this, "have importances by gain", "Give data, for those by permutation.")
      .gains();
}

Importances Model::importances(const Dataset& data, const ExplainOptions& options,
                               const Resources& resources) const {
  check_options(options);
  const std::string metric = choose_metric(predictor_->info().label, options.metric);
  Context context(resources);
  const RowSample sample(context, *this, sample_scorer(*predictor_), data, options);
  return permutation_importances(context, sample, metric, options.seed);
}

}  // namespace headrace
