// The inner loops of training.
//
// A row costs each feature a single 64-bit add, to a cell that packs 25 bits of gradient, 23 of
// hessian and 16 of count. No field can overflow within kMostPackedRows rows, after which the cells
// are unpacked into a histogram of int64s.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/math.h"
#include "forest/histogram.h"
#include "forest/sparse_bins.h"
#include "forest/tree.h"

namespace headrace {

constexpr size_t kMostPackedRows = 32767;
/// Packed cells for each feature. The spare ones keep features off each other's cache sets.
constexpr size_t kPackedCells = kMaxBins + 8;

/// A staged row is its bins, then its packed gradient.
constexpr size_t staged_row_bytes(size_t stride) { return stride + sizeof(uint64_t); }

/// Rows that are taken at once, at most.
constexpr size_t kRunRows = 1024;

/// Which slot builds each node of one level. Rows at other nodes are not wanted.
struct SlotTable {
  SlotTable(size_t begin, size_t end)
      : begin(begin), size(end - begin), slots(round_up(size, 16), -1) {}
  void set(NodeId node, size_t slot) { slots[node - begin] = static_cast<int32_t>(slot); }

  size_t begin;
  size_t size;
  std::vector<int32_t> slots;
};

/// The rows of a run that are wanted and not skipped.
struct RunPicks {
  size_t slot(size_t i) const { return places[i] >> 16; }
  size_t row(size_t i) const { return places[i] & 0xFFFF; }

  size_t count = 0;
  bool has_outliers = false;
  // With room for a last whole vector.
  std::array<int32_t, kRunRows + 16> places;
  /// For a row that is out of range, the count alone.
  std::array<int64_t, kRunRows + 16> packed;
};

void pick_rows(size_t rows, const NodeId* nodes, const GradientCode* codes, const SlotTable& slots,
               RunPicks& picks);

/// The free part of a slot's staging area.
struct Stage {
  uint8_t* next = nullptr;
  uint8_t* end = nullptr;
};

/// Copies picked rows, from `first` on, to their slots' stages. It stops after the last or after
/// one that fills its stage, and returns the next.
size_t stage_rows(size_t stride, const RunPicks& picks, size_t first, const uint8_t* bins,
                  Stage* stages);

/// Memory that will soon be read.
struct Lookahead {
  const uint8_t* next = nullptr;
  const uint8_t* end = nullptr;
};

/// Adds staged rows to `packed`, shaped [stride, kPackedCells]. The adds leave the memory bus
/// idle, so it also prefetches from `ahead`.
void accumulate(size_t stride, const uint8_t* staged, size_t rows, uint64_t* packed,
                Lookahead& ahead);

/// The same for rows that are not staged. Each slot has `cells` of `packed`.
void accumulate_picks(size_t stride, const RunPicks& picks, const uint8_t* bins, size_t cells,
                      uint64_t* packed, Lookahead& ahead);

/// A bit for each row of a sparse block, and room for a whole vector.
using RowBits = std::array<uint32_t, 16>;

/// Copies the entries of the `wanted` rows, and returns how many. `kept` needs room for all.
size_t keep_entries(std::span<const SparseEntry> entries, const RowBits& wanted, SparseEntry* kept);

/// Adds `packed` to `histogram`, or sets it if that is `fresh`, and zeroes `packed`.
void unpack(const HistogramShape& shape, uint64_t* packed, bool fresh, int64_t* histogram);

/// Makes the cells running totals.
void make_cumulative(const FeatureHistogram& feature);

void subtract(const FeatureHistogram& part, const FeatureHistogram& whole);

}  // namespace headrace
