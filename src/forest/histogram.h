// The histograms of one node over one group of features.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "features/feature.h"
#include "forest/gradient_code.h"

namespace headrace {

/// Where each feature's bins lie. Each has a multiple of 8 cells, so kernels need no remainder.
class HistogramShape {
 public:
  explicit HistogramShape(std::span<const Feature> group, bool is_sparse = false)
      : starts_(1), is_sparse_(is_sparse) {
    for (const Feature& feature : group) starts_.push_back(cells() + cells_of(feature));
  }

  static size_t cells_of(const Feature& feature) { return (feature.bins() + 7) / 8 * 8; }

  bool is_sparse() const { return is_sparse_; }
  size_t feature_at(size_t cell) const {
    return std::ranges::upper_bound(starts_, cell) - starts_.begin() - 1;
  }
  size_t features() const { return starts_.size() - 1; }
  size_t start(size_t feature) const { return starts_[feature]; }
  size_t cells(size_t feature) const { return starts_[feature + 1] - starts_[feature]; }
  size_t cells() const { return starts_.back(); }
  /// A histogram is this many int64s, shaped [features, 3, cells of the feature].
  size_t size() const { return 3 * cells(); }

 private:
  std::vector<size_t> starts_;
  bool is_sparse_;
};

/// One feature's gradients, hessians and rows, each an array of `cells`.
struct FeatureHistogram {
  int64_t* data;
  size_t cells;

  FeatureHistogram(int64_t* data, size_t cells) : data(data), cells(cells) {}
  FeatureHistogram(int64_t* histogram, const HistogramShape& shape, size_t feature)
      : data(histogram + 3 * shape.start(feature)), cells(shape.cells(feature)) {}

  Sums operator[](size_t bin) const {
    return {data[bin], data[cells + bin], data[2 * cells + bin]};
  }
  void set(size_t bin, const Sums& sums) const {
    data[bin] = sums.gradient;
    data[cells + bin] = sums.hessian;
    data[2 * cells + bin] = sums.rows;
  }
  /// Of sums that are not cumulative yet.
  Sums add_up() const {
    Sums sums;
    for (size_t bin = 0; bin < cells; ++bin) sums = sums + (*this)[bin];
    return sums;
  }
  /// Of cumulative sums.
  Sums total() const { return (*this)[cells - 1]; }
};

}  // namespace headrace
