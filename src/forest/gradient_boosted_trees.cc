#include "headrace/gradient_boosted_trees.h"

#include <algorithm>

#include "core/hash.h"
#include "core/options.h"
#include "core/text.h"
#include "forest/booster.h"
#include "forest/forest.h"
#include "forest/training_cache.h"
#include "model/learner.h"
#include "model/roles.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

constexpr int kTreesWithEarlyStopping = 1000;
constexpr int kTreesWithout = 200;

// Fills in the defaults that depend on the data.
GradientBoostedTreesOptions resolve(GradientBoostedTreesOptions options, const TrainingData& data) {
  resolve_validation(options, data.label, data.all_rows, data.tables.size() > 1);
  const bool stops_early = !options.metric.empty() && options.early_stopping_rounds > 0;
  options.num_trees =
      options.num_trees.value_or(stops_early ? kTreesWithEarlyStopping : kTreesWithout);
  return options;
}

// What may not change when a run is resumed.
Json fixed_options(const GradientBoostedTreesOptions& options) {
  Json fixed = options_to_json(options);
  fixed.erase("num_trees");
  return fixed;
}

// What a checkpoint must have been made from.
Json data_identity(const TrainingData& data) {
  Json identity = {{"the number of rows", data.all_rows}};
  for (const auto& [name, digest] : data.digests) identity[name] = to_hex(digest);
  return identity;
}

}  // namespace

GradientBoostedTrees::GradientBoostedTrees(GradientBoostedTreesOptions options)
    : options_(std::move(options)) {
  check_options(options_);
  check_learner_options(options_);
}

Model GradientBoostedTrees::fit(Context& context, const Dataset& data,
                                const Dataset* validation_data,
                                const TrainResources& resources) const {
  choose_validation_ratio(options_, 0, validation_data != nullptr);  // Refuses a conflict early.
  check_ranks_agree(context.comm(), options_to_json(options_));
  Json known_options = fixed_options(options_);
  known_options.erase("metric");
  if (options_.task.empty()) known_options.erase("task");
  if (!options_.validation_ratio) known_options.erase("validation_ratio");
  Checkpoint checkpoint(context, resources, std::string(kGbtName), known_options,
                        fixed_options({}));

  CachePlace cache{resources.cache, !resources.cache.empty()};
  if (cache.shared) make_local_path("cache", cache.folder);
  if (!cache.shared) cache.folder = checkpoint.cache_folder();
  TrainingData binned = load_training_data(
      context, data.source(), validation_data != nullptr ? &validation_data->source() : nullptr,
      options_, cache,
      [&](size_t features) { return Booster::least_memory(features, 1, options_); });

  const GradientBoostedTreesOptions options = resolve(options_, binned);
  context.progress().info(describe_validation(options));
  Booster booster(context, binned, options);
  const std::string unit = binned.label.outputs() > 1 ? "rounds" : "trees";
  checkpoint.run(
      booster,
      {"Boosting", static_cast<uint64_t>(options.num_trees.value_or(0)), unit, "num_trees"},
      fixed_options(options), data_identity(binned));

  ModelInfo info{.learner = std::string(kGbtName),
                 .options = std::make_shared<Json>(options_to_json(options)),
                 .rows = binned.all_rows,
                 .label = binned.label};
  booster.history().report(context.progress(), unit, info.history);
  std::vector<Tree> trees = booster.take_trees();
  if (std::ranges::all_of(trees, [](const Tree& tree) { return tree.is_leaf(0); })) {
    context.progress().warn(fmt::format(
        "No tree has a split, so every row gets the same prediction. Check the features, or lower "
        "min_examples, which is {}.",
        options.min_examples));
  }
  return Model(std::make_shared<Forest>(std::move(info), std::move(binned.features),
                                        booster.initial_scores(), std::move(trees)));
}

}  // namespace headrace
