// The bins of features that are 0 in most rows. Only the others are stored, so memory and time go
// by their number.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "features/feature.h"
#include "runtime/context.h"

namespace headrace {

/// Makes the store for a named part of the data, such as "bins_0".
using MakeStore =
    std::function<std::unique_ptr<BlockStore>(const std::string& part, uint64_t size)>;

/// A cell above a row's place in its block. The cells count the bins of all sparse features, laid
/// out as in a HistogramShape.
using SparseEntry = uint32_t;

struct SparseBlock {
  /// Rising.
  std::span<const SparseEntry> entries;
  std::shared_ptr<const SparseEntry> owner;

  /// Those of cells `[begin, end)`.
  std::span<const SparseEntry> within(size_t begin, size_t end) const;
  /// The same, and quicker if they are few and start near entry `guess`.
  std::span<const SparseEntry> within(size_t begin, size_t end, size_t guess) const;
};

struct SparseBins {
  static constexpr size_t kBlockRows = 256;
  /// Of the features that a pass builds histograms for: as many as ranks can trade at once.
  static constexpr size_t kMostGroupCells = 160 * kKiB;

  /// Throws OptionError if they have more bins than an entry can tell apart.
  explicit SparseBins(std::span<const Feature> features);

  static size_t cell_of(SparseEntry entry) { return entry / kBlockRows; }
  static size_t row_of(SparseEntry entry) { return entry % kBlockRows; }

  size_t features() const { return zero_bins.size(); }
  /// The block that starts with that row.
  SparseBlock read(uint64_t first_row) const;
  /// What reading blocks, and filling in their zeros, takes.
  size_t bytes_per_worker() const;

  /// By feature, and then the end.
  std::vector<uint32_t> first_cells;
  /// By feature: the bin of the rows without an entry.
  std::vector<uint8_t> zero_bins;
  /// The first feature of each group, and then the end.
  std::vector<size_t> groups;
  size_t largest_group_cells = 0;
  uint64_t largest_block = 0;
  std::unique_ptr<BlockStore> starts;   ///< For each block and then the end, a uint64_t.
  std::unique_ptr<BlockStore> entries;  ///< Block by block.
};

/// Takes entries in any order, and stores them.
class SparseWriter {
 public:
  /// `bins` must outlive this.
  SparseWriter(Context& context, SparseBins& bins, uint64_t rows);

  static constexpr size_t kLeastBytes = 2 * Sorter::kLeastBytes;

  /// `entries` belong to the block that holds `row`. Thread-safe.
  void add(uint64_t row, std::span<const SparseEntry> entries);
  /// The parts are named "starts" and "entries".
  void finish(const MakeStore& make_store);

 private:
  Context& context_;
  SparseBins& bins_;
  uint64_t rows_;
  Reservation memory_;
  std::mutex mutex_;
  Sorter sorter_;
  uint64_t count_ = 0;
};

}  // namespace headrace
