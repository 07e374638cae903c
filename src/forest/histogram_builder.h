// Builds many nodes' histograms in one sequential pass over the rows.
//
// Adding each row straight to its node's histogram would miss the cache on almost every add, once
// a level has many nodes. So each thread first copies rows into a small stage for their node, and
// adds a whole stage at a time, while that node's cells are hot.
#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "core/budget.h"
#include "forest/histogram_kernels.h"
#include "forest/sparse_bins.h"

namespace headrace {

class HistogramBuilder {
 public:
  /// `sparse` may be null.
  HistogramBuilder(Budget& budget, int workers, size_t slots, size_t stride,
                   const SparseBins* sparse);

  static size_t memory_bytes(int workers, size_t slots, size_t stride, const SparseBins* sparse);
  size_t slots() const { return slots_.size(); }

  /// Slot `i` will build `histograms[i]`, whose old contents are ignored. All must stay valid
  /// until they are finished.
  void start(const HistogramShape& shape, std::span<int64_t* const> histograms);

  /// At most kRunRows at once. Each worker may call this concurrently.
  void add(int worker, size_t rows, const uint8_t* bins, const NodeId* nodes,
           const GradientCode* codes, const SlotTable& slots, Lookahead& ahead);

  /// The same for a block of rows and a sparse shape, whose cells start at `first_cell`. Nothing is
  /// added for the rows without an entry.
  void add_sparse(int worker, size_t rows, std::span<const SparseEntry> entries, size_t first_cell,
                  const NodeId* nodes, const GradientCode* codes, const SlotTable& slots);

  /// After the last `add`. Different slots may be finished concurrently.
  void finish(size_t slot);

 private:
  struct Slot {
    std::mutex mutex;
    int64_t* histogram = nullptr;
    bool fresh = true;
  };

  // One worker's state, by slot.
  struct Lane {
    std::vector<Stage> stages;
    std::vector<size_t> packed_rows;
  };

  uint64_t* packed(size_t worker, size_t slot) const;
  void drain(size_t from_worker, size_t to_worker, size_t slot, Lookahead& ahead);
  void count_rows(size_t worker, size_t slot, size_t rows);
  void flush(size_t worker, size_t slot);
  template <class ForEachBin>
  void add_outlier(size_t slot, GradientCode code, ForEachBin for_each_bin);

  size_t stride_;
  size_t cells_;  // Packed ones, of a slot.
  const HistogramShape* shape_ = nullptr;
  std::vector<Slot> slots_;
  size_t used_slots_ = 0;
  std::vector<Lane> lanes_;
  Buffer<uint8_t> staged_;
  Buffer<uint64_t> packed_;
};

}  // namespace headrace
