#include "headrace/gradient_boosted_trees.h"

#include <algorithm>

#include "core/options.h"
#include "core/text.h"
#include "forest/booster.h"
#include "forest/forest.h"
#include "forest/preparation.h"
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

}  // namespace

GradientBoostedTrees::GradientBoostedTrees(GradientBoostedTreesOptions options)
    : options_(std::move(options)) {
  check_options(options_);
  check_learner_options(options_);
  options_.max_depth = options_.max_depth.value_or(options_.max_leaves ? 15 : 6);
}

std::optional<Workflow> GradientBoostedTrees::inherited_workflow() const {
  return workflow_of_model(options_.init_model);
}

Model GradientBoostedTrees::fit(Context& context, const Dataset& data,
                                const Dataset* validation_data,
                                const TrainResources& resources) const {
  choose_validation_ratio(options_, 0, validation_data != nullptr);  // Refuses a conflict early.
  check_ranks_agree(context.comm(), options_to_json(options_));
  Checkpoint checkpoint(context, resources, std::string(kGbtName),
                        fixed_options(options_to_json(options_), false),
                        options_to_json(GradientBoostedTreesOptions()));
  const ReadingPlan plan{
      options_, [&](size_t features) { return Booster::least_memory(features, 1, options_); }};
  TrainingData binned = prepare_rows(context, data, validation_data, plan, resources, checkpoint);

  const GradientBoostedTreesOptions options = resolve(options_, binned);
  context.progress().info(describe_validation(options));
  hold_out_rows(context, binned, options);
  Booster booster(context, binned, options);
  const std::string unit = binned.label.outputs() > 1 ? "rounds" : "trees";
  checkpoint.run(
      booster,
      {"Boosting", static_cast<uint64_t>(options.num_trees.value_or(0)), unit, "num_trees"},
      fixed_options(options_to_json(options), true), data_identity(binned));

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
  return Model(Forest::make(std::move(info), std::move(binned.features), booster.initial_scores(),
                            std::move(trees)));
}

}  // namespace headrace
