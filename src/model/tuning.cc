#include "model/tuning.h"

#include <set>

#include "core/options.h"
#include "core/text.h"
#include "model/learner.h"
#include "model/search.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

constexpr uint32_t kFoldsVersion = 1;

// Runs `work` in the job. Every training says the same of the rows, so no line is shown twice.
void run_trainings(TrainResources resources, const std::string& purpose,
                   const std::function<void(Context&, const TrainResources&)>& work) {
  check_options(resources);
  Progress shown(false, resources.on_message);
  std::set<uint64_t> seen;
  resources.on_message = [&](std::string_view line) {
    if (seen.insert(hash_bytes(line)).second) shown.info(line);
  };
  // A step is a whole training, beside which a save costs little.
  resources.checkpoint_interval = resources.checkpoint_interval.value_or(0);
  run_in_job(resources, resources.workers, purpose,
             [&](Context& context) { work(context, resources); });
}

Json defaults_of(const TunableLearner& learner) {
  Json defaults = Json::object();
  for (const Json& field : learner.fields) {
    defaults[field["name"].get<std::string>()] = field["default"];
  }
  return defaults;
}

// What may not change when a run is resumed.
Json options_to_compare(const TunableLearner& learner, const Json& own) {
  Json options = defaults_of(learner);
  options.update(learner.options);
  options.update(own);
  return options;
}

void check_folds_suit(const TunableLearner& learner, bool has_validation_data, bool has_workflow) {
  if (!learner.has_folds) {
    fail<OptionError>(
        "Learner {} cannot be judged by folds, which are for the forests. Hold rows out with "
        "validation_ratio or validation_data.",
        quote(learner.name));
  }
  if (has_validation_data) {
    fail<OptionError>("validation_data is given, so folds cannot be set too. Drop one.");
  }
  if (!learner.options.value("validation_time", "").empty()) {
    fail<OptionError>(
        "validation_time is set, but a fold would be scored by a model that has learned from later "
        "rows. Drop it, or tune without folds.");
  }
  if (has_workflow) {
    fail<OptionError>(
        "A workflow would learn from the rows that the folds score. Hold rows out with "
        "validation_ratio or validation_data in place of folds, or transform the data first.");
  }
}

// A step is a fold.
class CrossValidation final : public Resumable {
 public:
  CrossValidation(Context& context, Trainer& trainer, const Json& options, int folds)
      : context_(context), trainer_(trainer), options_(options), folds_(folds) {}

  uint64_t steps_done() const override { return scores_.size(); }
  bool finished() const override { return scores_.size() >= folds_; }

  void step() override {
    const Progress::Aside aside(context_.progress());
    scores_.push_back(trainer_.score_fold(options_, static_cast<int>(scores_.size())).metrics);
    const std::string& metric = trainer_.facts().metric;
    context_.progress().info(
        fmt::format("Fold {}: {} {:.5g}", scores_.size() - 1, metric, scores_.back().at(metric)));
  }

  void save(SnapshotWriter& writer) const override {
    ByteWriter out;
    out.put(kFoldsVersion);
    for (const Metrics& metrics : scores_) {
      out.put<uint64_t>(metrics.size());
      for (const auto& [name, value] : metrics) {
        out.put(name);
        out.put(value);
      }
    }
    writer.append("folds", out.bytes());
  }

  void restore(const Snapshot& snapshot) override {
    ByteReader in = snapshot.reader("folds");
    in.expect(in.get<uint32_t>() <= kFoldsVersion, "it is from a later Headrace");
    while (!in.at_end()) {
      Metrics& metrics = scores_.emplace_back();
      for (size_t left = in.get_count(16); left > 0; --left) {
        const auto name = in.get<std::string>();
        metrics[name] = in.get<double>();
      }
    }
  }

