#include "model/ranking.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/math.h"
#include "core/text.h"

namespace headrace {
namespace {

// Rows just below the places that count must be able to rise into them.
constexpr size_t kLeastTrainedPlaces = 30;

double gain_of(float label) {
  const auto whole = static_cast<int>(label);
  const double rest = label - static_cast<float>(whole);
  return std::ldexp(rest > 0 ? portable_exp(rest * std::numbers::ln2) : 1, whole) - 1;
}

}  // namespace

void refuse_large_group(const Label& label, uint64_t row) {
  fail<DataError>(
      "More than {} rows have the value of group {} that row {} has, which is the limit. Split "
      "such groups, or sample them.",
      format_count(kMostGroupRows), quote(label.group), format_count(row + 1));
}

GroupRanker::GroupRanker(const Label& label)
    : truncation_(static_cast<size_t>(std::min<double>(label.parameter, kMostGroupRows))) {}

double GroupRanker::rank(const ScoredRows& group, size_t places) {
  while (discounts_.size() < group.rows) {
    discounts_.push_back(std::numbers::ln2 /
                         portable_log(static_cast<double>(discounts_.size()) + 2));
  }
  ranked_.clear();
  gains_.clear();
  for (uint32_t row = 0; row < group.rows; ++row) {
    ranked_.push_back(
        {group.scores[0][row], row, gains_.emplace_back(gain_of(group.targets[row]))});
  }
  std::ranges::sort(ranked_, {}, [](const Ranked& one) { return std::pair(-one.score, one.row); });
  places = std::min(places, group.rows);
  std::ranges::partial_sort(gains_, gains_.begin() + static_cast<ptrdiff_t>(places),
                            std::greater());
  double best = 0;
  for (size_t place = 0; place < places; ++place) best += gains_[place] * discounts_[place];
  return best;
}

std::optional<double> GroupRanker::ndcg(const ScoredRows& group) {
  const double best = rank(group, truncation_);
  if (best == 0) return std::nullopt;
  double sum = 0;
  for (size_t first = 0; first < std::min(truncation_, group.rows); first += gains_.size()) {
    gains_.clear();
    double discount = 0;
    for (size_t i = first;
         i < group.rows && (i == first || ranked_[i].score == ranked_[first].score); ++i) {
      gains_.push_back(ranked_[i].gain);
      discount += i < truncation_ ? discounts_[i] : 0;
    }
    std::ranges::sort(gains_);  // The bits of their sum depend on the order.
    for (const double gain : gains_) sum += gain * discount / static_cast<double>(gains_.size());
  }
  return sum / best;
}

double GroupRanker::pull_pairs(size_t places, double best) {
  const bool all_tie = ranked_.front().score == ranked_.back().score;
  double pulls = 0;
  for (size_t i = 0; i < std::min(places, ranked_.size()); ++i) {
    for (size_t j = i + 1; j < ranked_.size(); ++j) {
      if (ranked_[i].gain == ranked_[j].gain) continue;
      const bool in_order = ranked_[i].gain > ranked_[j].gain;
      Ranked& better = ranked_[in_order ? i : j];
      Ranked& worse = ranked_[in_order ? j : i];
      double change = (better.gain - worse.gain) * (discounts_[i] - discounts_[j]) / best;
      // Pairs that are close are the ones that a small step can swap.
      if (!all_tie) change /= 0.01 + (double{ranked_[i].score} - ranked_[j].score);
      const double wrong = worse.odds / (worse.odds + better.odds);
      const double pull = change * wrong;
      better.gradient -= pull;
      worse.gradient += pull;
      better.hessian += pull * (1 - wrong);
      worse.hessian += pull * (1 - wrong);
      pulls += 2 * pull;
    }
  }
  return pulls;
}

void GroupRanker::gradients(const ScoredRows& group, float* gradients, float* hessians) {
  const size_t places = std::max(truncation_ + 3, kLeastTrainedPlaces);
  const double best = rank(group, places);
  for (Ranked& one : ranked_)
    one.odds = portable_exp(std::max(double{one.score} - ranked_[0].score, -300.0));
  const double pulls = best > 0 ? pull_pairs(places, best) : 0;
  // Keeps a group with many pairs from outweighing the others.
  const double scale = pulls > 0 ? portable_log(1 + pulls) / std::numbers::ln2 / pulls : 0;
  for (const Ranked& one : ranked_) {
    const double weight = scale * (group.weights != nullptr ? group.weights[one.row] : 1);
    gradients[one.row] = static_cast<float>(one.gradient * weight);
    hessians[one.row] = static_cast<float>(one.hessian * weight);
  }
}

}  // namespace headrace
