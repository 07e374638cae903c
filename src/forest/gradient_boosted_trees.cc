#include "headrace/gradient_boosted_trees.h"

#include <algorithm>

#include "core/options.h"
#include "core/text.h"
#include "forest/booster.h"
#include "forest/groups.h"
#include "forest/init_forest.h"
#include "forest/judging.h"
#include "forest/preparation.h"
#include "forest/scoring.h"
#include "forest/shared_rows.h"
#include "forest/target_statistics.h"
#include "forest/trainers.h"
#include "model/learner.h"
#include "model/roles.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

using Options = GradientBoostedTreesOptions;

constexpr int kTreesWithEarlyStopping = 1000;
constexpr int kTreesWithout = 200;
constexpr uint64_t kFewestUsualRows = 1000;

// With the label's parameter. The absolute error is the loss of the median, and Poisson's is
// Tweedie's with a power of 1.
std::pair<Objective, double> objective_of(const Options& options) {
  if (!options.group.empty()) return {Objective::kRanking, options.ndcg_truncation};
  if (options.loss == "absolute") return {Objective::kAbsolute, 0.5};
  if (options.loss == "huber") return {Objective::kHuber, options.huber_delta};
  if (options.loss == "quantile") return {Objective::kQuantile, options.quantile};
  if (options.loss == "poisson") return {Objective::kPoisson, 1};
  if (options.loss == "tweedie") return {Objective::kTweedie, options.tweedie_power};
  return {Objective::kUsual, 0};
}

// Each of `loss` and `group` belongs to one task.
void settle_task(Options& options) {
  for (const auto& [name, value, task] :
       {std::tuple{"group", options.group, "ranking"}, {"loss", options.loss, "regression"}}) {
    if (value.empty()) continue;
    if (!options.task.empty() && options.task != task) {
      fail<OptionError>("{} is {}, which is for {}, but the task is {}. Drop one.", name,
                        quote(value), task, options.task);
    }
    options.task = task;
  }
}

void refuse_idle_parameters(const Options& options) {
  if (!options.init_model.empty()) return;  // Then they must be that model's.
  const Options usual;
  if (options.ndcg_truncation != usual.ndcg_truncation && options.group.empty())
    fail<OptionError>("ndcg_truncation is set, but only ranking uses it. Set group, or drop it.");
  for (const auto& [name, loss, is_set] :
       {std::tuple{"quantile", "quantile", options.quantile != usual.quantile},
        {"huber_delta", "huber", options.huber_delta != usual.huber_delta},
        {"tweedie_power", "tweedie", options.tweedie_power != usual.tweedie_power}}) {
    if (is_set && options.loss != loss)
      fail<OptionError>("{} is set, but only loss '{}' uses it. Set that loss, or drop it.", name,
                        loss);
  }
}

// Fills in the defaults that depend on the data.
void resolve(Options& options, const TrainingData& data) {
  resolve_validation(options, data.label, data.all_rows, data.tables.size() > 1);
  if (options.task == "regression" && options.loss.empty()) options.loss = "squared";
  // A tiny table has no early stopping, and gains more from trees that differ than from large
  // leaves.
  const bool is_tiny = data.all_rows < kFewestUsualRows;
  const double usual_share = options.sampling == "minimal_variance" ? 0.2 : 0.8;
  options.subsample = options.subsample.value_or(is_tiny ? 0.5 : usual_share);
  options.colsample_bynode = options.colsample_bynode.value_or(is_tiny ? 0.4 : 1);
  options.min_examples = options.min_examples.value_or(is_tiny ? 2 : 10);
  const bool stops_early = !options.metric.empty() && options.early_stopping_rounds > 0;
  options.num_trees =
      options.num_trees.value_or(stops_early ? kTreesWithEarlyStopping : kTreesWithout);
  if (!options.monotone.empty() && data.label.outputs() > 1) {
    fail<OptionError>(
        "monotone is set, but {} has more than two classes, which have no order. Drop it.",
        quote(data.label.name));
  }
}

// `init_model` may move, and its contents are checked.
Json to_compare(const Options& options, bool is_resolved) {
  Json json = fixed_options(options_to_json(options), is_resolved);
  json["init_model"] = !options.init_model.empty();
  if (!is_resolved && options.loss.empty()) json.erase("loss");
  return json;
}

