// A table with one byte for each value. Features are stored in groups, and within a group row by
// row, so that one cache line feeds many histograms.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "data/scan.h"
#include "features/feature.h"
#include "forest/column_binner.h"
#include "forest/sparse_bins.h"
#include "forest/tiler.h"
#include "forest/tree.h"
#include "storage/block_store.h"

namespace headrace {

constexpr size_t kMaxStride = 40;

/// Calls `use` with `value`, a multiple of `kStep` up to `kMost`, as a constant.
template <size_t kMost, size_t kStep, size_t kValue = kStep, class Use>
auto with_multiple(size_t value, Use use) {
  if constexpr (kValue < kMost) {
    if (value > kValue) return with_multiple<kMost, kStep, kValue + kStep>(value, use);
  }
  return use(std::integral_constant<size_t, kValue>());
}

/// With the stride as a constant, copies and addresses are fixed.
template <class Use>
auto with_stride(size_t stride, Use use) {
  return with_multiple<kMaxStride, 4>(stride, use);
}

struct BinLayout {
  explicit BinLayout(size_t features);

  size_t features;
  /// Bytes in a group's row: a multiple of 4, up to kMaxStride. Spare ones are 0.
  size_t stride;
  size_t groups;

  size_t row_bytes() const { return groups * stride; }
  size_t width(size_t group) const { return std::min(stride, features - group * stride); }
};

/// A tile's bins: feature `f` of row `r` is `columns[f][r * stride]`.
struct BinBlocks {
  std::vector<std::shared_ptr<const uint8_t>> groups;
  std::vector<const uint8_t*> columns;
  size_t stride = 0;
};

struct BinnedRows {
  BinLayout layout;
  uint64_t rows = 0;
  std::unique_ptr<BlockStore> store;  ///< Shaped [groups, capacity, stride].
  /// Null, or the features that follow those of the layout. Only boosting asks for such.
  std::unique_ptr<SparseBins> sparse;
  uint64_t spare_rows = 0;

  uint64_t capacity() const { return rows + spare_rows; }
  std::shared_ptr<const uint8_t> read_group(const Tile& tile, size_t group) const;
  BinBlocks read(const Tile& tile) const;

  /// The sparse features that nodes `[begin, end)` split on, each once.
  std::vector<uint32_t> sparse_among(const Tree& tree, size_t begin, size_t end) const;
  /// Shows `visit` the rows of the tile, from row `first` on, with the dense features and the
  /// `wanted` sparse ones. If there are sparse ones, it does so a few rows at a time.
  void read_filled(
      const Tile& tile, std::span<const uint32_t> wanted,
      const std::function<void(const BinBlocks&, size_t first, size_t rows)>& visit) const;
};

/// `by_column`, with the sparse features apart from the dense ones.
std::vector<std::span<const Feature>> runs_of(std::span<const Feature> features,
                                              const BinLayout& layout);

/// Lets the one pass over a source serve more than the bins. They run on several threads.
struct BinningHooks {
  /// Other columns to read, which `on_others` is shown as a batch's first.
  std::vector<ColumnRequest> others;
  size_t bytes_per_thread = 0;
  std::function<void(const Batch&, int worker)> on_others;
  std::function<void(size_t feature, const Batch&, size_t column, const uint8_t* bins, int worker)>
      on_bins;
  /// Is given the values of the features beyond the layout, with the first of their column.
  std::function<void(size_t feature, const Batch&, size_t column, const InputValues&)> on_sparse;
};

/// Fills `out` from `pieces`, finding the features by name.
void bin_rows(Context& context, Source& source, PieceRange pieces,
              std::span<const Feature> features, BinnedRows& out, const BinningHooks& hooks = {});

/// Memory that `bin_rows` needs on one thread, beside the source's own and the hooks'.
size_t binning_least_memory(std::span<const Feature> features);
/// The same for that many columns of numbers or categories, whose bins are not known yet.
size_t binning_least_memory(size_t features);

}  // namespace headrace
