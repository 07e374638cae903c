#include "forest/random/rules.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/math.h"
#include "core/random.h"

namespace headrace {
namespace {

size_t count_candidates(const RandomForestOptions& options, size_t features, bool is_regression) {
  const auto all = static_cast<double>(features);
  // The small term keeps a share such as 0.29 of 100 from rounding down to 28.
  const double wanted = options.colsample_bynode ? *options.colsample_bynode * all + 1e-9
                        : is_regression          ? all / 3
                                                 : std::sqrt(all);
  return std::max<size_t>(static_cast<size_t>(wanted), 1);
}

}  // namespace

ForestRules::ForestRules(const RandomForestOptions& options, std::span<const Feature> features,
                         const Label& label)
    : features(features),
      by_title(features.size()),
      outputs(label.outputs()),
      is_regression(!label.is_classification()),
      has_categories(std::ranges::count(features, Role::kCategorical, &Feature::role) > 0),
      max_depth(options.max_depth),
      min_examples(options.min_examples),
      candidates(count_candidates(options, features.size(), is_regression)),
      seed(options.seed) {
  std::vector<std::string> titles;
  for (const Feature& feature : features) titles.push_back(feature.title());
  std::iota(by_title.begin(), by_title.end(), 0);
  std::ranges::stable_sort(by_title, [&](uint32_t a, uint32_t b) { return titles[a] < titles[b]; });
}

NodePlace NodePlace::root(const ForestRules& rules, size_t tree) {
  return {.key = random_key(rules.seed, Purpose::kNodeFeatures, tree)};
}

void NodeSums::clear() {
  rows = weight = squares = 0;
  std::ranges::fill(values, 0);
}

void NodeSums::add(const ForestRules& rules, std::span<const BagRow> bag) {
  int64_t more_weight = 0;
  int64_t more_value = 0;
  if (rules.by_class()) {
    for (const BagRow& row : bag) {
      more_weight += row.weight;
      values[row.value] += row.weight;
    }
  } else {
    for (const BagRow& row : bag) {
      more_weight += row.weight;
      more_value += row.value;
    }
  }
  rows += std::ssize(bag);
  weight += more_weight;
  values[0] += more_value;
  if (!rules.is_regression || !rules.has_categories) return;
  for (const BagRow& row : bag) {
    const auto value = static_cast<double>(row.value);
    squares += static_cast<int64_t>(value * value * rules.square_scale / row.weight);
  }
}

void NodeSums::add(const NodeSums& other) {
  rows += other.rows;
  weight += other.weight;
  squares += other.squares;
  for (size_t k = 0; k < values.size(); ++k) values[k] += other.values[k];
}

bool NodeSums::may_split(const ForestRules& rules, int depth) const {
  if (depth >= rules.max_depth || rows < 2 * rules.min_examples) return false;
  const int64_t most = std::ranges::max(values);
  return rules.is_regression || (most > 0 && most < weight);
}

// Undoing the last node's swaps costs less than a fresh order, if there are many features.
void FeatureDraw::start(uint64_t key) {
  for (; !swaps_.empty(); swaps_.pop_back()) {
    std::swap(order_[swaps_.size() - 1], order_[swaps_.back()]);
  }
  key_ = key;
}

std::span<const uint32_t> FeatureDraw::after(size_t tried, size_t most) {
  const size_t end =
      std::min<size_t>({tried + most, round_up(tried + 1, rules_.candidates), order_.size()});
  for (size_t i = swaps_.size(); i < end; ++i) {
    swaps_.push_back(static_cast<uint32_t>(i + random_below(key_, i, order_.size() - i)));
    std::swap(order_[i], order_[swaps_.back()]);
  }
  return std::span(order_).subspan(tried, end - tried);
}

}  // namespace headrace
