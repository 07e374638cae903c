#include "core/options.h"
#include "forest/trainers.h"
#include "headrace/forest_options.h"

namespace headrace {
namespace {

Json range(const Json& low, const Json& high) { return {{"low", low}, {"high", high}}; }
Json log_range(const Json& low, const Json& high) {
  return {{"low", low}, {"high", high}, {"log", true}};
}

}  // namespace

Json boosting_space(const Json& options) {
  Json space = {{"max_depth", range(3, 10)},         {"learning_rate", log_range(0.02, 0.2)},
                {"subsample", range(0.5, 1)},        {"colsample_bytree", range(0.4, 1)},
                {"colsample_bynode", range(0.3, 1)}, {"min_examples", log_range(2, 100)},
                {"l2", log_range(0.1, 50)}};
  if (options.contains("max_leaves")) space.erase("max_depth");
  // That sampling is chosen for its speed, which comes from a small share.
  if (options.value("sampling", "") == "minimal_variance") space["subsample"] = range(0.1, 0.5);
  return space;
}

Json random_forest_space(const Json& options) {
  // Without replacement, a share of 1 would leave no row out of bag.
  const bool replaces = !options.value("without_replacement", false);
  return {{"max_depth", range(8, 32)},
          {"min_examples", log_range(1, 30)},
          {"subsample", range(0.4, replaces ? 1 : 0.9)},
          {"colsample_bynode", log_range(0.05, 0.8)}};
}

std::vector<std::string> forest_options_held_fixed() {
  std::vector<std::string> names = {
      "group",           "loss",       "quantile",         "huber_delta", "tweedie_power",
      "ndcg_truncation", "init_model", "target_statistics"};
  for_each_field<ForestOptions>([&](const auto& field) { names.emplace_back(field.name); });
  return names;
}

}  // namespace headrace
