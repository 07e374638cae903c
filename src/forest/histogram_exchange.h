// Adding up the ranks' histograms. Each rank gets the totals of only its own share of the features,
// and searches only those, so each bin crosses the network once.
#pragma once

#include <span>
#include <vector>

#include "comm/communicator.h"
#include "forest/histogram.h"

namespace headrace {

/// A round is `start`, `pack` for each histogram, `trade`, and then `add_others` for each. Those
/// two may run concurrently for different histograms, which are not cumulative yet.
class HistogramExchange {
 public:
  explicit HistogramExchange(Communicator& comm) : comm_(comm) {}

  /// Whether this rank has the totals of a feature of the table.
  bool owns(size_t feature) const { return owner_of(feature) == comm_.rank(); }
  /// How many histograms a round may have.
  size_t most_at_once(const HistogramShape& shape) const;

  /// `first_feature` is the table's index for the first of `shape`, which must outlive the round.
  void start(const HistogramShape& shape, size_t first_feature, size_t histograms);
  void pack(size_t index, int64_t* histogram);
  void trade();
  /// Adds the other ranks' sums to the features that this one owns.
  void add_others(size_t index, int64_t* histogram) const;

 private:
  using Bytes = std::span<const std::byte>;

  // One histogram's arrays, for each rank or from each.
  struct Packed {
    std::vector<std::byte> room;
    std::vector<Bytes> by_rank;
  };

  int owner_of(size_t feature) const { return static_cast<int>(feature % comm_.size()); }
  template <class Visit>
  void for_arrays_of(int owner, int64_t* histogram, Visit visit) const;

  Communicator& comm_;
  const HistogramShape* shape_ = nullptr;
  size_t first_feature_ = 0;
  size_t histograms_ = 0;
  std::vector<Packed> packed_;
  std::vector<std::byte> sent_;
  std::vector<std::byte> received_;
};

}  // namespace headrace