  Json result() const {
    Json folds = Json::array();
    Metrics mean;
    for (Metrics metrics : scores_) {
      Json fold = {{"rows", static_cast<uint64_t>(metrics["rows"])}};
      metrics.erase("rows");
      for (const auto& [name, value] : metrics) {
        fold[name] = value;
        mean[name] += value;
      }
      folds.push_back(std::move(fold));
    }
    for (auto& [name, value] : mean) value /= static_cast<double>(scores_.size());
    return {{"mean", mean}, {"folds", std::move(folds)}};
  }

 private:
  Context& context_;
  Trainer& trainer_;
  const Json& options_;
  size_t folds_;
  std::vector<Metrics> scores_;
};

}  // namespace

Tuner::Tuner(TunableLearner learner, TuneOptions options)
    : learner_(std::move(learner)), options_(std::move(options)), space_(learner_, options_.space) {
  check_options(options_);
}

Tuned Tuner::run(const Workflow* workflow, const Dataset& data, const Dataset* validation_data,
                 const TrainResources& resources) const {
  if (options_.folds) check_folds_suit(learner_, validation_data != nullptr, workflow != nullptr);
  Json table;
  Model model = train_behind(workflow, data, validation_data, resources,
                             [&](const Dataset& rows, const Dataset* held_out) {
                               Tuned tuned = run_on(rows, held_out, resources, workflow != nullptr);
                               table = std::move(tuned.table);
                               return tuned.model;
                             });
  return {std::move(model), std::move(table)};
}

Tuned Tuner::run_on(const Dataset& data, const Dataset* validation_data,
                    const TrainResources& resources, bool has_workflow) const {
  Json fixed = options_to_compare(learner_, options_to_json(options_));
  fixed.erase("trials");
  fixed["space"] = space_.names();
  const Json space = space_.describe();
  for (const auto& [name, values] : space.items()) fixed["the space of " + name] = values;

  std::optional<Tuned> tuned;
  run_trainings(resources, "for tuning", [&](Context& context, const TrainResources& own) {
    check_ranks_agree(context.comm(), fixed);
    check_ranks_agree(context.comm(), {{"trials", options_.trials}});
    Checkpoint checkpoint(context, own, learner_.name + " search", fixed, defaults_of(learner_),
                          Savers::kFirstRankAdding);
    const auto trainer = learner_.open(
        {context, learner_.options, data, validation_data, own, checkpoint,
         options_.trials > 1 ? space_.corners(learner_.options) : std::vector<Json>()});
    const TrainerFacts& facts = trainer->facts();
    TuneOptions options = options_;
    if (!options.folds && facts.validation.empty()) {
      check_folds_suit(learner_, false, has_workflow);
      options.folds = kDefaultFolds;
    }
    Json identity = facts.identity;
    if (options.folds)
      identity["the deal into folds"] = to_hex(trainer->deal_folds(*options.folds));
    context.progress().info(
        options.folds ? fmt::format("Validation: {} over {} folds", facts.metric, *options.folds)
                      : facts.validation);
    Search search(context, learner_, options, space_, *trainer);
    checkpoint.run(search, {"Tuning", static_cast<uint64_t>(options.trials), "trials", "trials"},
                   fixed, identity);
    tuned.emplace(search.take_result());
  });
  return std::move(*tuned);
}

Json cross_validate(const TunableLearner& learner, int folds, const Dataset& data,
                    const TrainResources& resources) {
  check_folds_suit(learner, false, false);
  const Json fixed = options_to_compare(learner, {{"folds", folds}});
  Json result;
  run_trainings(resources, "for cross-validation", [&](Context& context, const auto& own) {
    check_ranks_agree(context.comm(), fixed);
    Checkpoint checkpoint(context, own, learner.name + " cross-validation", fixed,
                          defaults_of(learner));
    const auto trainer = learner.open({context, learner.options, data, nullptr, own, checkpoint});
    Json identity = trainer->facts().identity;
    identity["the deal into folds"] = to_hex(trainer->deal_folds(folds));
    CrossValidation job(context, *trainer, learner.options, folds);
    checkpoint.run(job, {"Cross-validating", static_cast<uint64_t>(folds), "folds", "folds"}, fixed,
                   identity);
    result = job.result();
  });
  return result;
}

}  // namespace headrace
