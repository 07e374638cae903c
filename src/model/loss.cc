#include "model/loss.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/math.h"

namespace headrace {

std::vector<float> initial_scores(const Label& label, std::span<const double> totals) {
  if (label.is_ranking()) return {0};
  if (label.predicts_exponent())
    return {static_cast<float>(portable_log(std::max(totals[1] / totals[0], 1e-15)))};
  if (!label.is_classification()) return {static_cast<float>(totals[1] / totals[0])};
  // A class may have no weight, if its rows are all held out.
  const double whole = std::accumulate(totals.begin(), totals.end(), 0.0);
  const auto log_share = [&](size_t k) { return portable_log(std::max(totals[k] / whole, 1e-9)); };
  if (totals.size() == 2) return {static_cast<float>(log_share(1) - log_share(0))};
  std::vector<float> scores(totals.size());
  for (size_t k = 0; k < totals.size(); ++k) scores[k] = static_cast<float>(log_share(k));
  return scores;
}

size_t likeliest_class(std::span<const float* const> scores, size_t row) {
  if (scores.size() == 1) return scores[0][row] > 0 ? 1 : 0;
  size_t best = 0;
  for (size_t k = 1; k < scores.size(); ++k) {
    if (scores[k][row] > scores[best][row]) best = k;
  }
  return best;
}

void predict_row(const Label& label, std::span<const float* const> scores, size_t row,
                 double* out) {
  if (!label.is_classification()) {
    out[0] =
        label.predicts_exponent() ? portable_exp(scores[0][row]) : label.offset + scores[0][row];
    return;
  }
  const size_t best = likeliest_class(scores, row);
  if (scores.size() == 1) {
    const double odds = portable_exp(-std::abs(scores[0][row]));
    out[best] = 1 / (1 + odds);
    out[1 - best] = odds * out[best];
    return;
  }
  double sum = 0;
  for (size_t k = 0; k < scores.size(); ++k) {
    sum += out[k] = portable_exp(double{scores[k][row]} - scores[best][row]);
  }
  for (size_t k = 0; k < scores.size(); ++k) out[k] /= sum;
}

void scores_for(const Label& label, const double* prediction, float* scores, size_t stride) {
  const auto log_of = [&](size_t k) { return portable_log(std::max(prediction[k], 1e-15)); };
  if (label.classes.size() == 2) {
    scores[0] = static_cast<float>(log_of(1) - log_of(0));
    return;
  }
  const bool takes_logs = label.is_classification() || label.predicts_exponent();
  for (size_t k = 0; k < label.outputs(); ++k)
    scores[k * stride] = static_cast<float>(takes_logs ? log_of(k) : prediction[k] - label.offset);
}

double log_loss(std::span<const float* const> scores, size_t row, size_t target) {
  if (scores.size() == 1) {
    const double margin = target == 1 ? scores[0][row] : -scores[0][row];
    return portable_log(1 + portable_exp(-std::abs(margin))) + std::max(-margin, 0.0);
  }
  const double highest = scores[likeliest_class(scores, row)][row];
  double sum = 0;
  for (const float* of_class : scores) sum += portable_exp(of_class[row] - highest);
  return portable_log(sum) + (highest - scores[target][row]);
}

}  // namespace headrace
