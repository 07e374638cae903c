// Which rows are held out, and when a run has stopped improving.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "data/source.h"
#include "features/survey.h"
#include "headrace/learner.h"
#include "model/label.h"

namespace headrace {

/// The share of `rows` to hold out. Throws OptionError if validation data is given as well.
double choose_validation_ratio(const LearnerOptions& options, uint64_t rows, bool has_given_data);

/// Fills in `task`, `validation_ratio` and `metric`, which stays empty without validation.
void resolve_validation(LearnerOptions& options, const Label& label, uint64_t rows,
                        bool has_given_data);
/// A line for the user, from options that have been through that.
std::string describe_validation(const LearnerOptions& options);

[[noreturn]] void refuse_empty_training(bool has_weights);
/// Takes `metric` from what an Evaluator gave. Throws a DataError if it is undefined.
double validation_value(const std::map<std::string, double>& values, const std::string& metric);

/// Says how many of `rows` are held out. Warns if that is far from `validation_ratio`, or if one of
/// the `class_weights` in the rest is 0.
void report_split(Progress& progress, const LearnerOptions& options, const Label& label,
                  uint64_t held_out, uint64_t rows, std::span<const double> class_weights);

/// Sets `held_out[i]` to 1 or 0, for rows from `first_row` on.
void hold_out_at_random(uint64_t seed, double ratio, uint64_t first_row,
                        std::span<uint8_t> held_out);

/// Holds out the rows with the highest keys: the latest times, or whole groups by their hash.
/// Rows without a value train.
class ColumnSplit {
 public:
  ColumnSplit(const LearnerOptions& options, size_t column);

  const SurveyRequest& request() const { return request_; }
  /// Throws DataError if the column has one value only.
  void choose_cut(const Source& source, double ratio, const ColumnSummary& summary);
  /// `numbers` and `keys` are room to work in, as long as the batch.
  void hold_out(const Batch& batch, size_t column, std::span<double> numbers, std::span<Key> keys,
                uint8_t* held_out) const;

 private:
  SurveyRequest request_;
  Key cut_ = 0;
};

/// The validation metric after each step.
class History {
 public:
  History() = default;
  explicit History(std::string metric) : metric_(std::move(metric)) {}

  void add(double value);
  /// Tells the user of the best value, and enters all in `by_metric`, if there are any.
  void report(Progress& progress, std::string_view unit,
              std::map<std::string, std::vector<double>>& by_metric) const;

  /// Empty without validation.
  const std::string& metric() const { return metric_; }
  const std::vector<double>& values() const { return values_; }
  /// How many steps had been taken when the metric first reached its best.
  size_t best_steps() const { return best_steps_; }
  /// Never, if `patience` is 0.
  bool has_stalled(size_t patience) const {
    return patience > 0 && values_.size() - best_steps_ >= patience;
  }

 private:
  std::string metric_;
  std::vector<double> values_;
  size_t best_steps_ = 0;
};

}  // namespace headrace
