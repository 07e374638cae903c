// NDCG and LambdaMART's gradients, for the rows of one group.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/loss.h"

namespace headrace {

constexpr size_t kMostGroupRows = 32768;
constexpr double kLargestRelevance = 100;

/// `row` counts from 0 in the whole table.
[[noreturn]] void refuse_large_group(const Label& label, uint64_t row);

/// A row's gain is 2^label - 1, and place p, from 1, counts 1 / log2(1 + p). For one thread at a
/// time.
class GroupRanker {
 public:
  explicit GroupRanker(const Label& label);

  static constexpr size_t kMostBytes = kMostGroupRows * 96;

  /// Rows with equal scores share their places, so their order does not matter. Nothing if no row
  /// has any gain.
  std::optional<double> ndcg(const ScoredRows& group);

  /// Each pair of rows with different labels pulls apart by what a swap would do to the NDCG.
  void gradients(const ScoredRows& group, float* gradients, float* hessians);

 private:
  struct Ranked {
    float score;
    uint32_t row;
    double gain;
    double odds = 0;
    double gradient = 0;
    double hessian = 0;
  };

  /// Fills `ranked_`, and returns the best sum that any order has over `places`.
  double rank(const ScoredRows& group, size_t places);
  double pull_pairs(size_t places, double best);

  size_t truncation_;
  std::vector<Ranked> ranked_;
  std::vector<double> gains_;
  std::vector<double> discounts_;
};

}  // namespace headrace