ReadingPlan plan_reading(const Options& options, const std::optional<InitForest>& init) {
  return {.options = options,
          .needed_later =
              [options](size_t features) {
                return Booster::least_memory(features, {.objective = objective_of(options).first},
                                             options);
              },
          .objective = objective_of(options).first,
          .label = init ? std::optional(init->forest().info().label) : std::nullopt,
          .keeps_sparse = true,
          .most_values = static_cast<size_t>(options.target_statistics)};
}

void warn_without_splits(Progress& progress, std::span<const Tree> trees, const Options& options) {
  if (!std::ranges::all_of(trees, [](const Tree& tree) { return tree.is_leaf(0); })) return;
  progress.warn(fmt::format(
      "No tree has a split, so every row gets the same prediction. Check the features, raise "
      "subsample, or lower min_examples, which is {}.",
      options.min_examples.value_or(1)));
}

void settle(Context& context, Options& options, TrainingData& data) {
  data.label.parameter = objective_of(options).second;
  const bool splits_groups = !options.group.empty() && !options.validation_ratio &&
                             data.tables.size() == 1 && !data.tables[0].held_out;
  if (splits_groups && has_few_groups(context, data)) options.validation_ratio = 0;
  resolve(options, data);
}

// Rows must have been held out.
void arrange(Context& context, const Options& options, TrainingData& data) {
  sort_by_group(context, data);
  add_statistics(context, data, options.seed,
                 Booster::least_memory(data.tables[0].bins.layout.features, data.label, options));
}

StepNames step_names(const Options& options, const Label& label) {
  return {"Boosting", static_cast<uint64_t>(options.num_trees.value_or(0)),
          label.outputs() > 1 ? "rounds" : "trees", "num_trees"};
}

ModelInfo info_of(const Options& options, const TrainingData& data) {
  return {.learner = std::string(kGbtName),
          .options = std::make_shared<Json>(options_to_json(options)),
          .rows = data.all_rows,
          .label = data.label};
}

Options checked(const Json& options) {
  return GradientBoostedTrees(options_from_json<Options>(options)).options();
}

ReadingPlan plan_of(const Json& options) { return plan_reading(checked(options), std::nullopt); }

size_t bytes_of(std::span<const Tree> trees) {
  size_t bytes = 0;
  for (const Tree& tree : trees) bytes += Tree::memory_bytes(tree.nodes().size());
  return bytes;
}

class BoostingTrainer final : public Trainer {
 public:
  BoostingTrainer(const TrainerInputs& inputs, Options options)
      : context_(inputs.context), rows_(inputs, plan_of) {
    TrainingData data = rows_.open();
    facts_ = rows_.facts(data);
    settle(context_, options, data);
    if (!options.metric.empty()) facts_.validation = describe_validation(options);
  }

  const TrainerFacts& facts() const override { return facts_; }
  uint64_t deal_folds(int folds) override { return rows_.deal_folds(folds); }

  Fitted fit(const Json& given, const Watch& watch) override {
    Options options = checked(given);
    TrainingData data = rows_.open();
    settle(context_, options, data);
    hold_out_rows(context_, data, options);
    arrange(context_, options, data);
    Booster booster(context_, data, options, 0);
    const History& history = booster.history();
    const auto score = [&] {
      return options.early_stopping_rounds > 0 ? history.values()[history.best_steps() - 1]
                                               : history.values().back();
    };
    // Small steps need more rounds to get as far, so trials are compared by the way they have come.
    const bool is_whole = run_watched(context_, booster, step_names(options, data.label), [&] {
      const double way = static_cast<double>(booster.steps_done()) * options.learning_rate;
      return !watch || watch(way / kWayToFirstCheck, score());
    });
    ModelInfo info = info_of(options, data);
    Fitted fitted{.options = *info.options, .steps = booster.steps_done()};
    if (!options.metric.empty()) {
      fitted.score = score();
      info.history[options.metric] = history.values();
    }
    if (!is_whole) return fitted;
    std::vector<Tree> trees = booster.take_trees();
    fitted.steps = trees.size() / data.label.outputs();
    fitted.model_bytes = bytes_of(trees) + data.reservation.bytes();
    const auto initial = booster.initial_scores();
    fitted.model.emplace(Forest::make(std::move(info), std::move(data.features),
                                      {initial.begin(), initial.end()}, std::move(trees)));
    return fitted;
  }

