#include "model/metrics.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "core/error.h"
#include "core/text.h"

namespace headrace {
namespace {

constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();
constexpr double kWeightUnits = 0x1p28;  // Leaves room for 2^35 rows.

// Rises with the score and never saturates, with the finest steps where most scores lie.
size_t bin_of(double score, size_t bins) {
  const double squashed = score / (4 + std::abs(score));
  return std::min(bins - 1, static_cast<size_t>((squashed + 1) * static_cast<double>(bins) / 2));
}

// By Objective.
constexpr std::array kLossNames = {"rmse",    "mae",     "huber", "quantile",
                                   "poisson", "tweedie", "ndcg"};

std::string loss_name(const Label& label) {
  return kLossNames.at(static_cast<size_t>(label.objective));
}

// Keeps the sums finite, whatever a model predicts.
double bounded_exp(double x) { return portable_exp(std::min(x, 200.0)); }

double deviance(double power, double score, double target) {
  const double log_target = portable_log(std::max(target, 1e-300));
  if (power == 1) return 2 * (target * (log_target - score - 1) + bounded_exp(score));
  const double own = target > 0 ? portable_exp((2 - power) * log_target) : 0;
  return 2 * (own / ((1 - power) * (2 - power)) -
              target * bounded_exp((1 - power) * score) / (1 - power) +
              bounded_exp((2 - power) * score) / (2 - power));
}

double regression_loss(const Label& label, double score, double target) {
  if (label.predicts_exponent()) return deviance(label.parameter, score, target);
  const double size = std::abs(score - target);
  if (label.objective != Objective::kHuber)
    return size * (score > target ? 1 - label.parameter : label.parameter);
  const double inner = std::min(size, label.parameter);
  return inner * (size - inner / 2);
}

}  // namespace

std::vector<std::string> metrics_for(const Label& label) {
  if (label.is_ranking()) return {loss_name(label)};
  if (!label.is_classification()) {
    std::vector<std::string> metrics = {loss_name(label)};
    for (const char* other : {"rmse", "mae"}) {
      if (other != metrics[0]) metrics.emplace_back(other);
    }
    return metrics;
  }
  if (label.classes.size() > 2) return {"log_loss", "accuracy"};
  return {"log_loss", "accuracy", "auc", "pr_auc"};
}

std::vector<std::string> reported_metrics(const Label& label) {
  std::vector<std::string> metrics = metrics_for(label);
  if (label.classes.size() == 2)
    metrics.insert(metrics.end(), {"normalized_entropy", "calibration"});
  return metrics;
}

std::string choose_metric(const Label& label, const std::string& wanted) {
  const auto metrics = metrics_for(label);
  if (wanted.empty()) return metrics[0];
  if (std::ranges::find(metrics, wanted) == metrics.end()) {
    fail<OptionError>(
        "metric is {}, which does not suit label {} ({}). Choose one of {}.", quote(wanted),
        quote(label.name),
        label.is_classification() ? fmt::format("{} classes", label.classes.size()) : label.task(),
        quote_list(metrics));
  }
  return wanted;
}

bool is_better(std::string_view metric, double value, double than) {
  return metric == "accuracy" || metric == "ndcg" || metric.ends_with("auc") ? value > than
                                                                             : value < than;
}

Evaluator::Evaluator(Context& context, const Label& label, std::vector<std::string> metrics,
                     int score_bits)
    : context_(context),
      label_(label),
      metrics_(std::move(metrics)),
      wants_loss_(label.is_classification() ? wants("log_loss")
                                            : label.objective > Objective::kAbsolute),
      wants_rates_(wants("calibration")),
      sums_(context.threads()),
      rankers_(context.threads(), GroupRanker(label)) {
  if (wants("auc") || wants("pr_auc")) {
    score_bins_ = {context.budget(), size_t{2} << score_bits, "compute the AUC"};
  }
}

bool Evaluator::wants(std::string_view metric) const {
  return std::ranges::find(metrics_, metric) != metrics_.end();
}

void Evaluator::add_row(Sums& sums, const ScoredRows& rows, size_t row) {
  const double weight = rows.weights != nullptr ? rows.weights[row] : 1;
  if (rows.weights != nullptr) sums.weight.add(weight);
  if (!label_.is_classification()) {
    const double score = rows.scores[0][row];
    const double error =
        (label_.predicts_exponent() ? bounded_exp(score) : score) - rows.targets[row];
    if (wants_loss_) sums.loss.add(weight * regression_loss(label_, score, rows.targets[row]));
    sums.first.add(weight * error * error);
    sums.second.add(weight * std::abs(error));
    return;
  }
  const auto target = static_cast<size_t>(rows.targets[row]);
  if (wants_loss_) sums.first.add(weight * log_loss(rows.scores, row, target));
  sums.second.add(likeliest_class(rows.scores, row) == target ? weight : 0);
  if (wants_rates_) {
    std::array<double, 2> probabilities{};
    predict_row(label_, rows.scores, row, probabilities.data());
    sums.observed.add(weight * static_cast<double>(target));
    sums.predicted.add(weight * probabilities[1]);
  }
  if (score_bins_.size() > 0) {
    int64_t& cell = score_bins_[2 * bin_of(rows.scores[0][row], score_bins_.size() / 2) + target];
    std::atomic_ref(cell).fetch_add(static_cast<int64_t>(std::ceil(weight * kWeightUnits)),
                                    std::memory_order_relaxed);
  }
}

void Evaluator::add(int worker, const ScoredRows& rows, const uint8_t* chosen) {
  Sums& sums = sums_[worker];
  double count = 0;
  std::array<uint8_t, 256> picks{};
  for (size_t first = 0; first < rows.rows; first += picks.size()) {
    // Listing the rows first avoids a branch that cannot be predicted.
    size_t picked = 0;
    for (size_t i = 0; i < std::min(picks.size(), rows.rows - first); ++i) {
      picks[picked] = static_cast<uint8_t>(i);
      picked += chosen == nullptr || chosen[first + i] != 0 ? 1 : 0;
    }
    for (size_t i = 0; i < picked; ++i) add_row(sums, rows, first + picks[i]);
    count += static_cast<double>(picked);
  }
  sums.rows.add(count);
  if (rows.weights == nullptr) sums.weight.add(count);
}

void Evaluator::add_group(int worker, const ScoredRows& group) {
  Sums& sums = sums_[worker];
  sums.rows.add(static_cast<double>(group.rows));
  const std::optional<double> ndcg = rankers_[worker].ndcg(group);
  if (!ndcg) return;
  const double weight =
      group.weights != nullptr ? *std::max_element(group.weights, group.weights + group.rows) : 1;
  sums.weight.add(weight);
  sums.first.add(weight * *ndcg);
}

void Evaluator::add_areas(std::map<std::string, double>& values) {
  context_.comm().allreduce(score_bins_.span(), Reduction::kSum);
  double positives = 0;
  double negatives = 0;
  double ordered_pairs = 0;
  double precisions = 0;
  for (size_t bin = score_bins_.size() / 2; bin-- > 0;) {
    if (score_bins_[2 * bin] == 0 && score_bins_[2 * bin + 1] == 0) continue;
    const auto negative = static_cast<double>(std::exchange(score_bins_[2 * bin], 0));
    const auto positive = static_cast<double>(std::exchange(score_bins_[2 * bin + 1], 0));
    ordered_pairs += negative * (positives + positive / 2);
    positives += positive;
    negatives += negative;
    precisions += positive * positives / (positives + negatives);
  }
  values["auc"] = positives * negatives > 0 ? ordered_pairs / (positives * negatives) : kUndefined;
  values["pr_auc"] = positives > 0 ? precisions / positives : kUndefined;
}

std::map<std::string, double> Evaluator::finish() {
  const auto total = [&](ExactSum Sums::* member) {
    ExactSum sum;
    for (Sums& sums : sums_) sum.add(std::exchange(sums.*member, {}));
    context_.comm().allreduce(sum.digits(), Reduction::kSum);
    return sum.value();
  };
  const double weight = total(&Sums::weight);
  const double first = total(&Sums::first) / (weight > 0 ? weight : kUndefined);
  const double second = total(&Sums::second) / (weight > 0 ? weight : kUndefined);
  std::map<std::string, double> values = {
      {"log_loss", first}, {"accuracy", second}, {"rmse", std::sqrt(first)}, {"mae", second}};
  if (label_.objective > Objective::kAbsolute) {
    values[loss_name(label_)] =
        label_.is_ranking() ? first : total(&Sums::loss) / (weight > 0 ? weight : kUndefined);
  }
  if (score_bins_.size() > 0) add_areas(values);
  if (wants_rates_) {
    const double rate = total(&Sums::observed) / weight;
    const double predicted = total(&Sums::predicted) / weight;
    const auto part = [](double share) { return -share * portable_log(share); };
    values["calibration"] = rate > 0 ? predicted / rate : kUndefined;
    values["normalized_entropy"] =
        rate > 0 && rate < 1 ? first / (part(rate) + part(1 - rate)) : kUndefined;
  }
  std::erase_if(values, [&](const auto& value) { return !wants(value.first); });
  values["rows"] = total(&Sums::rows);
  return values;
}

}  // namespace headrace
