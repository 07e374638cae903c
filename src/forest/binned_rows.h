// A table with one byte for each value. Features are stored in groups, and within a group row by
// row, so that one cache line feeds many histograms.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "data/scan.h"
#include "features/feature.h"
#include "forest/tiler.h"
#include "storage/block_store.h"

namespace headrace {

constexpr size_t kMaxStride = 40;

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
  std::unique_ptr<BlockStore> store;  ///< Shaped [groups, rows, stride].

  std::shared_ptr<const uint8_t> read_group(const Tile& tile, size_t group) const;
  BinBlocks read(const Tile& tile) const;
};

/// Lets the one pass over a source serve more than the bins. Both run on several threads.
struct BinningHooks {
  /// Other columns to read, which `on_others` is shown as a batch's first.
  std::vector<ColumnRequest> others;
  size_t bytes_per_thread = 0;
  std::function<void(const Batch&, int worker)> on_others;
  std::function<void(size_t feature, const Batch&, size_t column, const uint8_t* bins, int worker)>
      on_bins;
};

/// Fills `out` from `pieces`, finding the features by name.
void bin_rows(Context& context, Source& source, PieceRange pieces,
              std::span<const Feature> features, BinnedRows& out, const BinningHooks& hooks = {});

/// Memory that `bin_rows` needs on one thread, beside the source's own and the hooks'.
size_t binning_least_memory(std::span<const Feature> features);
/// The same for that many columns of numbers or categories, whose bins are not known yet.
size_t binning_least_memory(size_t features);

}  // namespace headrace
