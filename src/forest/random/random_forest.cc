#include "headrace/random_forest.h"

#include <cmath>

#include "core/options.h"
#include "core/text.h"
#include "forest/judging.h"
#include "forest/preparation.h"
#include "forest/random/averaged_trees.h"
#include "forest/random/forester.h"
#include "forest/shared_rows.h"
#include "forest/trainers.h"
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

// Fills in the defaults that depend on the data. Returns what the forest will be judged on.
std::string resolve(RandomForestOptions& options, const TrainingData& data) {
  const std::string metric = options.metric;
  options = with_own_ratio(options);
  resolve_validation(options, data.label, data.all_rows, data.tables.size() > 1);
  if (!options.metric.empty()) return describe_validation(options);
  if (Bagger::leaves_rows_out(options)) {
    options.metric = choose_metric(data.label, metric);
    return fmt::format("Validation: {} out of bag", options.metric);
  }
  return "Validation: none, since every tree learns from every row";
}

ReadingPlan plan_reading(const RandomForestOptions& options) {
  return {options,
          [options](size_t features) { return Forester::least_memory(features, 1, options); }};
}

StepNames step_names(const RandomForestOptions& options) {
  return {"Growing", static_cast<uint64_t>(options.num_trees), "trees", "num_trees"};
}

ModelInfo info_of(const RandomForestOptions& options, const TrainingData& data,
                  const Forester& forester) {
  ModelInfo info{.learner = std::string(kRandomForestName),
                 .options = std::make_shared<Json>(options_to_json(options)),
                 .rows = data.all_rows,
                 .label = data.label};
  if (!options.metric.empty()) info.history[options.metric] = forester.history();
  return info;
}

void report(Progress& progress, const ModelInfo& info, const Metrics& out_of_bag, bool validates) {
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

RandomForestOptions checked(const Json& options) {
  return RandomForest(options_from_json<RandomForestOptions>(options)).options();
}

ReadingPlan plan_of(const Json& options) { return plan_reading(checked(options)); }

class ForestTrainer final : public Trainer {
 public:
  ForestTrainer(const TrainerInputs& inputs, RandomForestOptions options)
      : context_(inputs.context), rows_(inputs, plan_of) {
    const TrainingData data = rows_.open();
    facts_ = rows_.facts(data);
    std::string validation = resolve(options, data);
    if (!options.metric.empty()) facts_.validation = std::move(validation);
  }

  const TrainerFacts& facts() const override { return facts_; }
  uint64_t deal_folds(int folds) override { return rows_.deal_folds(folds); }

  Fitted fit(const Json& given, const Watch& watch) override {
    RandomForestOptions options = checked(given);
    TrainingData data = rows_.open();
    resolve(options, data);
    if (watch && options.metric.empty()) {
      context_.progress().warn(
          "With without_replacement and a subsample of 1, no row is out of bag. Set folds to judge "
          "such trials.");
      return {};
    }
    hold_out_rows(context_, data, options);
    Forester forester(context_, data, options);
    const bool is_whole = run_watched(context_, forester, step_names(options), [&] {
      const auto trees = static_cast<double>(forester.steps_done());
      return !watch || watch(trees / kTreesToFirstCheck, forester.history().back());
    });
    ModelInfo info = info_of(options, data, forester);
    Fitted fitted{.options = *info.options, .steps = forester.steps_done()};
    if (!options.metric.empty()) fitted.score = forester.history().back();
    if (!is_whole) return fitted;
    Metrics out_of_bag = forester.out_of_bag_metrics();
    // The history watches only some of the rows that are out of bag.
    if (!options.metric.empty() && !forester.validates())
      fitted.score = out_of_bag.at(options.metric);
    fitted.model_bytes =
        data.reservation.bytes() + SpillFile::kMostHeld + fitted.steps * sizeof(TreeExtent);
    fitted.model.emplace(AveragedTrees::make(context_, std::move(info), std::move(data.features),
                                             forester.take_trees(), std::move(out_of_bag)));
    return fitted;
  }

  ScoredFold score_fold(const Json& given, int fold) override {
    RandomForestOptions options = checked(given);
    TrainingData data = rows_.open_without(fold);
    resolve(options, data);
    ScoredFold scored{.options = options_to_json(options)};
    // A forest does not stop early, so it has no use for a second share of rows.
    data.tables[0].held_out.reset();
    options.validation_ratio = 0;
    options.validation_group.clear();
    options.metric.clear();
    rows_.add_fold(data, fold);
    const LabelledRows table = rows_.take_fold(data);
    const TreeFile trees = [&] {
      Forester forester(context_, data, options);
      run_watched(context_, forester, step_names(options), {});
      return forester.take_trees();
    }();
    context_.share_memory(0, data.tables[0].stores());
    scored.steps = trees.size();
    scored.metrics = measure(data, table, trees);
    return scored;
  }

 private:
  static constexpr double kTreesToFirstCheck = 32;

  Metrics measure(const TrainingData& data, const LabelledRows& table, const TreeFile& trees) {
    Budget& budget = context_.budget();
    const Reservation mapped = budget.reserve(trees.largest_bytes(), "hold a tree");
    Evaluator evaluator(context_, data.label, reported_metrics(data.label), kJudgingScoreBits);
    Tiler tiler(context_, budget.available() / 4,
                UnseenVotes::tile_row_bytes(data.features.size(), data.label.outputs()));
    // With no bagger, every row gets every vote. Only those of the fold are looked at.
    UnseenVotes votes(context_, data.label, table, nullptr);
    context_.share_memory(budget.available() / 2,
                          std::array{&votes.store(), table.bins.store.get()});
    for (size_t i = 0; i < trees.size(); ++i) votes.add(tiler, trees.tree(i), i);
    votes.show(tiler, evaluator, true, 1);
    return evaluator.finish();
  }

  Context& context_;
  SharedRows rows_;
  TrainerFacts facts_;
};

}  // namespace

std::unique_ptr<Trainer> open_random_forest(const TrainerInputs& inputs) {
  return std::make_unique<ForestTrainer>(inputs, checked(inputs.options));
}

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
  TrainingData binned =
      prepare_rows(context, data, validation_data, plan_reading(options_), resources, checkpoint);

  RandomForestOptions options = options_;
  const std::string validation = resolve(options, binned);
  if (options.metric.empty() && !options_.metric.empty()) {
    fail<OptionError>(
        "metric is set, but every tree learns from every row, so there is none to measure it on. "
        "Lower subsample, or hold rows out.");
  }
  context.progress().info(validation);
  hold_out_rows(context, binned, options);
  Forester forester(context, binned, options);
  checkpoint.run(forester, step_names(options), fixed_options(options_to_json(options), true),
                 data_identity(binned));

  ModelInfo info = info_of(options, binned, forester);
  Metrics out_of_bag = forester.out_of_bag_metrics();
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
