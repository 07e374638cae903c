#include "model/validation.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "core/text.h"
#include "model/metrics.h"

namespace headrace {
namespace {

constexpr double kDefaultRatio = 0.1;
// Below this, a tenth is too few rows to judge by and too many to spare.
constexpr uint64_t kFewestRowsToSplit = 1000;

}  // namespace

double choose_validation_ratio(const LearnerOptions& options, uint64_t rows, bool has_given_data) {
  const bool by_column = !options.validation_time.empty() || !options.validation_group.empty();
  const bool by_ratio = options.validation_ratio > 0;
  if (has_given_data && (by_column || by_ratio)) {
    fail<OptionError>("validation_data is given, so {} cannot be set too. Drop one.",
                      by_ratio                          ? "validation_ratio"
                      : options.validation_time.empty() ? "validation_group"
                                                        : "validation_time");
  }
  if (has_given_data) return 0;
  return options.validation_ratio.value_or(by_column || rows >= kFewestRowsToSplit ? kDefaultRatio
                                                                                   : 0);
}

void resolve_validation(LearnerOptions& options, const Label& label, uint64_t rows,
                        bool has_given_data) {
  options.task = label.task();
  options.validation_ratio = choose_validation_ratio(options, rows, has_given_data);
  options.metric = choose_metric(label, options.metric);
  if (!has_given_data && options.validation_ratio == 0) options.metric.clear();
}

std::string describe_validation(const LearnerOptions& options) {
  if (options.metric.empty()) return "Validation: none, so there is no early stopping";
  const double ratio = options.validation_ratio.value_or(0);
  if (ratio == 0) return fmt::format("Validation: {} on the given data", options.metric);
  return fmt::format("Validation: {} on {:.3g}% of the rows, {}", options.metric, 100 * ratio,
                     !options.validation_time.empty()                      ? "the latest"
                     : !(options.validation_group + options.group).empty() ? "in whole groups"
                                                                           : "at random");
}

void refuse_empty_training(bool has_weights) {
  fail<DataError>("No row is left to train on: each is held out or has weight 0. {}",
                  has_weights ? "Check the weights." : "Lower validation_ratio.");
}

double validation_value(const std::map<std::string, double>& values, const std::string& metric) {
  if (!std::isnan(values.at(metric))) return values.at(metric);
  fail<DataError>(
      "The {} validation rows leave {} undefined: they are too few, of one class or "
      "without weight. Hold out more rows, or set validation_ratio to 0.",
      values.at("rows"), metric);
}

void report_split(Progress& progress, const LearnerOptions& options, const Label& label,
                  uint64_t held_out, uint64_t rows, std::span<const double> class_weights) {
  const double ratio = options.validation_ratio.value_or(0);
  if (ratio > 0) {
    progress.info(
        fmt::format("Held out: {} of {} rows", format_count(held_out), format_count(rows)));
  }
  const double share = static_cast<double>(held_out) / static_cast<double>(rows);
  const std::string column = options.validation_time + options.validation_group;
  if (!column.empty() && (share > 2 * ratio || share < ratio / 2)) {
    progress.warn(fmt::format(
        "{:.3g}% of the rows are held out, not {:.3g}%, since rows that share a value of {} stay "
        "together. Split by a column with more values.",
        100 * share, 100 * ratio, quote(column)));
  }
  std::vector<std::string> absent;
  for (size_t k = 0; k < label.classes.size(); ++k) {
    if (class_weights[k] == 0) absent.push_back(label.classes[k]);
  }
  if (absent.empty()) return;
  progress.warn(
      fmt::format("The model cannot learn class {}, whose rows are all held out or have weight 0.",
                  quote_list(absent)));
}

void hold_out_at_random(uint64_t seed, double ratio, uint64_t first_row,
                        std::span<uint8_t> held_out) {
  const uint32_t limit = random_limit(ratio);
  std::array<uint32_t, 1024> draws{};
  for (size_t first = 0; first < held_out.size(); first += draws.size()) {
    const size_t rows = std::min(draws.size(), held_out.size() - first);
    random_bits(random_key(seed, Purpose::kValidation), first_row + first, {draws.data(), rows});
    for (size_t i = 0; i < rows; ++i) held_out[first + i] = draws[i] <= limit ? 1 : 0;
  }
}

ColumnSplit::ColumnSplit(const LearnerOptions& options, size_t column)
    : request_{
          .column = {column, options.validation_time.empty() ? Reading::kText : Reading::kNumber},
          .seed = random_key(options.seed, Purpose::kValidation)} {}

void ColumnSplit::choose_cut(const Source& source, double ratio, const ColumnSummary& summary) {
  const auto sample = summary.sample;
  if (sample.empty() || sample.front() == sample.back()) {
    fail<DataError>(
        "Column {} of {} has fewer than two distinct values, so it cannot split the "
        "rows for validation. Name another column.",
        quote(source.schema()[request_.column.index].name), source.description());
  }
  // Equal values stay together, so cut at the nearer end of their run that leaves both sides rows.
  const auto at =
      std::min<ptrdiff_t>(std::ssize(sample) - 1,
                          static_cast<ptrdiff_t>((1 - ratio) * static_cast<double>(sample.size())));
  const auto [low, high] = std::ranges::equal_range(sample, sample[at]);
  const bool high_is_nearer = high - (sample.begin() + at) < (sample.begin() + at) - low;
  cut_ = low == sample.begin() || (high != sample.end() && high_is_nearer) ? *high : *low;
}

void ColumnSplit::hold_out(const Batch& batch, size_t column, std::span<double> numbers,
                           std::span<Key> keys, uint8_t* held_out) const {
  read_keys(batch, column, request_.column.reading, request_.seed, numbers, keys);
  for (size_t row = 0, rows = batch.rows(); row < rows; ++row) {
    held_out[row] = keys[row] >= cut_ ? 1 : 0;
  }
}

void History::add(double value) {
  const bool best = values_.empty() || is_better(metric_, value, values_[best_steps_ - 1]);
  values_.push_back(value);
  if (best) best_steps_ = values_.size();
}

void History::report(Progress& progress, std::string_view unit,
                     std::map<std::string, std::vector<double>>& by_metric) const {
  if (values_.empty()) return;
  by_metric[metric_] = values_;
  progress.info(fmt::format("Best validation {}: {:.5g}, after {} of {} {}.", metric_,
                            values_[best_steps_ - 1], best_steps_, values_.size(), unit));
}

}  // namespace headrace