  ScoredFold score_fold(const Json& given, int fold) override {
    Options options = checked(given);
    TrainingData data = rows_.open_without(fold);
    settle(context_, options, data);
    hold_out_rows(context_, data, options);
    ScoredFold scored{.options = options_to_json(options)};
    if (!rows_.holds_out_beside(data, fold)) {
      options.metric.clear();
      options.num_trees = checked(given).num_trees.value_or(kTreesWithout);
    }
    rows_.add_fold(data, fold);
    arrange(context_, options, data);
    const LabelledRows table = rows_.take_fold(data);
    options.validation_ratio = 0;  // Or the fold would be reported as a part of that share.
    options.validation_group.clear();
    std::vector<Tree> trees;
    std::vector<float> initial;
    {
      Booster booster(context_, data, options, 0);
      run_watched(context_, booster, step_names(options, data.label), {});
      trees = booster.take_trees();
      initial.assign(booster.initial_scores().begin(), booster.initial_scores().end());
    }
    context_.share_memory(0, data.tables[0].stores());
    const Reservation held = context_.budget().reserve(bytes_of(trees), "hold the trees");
    scored.steps = trees.size() / initial.size();
    scored.metrics = measure(data.label, table, initial, trees);
    return scored;
  }

 private:
  // In rounds times the learning rate.
  static constexpr double kWayToFirstCheck = 3;

  Metrics measure(const Label& label, const LabelledRows& table, std::span<const float> initial,
                  std::span<const Tree> trees) {
    const size_t outputs = label.outputs();
    const size_t scored_bytes = LabelledRows::scored_row_bytes(outputs);
    const size_t each = (label.is_ranking() ? kGroupPassBytes : 0) +
                        (table.bins.sparse ? table.bins.sparse->bytes_per_worker() : 0);
    Budget& budget = context_.budget();
    Evaluator evaluator(context_, label, reported_metrics(label), kJudgingScoreBits);
    Tiler tiler(context_, budget.available() / 4,
                std::max(scoring_row_bytes(table.bins.layout.row_bytes()), scored_bytes));
    tiler.limit_workers(context_.workers_within(budget.available() / 2, each));
    const Reservation passes = budget.reserve(tiler.workers() * each, "score a fold");
    const auto scores = context_.make_store(outputs * table.rows() * sizeof(float));
    scores->keep_in_memory(budget.available() / 2);
    fill_scores(tiler, initial, table.rows(), *scores);
    add_trees(tiler, trees, outputs, table.bins, *scores);
    show_scores(tiler, table, *scores, outputs, evaluator);
    return evaluator.finish();
  }

  Context& context_;
  SharedRows rows_;
  TrainerFacts facts_;
};

}  // namespace

std::unique_ptr<Trainer> open_boosting(const TrainerInputs& inputs) {
  return std::make_unique<BoostingTrainer>(inputs, checked(inputs.options));
}

GradientBoostedTrees::GradientBoostedTrees(Options options) : options_(std::move(options)) {
  check_options(options_);
  settle_task(options_);
  refuse_idle_parameters(options_);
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
  Options options = options_;
  std::optional<InitForest> init;
  if (!options.init_model.empty()) init.emplace(context, options).pass_on(options, data.source());
  Checkpoint checkpoint(context, resources, std::string(kGbtName), to_compare(options, false),
                        to_compare({}, true));

  TrainingData binned = prepare_rows(context, data, validation_data, plan_reading(options, init),
                                     resources, checkpoint);
  settle(context, options, binned);
  context.progress().info(describe_validation(options));
  hold_out_rows(context, binned, options);
  if (init) {
    init->score(context, binned,
                std::array{&data.source(),
                           validation_data != nullptr ? &validation_data->source() : nullptr});
  }
  arrange(context, options, binned);

  Booster booster(context, binned, options, init ? init->rounds() : 0);
  const StepNames names = step_names(options, binned.label);
  checkpoint.run(booster, names, to_compare(options, true), data_identity(binned));

  ModelInfo info = info_of(options, binned);
  booster.history().report(context.progress(), names.unit, info.history);
  std::vector<Tree> trees = booster.take_trees();
  if (init) init->join(binned.features, trees);
  warn_without_splits(context.progress(), trees, options);
  const auto initial = init ? init->forest().initial_scores() : booster.initial_scores();
  return Model(Forest::make(std::move(info), std::move(binned.features),
                            {initial.begin(), initial.end()}, std::move(trees)));
}

}  // namespace headrace
