#include "model/search.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/machine.h"
#include "core/random.h"
#include "core/text.h"
#include "model/metrics.h"
#include "model/stored_info.h"
#include "runtime/manifest.h"

namespace headrace {
namespace {

constexpr uint32_t kSearchVersion = 1;
constexpr std::string_view kModelPrefix = "best_";
// With its copies in a save and in the table.
constexpr size_t kTrialBytes = 4 * kKiB;

// After these, two trials in three are drawn close to one of the leaders.
constexpr size_t kExploringTrials = 10;
constexpr size_t kLeaders = 3;
// Draws that may repeat a trial before the leader is given up, and before the space is.
constexpr uint64_t kNearDraws = 16;
constexpr uint64_t kMostDraws = 100'000;
// A median of fewer says too little to stop a trial by.
constexpr size_t kFewestToCompare = 4;

// As text in which 1 and 1.0 are the same.
std::string identity_of(Json values) {
  for (Json& value : values) {
    if (value.is_number()) value = value.get<double>();
  }
  return to_text(values);
}

std::string in_words(const Json& values) {
  std::string text;
  for (const auto& [name, value] : values.items()) {
    if (!value.is_null())
      text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, printable(to_text(value)));
  }
  return text;
}

}  // namespace

Search::Search(Context& context, const TunableLearner& learner, const TuneOptions& options,
               const SearchSpace& space, Trainer& trainer)
    : context_(context),
      learner_(learner),
      options_(options),
      space_(space),
      trainer_(trainer),
      for_trials_(context.budget().reserve(options.trials * kTrialBytes, "hold the trials")) {}

bool Search::is_better(double score, double than) const {
  return headrace::is_better(trainer_.facts().metric, score, than);
}

// Of equal scores, the earlier comes first.
std::vector<size_t> Search::finished_by_rank() const {
  std::vector<size_t> order;
  for (size_t i = 0; i < trials_.size(); ++i) {
    if (!trials_[i].is_stopped) order.push_back(i);
  }
  std::ranges::stable_sort(
      order, [&](size_t a, size_t b) { return is_better(trials_[a].score, trials_[b].score); });
  return order;
}

std::optional<SpacePoint> Search::choose_next() const {
  const size_t number = trials_.size();
  const uint64_t key = combine(learner_.options.value("seed", uint64_t{0}), number);
  std::vector<size_t> leaders = finished_by_rank();
  std::erase(leaders, 0);
  std::span<const double> near;
  if (number >= kExploringTrials && number % 3 != 0 && !leaders.empty())
    near = trials_[leaders[random_below(key, 0, std::min(kLeaders, leaders.size()))]].point;
  std::set<std::string> tried;
  for (const Trial& trial : trials_) tried.insert(identity_of(trial.values));
  for (uint64_t draw = 0; draw < std::min<uint64_t>(kMostDraws, 64 * number); ++draw) {
    if (draw == kNearDraws) near = {};
    SpacePoint point = space_.draw(combine(key, draw), near);
    if (!tried.contains(identity_of(space_.values_at(point)))) return point;
  }
  return std::nullopt;
}

// The median rule. A trial that finished before this check takes part with its last score.
bool Search::passes_check(Trial& trial, double score) const {
  const size_t check = trial.checks.size();
  trial.checks.push_back(score);
  size_t others = 0;
  size_t better = 0;
  for (const Trial& other : trials_) {
    if (other.is_stopped && check >= other.checks.size()) continue;
    ++others;
    better += is_better(check < other.checks.size() ? other.checks[check] : other.score, score);
  }
  return options_.finish_trials || others < kFewestToCompare || 2 * better <= others;
}

Json Search::options_at(const SpacePoint& point) const {
  Json options = learner_.options;
  if (!point.empty()) options.update(space_.values_at(point));
  return options;
}

