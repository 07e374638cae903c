// One node's rows, summed by bin for some of its candidate features.
#pragma once

#include "forest/random/split_search.h"

namespace headrace {

/// For one thread at a time. The caller reserves `memory_bytes`.
class NodeHistograms {
 public:
  /// The most rows for one call of `add`.
  static constexpr size_t kMostRows = size_t{1} << 16;

  NodeHistograms(const ForestRules& rules, size_t most_features);

  /// How many of `candidates` features are worth summing at once.
  static size_t features_at_once(size_t candidates, size_t outputs);
  static size_t memory_bytes(size_t most_features, size_t outputs);

  /// `rows` is about how many will come. `classes` include all of theirs, or are {0} for one value.
  void start(std::span<const uint32_t> features, std::span<const uint32_t> classes, uint64_t rows);
  void add(const BinBlocks& bins, std::span<const BagRow> bag);
  /// Moves the sums of `other` here. Both must have had the same `start`.
  void take_over(NodeHistograms& other);
  /// Shows `search`, unless it is null, each feature in turn. Leaves the sums empty.
  void finish(SplitSearch* search, NodeSplit& best);

 private:
  // The weight above the count of rows, and the value. One addition serves all three.
  using Cell = uint64_t __attribute__((vector_size(16)));

  template <size_t kWidth, bool kIsSmall>
  void add_group(const BinBlocks& bins, std::span<const BagRow> bag, size_t first);
  template <bool kIsSmall, size_t kWidth>
  void add_group_of(size_t width, const BinBlocks& bins, std::span<const BagRow> bag, size_t first);
  void widen();
  size_t take_bins(size_t place);
  int64_t* by_class(size_t place) const { return by_class_ + place * kMaxBins * classes_; }

  const ForestRules& rules_;
  Pages memory_;
  Cell* cells_;
  FilledBin* wide_;  // For more rows than cells can count.
  int64_t* by_class_;
  uint8_t* marks_;  // The cells that a small node has touched, so that it need not visit the rest.

  std::vector<uint32_t> features_;
  std::vector<uint32_t> stored_;  // The same, in the order of their sums.
  std::vector<uint32_t> slot_of_class_;
  size_t classes_ = 0;
  bool is_small_ = false;
  bool is_wide_ = false;
  size_t rows_in_cells_ = 0;
  std::array<FilledBin, kMaxBins> filled_;
};

}  // namespace headrace
