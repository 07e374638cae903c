// A node's best split: the one that most lowers the squared error or, for classes, Gini's impurity.
#pragma once

#include <array>
#include <memory>

#include "forest/binned_rows.h"
#include "forest/compact_tree.h"
#include "forest/random/rules.h"

namespace hwy {
class Sorter;
}

namespace headrace {

/// The sums of a bin that has rows.
struct FilledBin {
  int64_t rows = 0;
  int64_t weight = 0;
  int64_t value = 0;
  size_t bin = 0;
};

struct NodeSplit {
  bool is_found() const { return left_rows > 0; }
  /// Moves `bag` to `out`, the rows that go left first, and returns how many those are.
  size_t divide(const BinBlocks& bins, std::span<const BagRow> bag, BagRow* out) const;

  /// What splits are compared by.
  double merit = 0;
  double gain = 0;
  int64_t left_rows = 0;
  uint32_t feature = 0;
  /// That of a CompactNode, with kFirstSet for `right`.
  uint32_t test = 0;
  BinSet right;
};

/// For one thread at a time.
class SplitSearch {
 public:
  explicit SplitSearch(const ForestRules& rules);
  ~SplitSearch();

  /// `classes` are rising, and include those that the node has.
  void start(const NodeSums& sums, std::span<const uint32_t> classes);
  /// Replaces `best` if this feature has more merit. `bins` are rising. `by_class` has the weights
  /// of the `classes`, shaped [kMaxBins, classes].
  void consider(uint32_t feature, std::span<const FilledBin> bins, const int64_t* by_class,
                NodeSplit& best);

 private:
  struct Cut {
    double score = 0;
    size_t last_left = 0;
    int64_t left_rows = 0;
  };

  template <bool kByClass>
  Cut scan(std::span<const FilledBin> bins, double to_beat);
  Cut best_cut(std::span<const FilledBin> bins, double to_beat);
  void consider_numbers(uint32_t feature, std::span<const FilledBin> bins, NodeSplit& best);
  void consider_categories(uint32_t feature, std::span<const FilledBin> bins, size_t slot,
                           NodeSplit& best);

  const ForestRules& rules_;
  std::unique_ptr<hwy::Sorter> sorter_;
  int64_t rows_ = 0;
  int64_t weight_ = 0;
  double least_score_ = 0;
  double chance_score_ = 0;
  std::vector<double> means_;
  std::vector<int64_t> left_;
  std::vector<size_t> leading_;  // The slots of the classes that categories are ordered by.
  const int64_t* by_class_ = nullptr;
  std::array<FilledBin, kMaxBins> sorted_;
};

}  // namespace headrace
