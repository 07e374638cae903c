// Adding up the ranks' histograms. Each rank gets the totals of only its own share of the features,
// and searches only those, so each bin crosses the network once.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "forest/histogram.h"

namespace headrace {

class HistogramExchange {
 public:
  explicit HistogramExchange(Communicator& comm) : comm_(comm) {}

  /// The rank that has the totals of a feature of the table.
  int owner_of(size_t feature) const { return static_cast<int>(feature % comm_.size()); }
  bool owns(size_t feature) const { return owner_of(feature) == comm_.rank(); }

  /// Adds the other ranks' sums to the features that this one owns. The histograms are cumulative,
  /// and `first_feature` is the table's index for their first.
  void add_up(const HistogramShape& shape, size_t first_feature,
              std::span<int64_t* const> histograms);

 private:
  void trade(const HistogramShape& shape, size_t first_feature,
             std::span<int64_t* const> histograms);

  Communicator& comm_;
  std::vector<std::byte> sent_;
  std::vector<std::byte> received_;
};

}  // namespace headrace