// There is a check whenever the effort has doubled.
Fitted Search::fit(Trial& trial) {
  Fitted fitted = trainer_.fit(options_at(trial.point), [&](double effort, double score) {
    const double due = std::ldexp(1, static_cast<int>(trial.checks.size()));
    return effort < due || passes_check(trial, score);
  });
  trial.is_stopped = !fitted.model;
  return fitted;
}

// There is a check after each fold but the last.
Fitted Search::fit_folds(Trial& trial) {
  const int folds = options_.folds.value_or(0);
  Fitted fitted;
  double sum = 0;
  uint64_t steps = 0;
  for (int done = 1; done <= folds && !trial.is_stopped; ++done) {
    const ScoredFold fold = trainer_.score_fold(options_at(trial.point), done - 1);
    sum += fold.metrics.at(trainer_.facts().metric);
    steps += fold.steps;
    fitted.options = fold.options;
    fitted.score = sum / done;
    fitted.steps = steps / done;
    trial.is_stopped = std::isnan(sum) || (done < folds && !passes_check(trial, fitted.score));
  }
  return fitted;
}

Fitted Search::judge(Trial& trial) try {
  const Progress::Aside aside(context_.progress());
  Fitted fitted = options_.folds ? fit_folds(trial) : fit(trial);
  if (!std::isnan(fitted.score)) return fitted;
  const std::string& metric = trainer_.facts().metric;
  if (trials_.empty()) {
    fail<DataError>(
        "The rows that judge trial 0 leave {} undefined: they are too few, of one class or "
        "without weight. {}, or choose another metric.",
        metric, options_.folds ? "Lower folds" : "Hold out more rows");
  }
  // An error would come again at every resume, and so cost all the trials before it.
  context_.progress().warn(fmt::format(
      "Trial {} has no score: it leaves too few rows to measure {} on.", trials_.size(), metric));
  trial.is_stopped = true;
  return {.steps = fitted.steps};
} catch (const Diverged&) {
  if (trials_.empty()) throw;
  context_.progress().warn(fmt::format("Trial {} has diverged, and has no score.", trials_.size()));
  trial.is_stopped = true;
  return {};
}

void Search::step() {
  const std::string& metric = trainer_.facts().metric;
  Trial trial{.point = next_.value_or(SpacePoint()), .values = Json::object()};
  Fitted fitted = judge(trial);
  if (trial.point.empty()) {
    for (const std::string& name : space_.names()) trial.values[name] = fitted.options[name];
  } else {
    trial.values = space_.values_at(trial.point);
  }
  trial.score = fitted.score;
  trial.steps = fitted.steps;
  const bool is_best =
      trials_.empty() || (!trial.is_stopped && is_better(trial.score, trials_[best_].score));
  if (is_best && fitted.model) {
    Reservation room = context_.budget().reserve(fitted.model_bytes, "hold the best model");
    model_ = fitted.model;
    for_model_ = std::move(room);
    saved_model_.clear();
  }
  fitted.model.reset();
  trim_heap();
  if (is_best) best_ = trials_.size();
  const char* remark = trial.is_stopped ? ", stopped early" : is_best ? ", the best so far" : "";
  const std::string outcome = std::isnan(trial.score)
                                  ? "no score"
                                  : fmt::format("{} {:.5g}{}", metric, trial.score, remark);
  context_.progress().info(
      fmt::format("Trial {}: {} ({})", trials_.size(), outcome, in_words(trial.values)));
  trials_.push_back(std::move(trial));
  next_ = choose_next();
}

void Search::save_best(SnapshotWriter& writer) const {
  std::map<std::string, std::shared_ptr<File>> files;
  const AppendToPart append = [&](const std::string& part, std::string_view bytes) {
    const std::string name = std::string(kModelPrefix) + part;
    if (!files.contains(name)) files.emplace(name, writer.create(name));
    files[name]->write_at(files[name]->size(), std::as_bytes(std::span(bytes)));
  };
  ByteWriter info;
  write_info(info, model_->predictor().info());
  append("info", info.bytes());
  model_->predictor().save(append);
  model_->predictor().save_tables(append);
  for (const auto& [name, file] : files) {
    file->sync();
    saved_model_.push_back({name, writer.generation(), file->size(), checksum(*file, {})});
  }
}

