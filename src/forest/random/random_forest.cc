#include "headrace/random_forest.h"

#include <cmath>

#include "core/options.h"
#include "core/text.h"
#include "forest/preparation.h"
#include "forest/random/averaged_trees.h"
#include "forest/random/forester.h"
#include "model/roles.h"
#include "model/validation.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

// Out-of-bag rows serve for validation, so by default none are held out.
RandomForestOptions with_own_ratio(RandomForestOptions options) {
  if (options.validation_time.empty() && options.validation_group.empty()) {
    options.validation_ratio = options.validation_ratio.value_or(0);
  }
  return options;
}

// Fills in the defaults that depend on the data, and says what the forest will be judged on.
RandomForestOptions resolve(Progress& progress, const RandomForestOptions& given,
                            const TrainingData& data) {
  RandomForestOptions options = with_own_ratio(given);
  resolve_validation(options, data.label, data.all_rows, data.tables.size() > 1);
  if (!options.metric.empty()) {
    progress.info(describe_validation(options));
  } else if (Bagger::leaves_rows_out(options)) {
    options.metric = choose_metric(data.label, given.metric);
    progress.info(fmt::format("Validation: {} out of bag", options.metric));
  } else if (!given.metric.empty()) {
    fail<OptionError>(
        "metric is set, but every tree learns from every row, so there is none to measure it on. "
        "Lower subsample, or hold rows out.");
  } else {
    progress.info("Validation: none, since every tree learns from every row");
  }
  return options;
}

void report(Progress& progress, const ModelInfo& info, const AveragedTrees::Metrics& out_of_bag,
            bool validates) {
  for (const auto& [metric, values] : info.history) {
    if (!validates) break;
    if (std::isnan(values.back())) {
      progress.warn(fmt::format(
          "The validation rows leave {} undefined: they are too few, of one class or without "
          "weight. Hold out more rows.",
          metric));
    } else {
      progress.info(fmt::format("Validation {}: {:.5g}.", metric, values.back()));
    }
  }
  if (out_of_bag.empty()) return;
  std::string line;
  for (const std::string& metric : metrics_for(info.label)) {
    line += fmt::format("{}{} {:.5g}", line.empty() ? "" : ", ", metric, out_of_bag.at(metric));
  }
  progress.info(fmt::format("Out of bag: {}.", line));
}

}  // namespace

RandomForest::RandomForest(RandomForestOptions options) : options_(std::move(options)) {
  check_options(options_);
  if (options_.task == "ranking" || !options_.group.empty()) {
    fail<OptionError>("A random forest cannot rank. Choose learner 'gbt' (GradientBoostedTrees).");
  }
  check_learner_options(options_);
}

Model RandomForest::fit(Context& context, const Dataset& data, const Dataset* validation_data,
                        const TrainResources& resources) const {
  choose_validation_ratio(options_, 0, validation_data != nullptr);  // Refuses a conflict early.
  check_ranks_agree(context.comm(), options_to_json(options_));
  Checkpoint checkpoint(context, resources, std::string(kRandomForestName),
                        fixed_options(options_to_json(options_), false),
                        options_to_json(RandomForestOptions()), Savers::kFirstRankAdding);
  const ReadingPlan plan{
      options_, [&](size_t features) { return Forester::least_memory(features, 1, options_); }};
  TrainingData binned = prepare_rows(context, data, validation_data, plan, resources, checkpoint);

  const RandomForestOptions options = resolve(context.progress(), options_, binned);
  hold_out_rows(context, binned, options);
  Forester forester(context, binned, options);
  checkpoint.run(forester,
                 {"Growing", static_cast<uint64_t>(options.num_trees), "trees", "num_trees"},
                 fixed_options(options_to_json(options), true), data_identity(binned));

  ModelInfo info{.learner = std::string(kRandomForestName),
                 .options = std::make_shared<Json>(options_to_json(options)),
                 .rows = binned.all_rows,
                 .label = binned.label};
  if (!options.metric.empty()) info.history[options.metric] = forester.history();
  AveragedTrees::Metrics out_of_bag = forester.out_of_bag_metrics();
  report(context.progress(), info, out_of_bag, forester.validates());
  const auto forest = AveragedTrees::make(context, std::move(info), std::move(binned.features),
                                          forester.take_trees(), std::move(out_of_bag));
  if (forest->used_features().empty()) {
    context.progress().warn(fmt::format(
        "No tree has a split, so every row gets the same prediction. Check the features, or lower "
        "min_examples, which is {}.",
        options.min_examples));
  }
  return Model(forest);
}

}  // namespace headrace
