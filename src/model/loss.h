// The losses: squared error, logistic for two classes, and softmax for more. The label chooses.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "model/label.h"

namespace headrace {

/// Consecutive rows, with one array of scores for each of `Label::outputs()`.
struct ScoredRows {
  size_t rows = 0;
  std::span<const float* const> scores;
  const float* targets = nullptr;
  const float* weights = nullptr;  ///< Null if every row weighs 1.
};

/// The loss's first and second derivatives, times the weight. Both are shaped [outputs, rows].
/// The same bits on every instruction set.
void compute_gradients(const Label& label, const ScoredRows& rows, float* gradients,
                       float* hessians);

/// The constant scores with the least loss. `totals` holds each class's weight or, for regression,
/// the whole weight and the weighted sum of the targets.
std::vector<float> initial_scores(const Label& label, std::span<const double> totals);

/// Fills `out` with a row's value, or with a probability for each class.
void predict_row(const Label& label, std::span<const float* const> scores, size_t row, double* out);

/// The other way: sets `scores[k * stride]` for each output. A probability of 0 becomes 1e-15.
void scores_for(const Label& label, const double* prediction, float* scores, size_t stride);

/// The class with the highest probability: the first, if there is a tie.
size_t likeliest_class(std::span<const float* const> scores, size_t row);

/// Minus the logarithm of the probability of class `target`.
double log_loss(std::span<const float* const> scores, size_t row, size_t target);

}  // namespace headrace
