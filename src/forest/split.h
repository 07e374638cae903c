// Finding a node's best split in its histograms. Everything here is in the gradients' units.
#pragma once

#include <cstdint>
#include <memory>

#include "forest/histogram.h"
#include "forest/monotone.h"
#include "forest/tree.h"

namespace hwy {
class Sorter;
}

namespace headrace {

struct SplitRules {
  double l1 = 0;
  double l2 = 0;
  int64_t min_examples = 1;
  /// See TreeGradients::noise.
  double noise = 0;
  /// Of the node.
  StepBounds bounds;
  /// Of the feature: 1 if the right side's step may not be the lower, and -1 for the left side's.
  int direction = 0;

  bool is_free() const { return direction == 0 && bounds == StepBounds(); }

  /// The Newton step, against the gradient, and within the bounds.
  double step(const Sums& sums) const;
  /// How much that step lowers the loss, times two.
  double score(const Sums& sums) const;
};

struct Split {
  /// The fall in the loss, less what chance alone would give. 0 means no split.
  double gain = 0;
  uint32_t feature = 0;
  BinSet right;
  Sums left_sums;
};

/// For one thread at a time.
class SplitFinder {
 public:
  SplitFinder();
  ~SplitFinder();

  /// Replaces `best` if this feature splits with strictly more gain. `histogram` is cumulative.
  void consider(const SplitRules& rules, uint32_t index, const Feature& feature,
                const FeatureHistogram& histogram, Split& best);

 private:
  void consider_categories(const SplitRules& rules, uint32_t index, size_t bins,
                           const FeatureHistogram& histogram, Split& best);

  std::unique_ptr<hwy::Sorter> sorter_;
};

}  // namespace headrace
