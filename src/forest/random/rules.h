// What decides a random tree, and the integers that it is grown from. Their sums are exact, so no
// split depends on how the rows are divided among tiles, threads or passes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/hash.h"
#include "features/feature.h"
#include "headrace/random_forest.h"
#include "model/label.h"

namespace headrace {

/// A row that a tree has drawn, once or more.
struct BagRow {
  /// What a weight of 1 becomes.
  static constexpr double kWeightUnits = 0x1p26;

  uint32_t row;     ///< Within the bins that go with it.
  uint32_t weight;  ///< Times the draws. Above 0 and below 2^30.
  int64_t value;    ///< The weight times the scaled target or, of more than two, the class.
};

struct ForestRules {
  ForestRules(const RandomForestOptions& options, std::span<const Feature> features,
              const Label& label);

  /// Otherwise there is one value: two classes are the numbers 0 and 1.
  bool by_class() const { return outputs > 1; }

  std::span<const Feature> features;
  std::vector<uint32_t> by_title;
  size_t outputs;
  bool is_regression;
  bool has_categories;
  int max_depth;
  int64_t min_examples;
  /// How many features a node draws at a time. It draws again while none of them can split it.
  size_t candidates;
  uint64_t seed;

  // The Bagger finds these.
  double value_scale = 1;
  double square_scale = 1;
  double gain_scale = 1;
  /// The leaf of a tree that has drawn no row.
  std::vector<float> prior;
};

struct NodePlace {
  static NodePlace root(const ForestRules& rules, size_t tree);
  /// `side` is 1 for the right child.
  NodePlace child(uint32_t left, uint32_t side) const {
    return {left + side, depth + 1, combine(key, side)};
  }

  uint32_t node = 0;
  int depth = 0;
  /// Of the path from the root, which unlike `node` does not depend on the order of growth.
  uint64_t key = 0;
};

struct NodeSums {
  explicit NodeSums(const ForestRules& rules) : values(rules.outputs) {}

  void clear();
  void add(const ForestRules& rules, std::span<const BagRow> bag);
  void add(const NodeSums& other);
  bool may_split(const ForestRules& rules, int depth) const;

  int64_t rows = 0;
  int64_t weight = 0;
  /// Of the targets, where the spread is needed and the values do not tell it.
  int64_t squares = 0;
  std::vector<int64_t> values;
};

/// The order in which a node tries the features.
class FeatureDraw {
 public:
  explicit FeatureDraw(const ForestRules& rules) : rules_(rules), order_(rules.by_title) {}

  void start(uint64_t key);
  /// The next features for a node that has tried some: up to `most`, and all of one round.
  std::span<const uint32_t> after(size_t tried, size_t most);
  /// Whether a node that has tried so many, and has or has not found a split, is done.
  bool is_enough(size_t tried, bool has_split) const {
    return tried == order_.size() || (has_split && tried % rules_.candidates == 0);
  }

 private:
  const ForestRules& rules_;
  uint64_t key_ = 0;
  std::vector<uint32_t> order_;
  std::vector<uint32_t> swaps_;
};

}  // namespace headrace