void Search::save(SnapshotWriter& writer) const {
  ByteWriter out;
  out.put(kSearchVersion);
  for (const Trial& trial : trials_) {
    out.put(trial.point);
    out.put(to_text(trial.values));
    out.put(trial.score);
    out.put(trial.checks);
    out.put(trial.steps);
    out.put<uint8_t>(trial.is_stopped ? 1 : 0);
  }
  writer.append("trials", out.bytes());
  if (model_ && saved_model_.empty()) save_best(writer);
  for (const StoredPart& part : saved_model_) writer.list(part);
}

void Search::restore(const Snapshot& snapshot) {
  ByteReader in = snapshot.reader("trials");
  in.expect(in.get<uint32_t>() <= kSearchVersion, "it is from a later Headrace");
  while (!in.at_end()) {
    Trial trial{.point = in.get_vector<double>()};
    trial.values = Json::parse(in.get<std::string>(), {}, false);
    trial.score = in.get<double>();
    trial.checks = in.get_vector<double>();
    trial.steps = in.get<uint64_t>();
    trial.is_stopped = in.get<uint8_t>() != 0;
    in.expect(trial.values.is_object() && (trial.is_stopped || !std::isnan(trial.score)) &&
                  trial.point.size() == (trials_.empty() ? 0 : space_.names().size()) &&
                  std::ranges::all_of(trial.point, [](double at) { return at >= 0 && at < 1; }),
              "a trial is not one of this search");
    trials_.push_back(std::move(trial));
  }
  in.expect(!trials_.empty() && !trials_[0].is_stopped, "it has no first trial");
  best_ = finished_by_rank().front();
  next_ = choose_next();
  if (options_.folds) return;
  const Snapshot parts = snapshot.under(kModelPrefix);
  ByteReader info = parts.reader("info");
  model_.emplace(learner_.load(read_info(info), parts, [&](size_t bytes) {
    for_model_ = {};
    for_model_ = context_.budget().reserve(bytes, "hold the best model");
  }));
  for (const StoredPart& part : snapshot.entries()) {
    if (part.name.starts_with(kModelPrefix)) saved_model_.push_back(part);
  }
}

Tuned Search::take_result() {
  Progress& progress = context_.progress();
  const std::string& metric = trainer_.facts().metric;
  if (std::cmp_less(trials_.size(), options_.trials))
    progress.info(fmt::format("The space has nothing new after {} trials.", trials_.size()));
  progress.info(fmt::format("Best: trial {}, with {} {:.5g}. Trial 0 has {:.5g}.", best_, metric,
                            trials_[best_].score, trials_[0].score));
  const Json best_options = options_at(trials_[best_].point);
  if (!model_) model_ = trainer_.fit(best_options, {}).model;
  Json rows = Json::array();
  for (const Trial& trial : trials_) {
    Json row = {{"trial", rows.size()},
                {"score", std::isnan(trial.score) ? Json() : Json(trial.score)},
                {"stopped", trial.is_stopped},
                {"steps", trial.steps}};
    row.update(trial.values);
    rows.push_back(std::move(row));
  }
  Json table = {{"metric", metric},
                {"folds", options_.folds ? Json(*options_.folds) : Json()},
                {"best_trial", best_},
                {"best_options", Json::object()},
                {"trials", std::move(rows)}};
  // In the order of the option table, which does not depend on how the call was spelled.
  for (const Json& field : learner_.fields) {
    const std::string name = field["name"];
    if (best_options.contains(name)) table["best_options"][name] = best_options[name];
  }
  return {std::move(*model_), std::move(table)};
}

}  // namespace headrace
