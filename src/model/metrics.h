// Metrics in one pass and fixed memory, with the same bits for any order of the rows.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/math.h"
#include "model/loss.h"
#include "model/ranking.h"
#include "runtime/context.h"

namespace headrace {

/// The metrics that suit a label. The first is its loss.
std::vector<std::string> metrics_for(const Label& label);
/// Those, and the ones that describe a model but cannot choose between its steps.
std::vector<std::string> reported_metrics(const Label& label);
/// `wanted`, or the loss if that is empty. Throws OptionError if it does not suit the label.
std::string choose_metric(const Label& label, const std::string& wanted);
bool is_better(std::string_view metric, double value, double than);

class Evaluator {
 public:
  /// `auc` and `pr_auc` treat scores as tied if they share one of `2^score_bits` bins.
  Evaluator(Context& context, const Label& label, std::vector<std::string> metrics, int score_bits);

  static size_t memory_bytes(int score_bits) { return size_t{16} << score_bits; }

  /// Counts the rows whose byte in `chosen` is not 0, or all if it is null. Weights are at most 1.
  /// Each worker may call this concurrently.
  void add(int worker, const ScoredRows& rows, const uint8_t* chosen);

  /// For ranking, in place of `add`. A group weighs as much as its heaviest row. Takes up to
  /// `GroupRanker::kMostBytes` for each worker, which the caller reserves.
  void add_group(int worker, const ScoredRows& group);

  /// The metrics and `rows`, over all ranks. Starts afresh.
  std::map<std::string, double> finish();

 private:
  // For classes, `first` is the log loss and `second` the weight predicted rightly. For regression
  // they are the squared and the absolute error, and for ranking `first` is the NDCG. `loss` is
  // that of any other objective. The last two are the weight of the second class, as observed and
  // as predicted.
  struct alignas(64) Sums {
    ExactSum rows, weight, first, second, loss, observed, predicted;
  };

  bool wants(std::string_view metric) const;
  void add_row(Sums& sums, const ScoredRows& rows, size_t row);
  void add_areas(std::map<std::string, double>& values);

  Context& context_;
  const Label& label_;
  std::vector<std::string> metrics_;
  bool wants_loss_;
  bool wants_rates_;
  std::vector<Sums> sums_;
  std::vector<GroupRanker> rankers_;
  Buffer<int64_t> score_bins_;  // Shaped [bins, 2]: the weight of each class, in fixed point.
};

}  // namespace headrace
