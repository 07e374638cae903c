// The inner loops of training.
//
// A row costs each feature a single 64-bit add, to a cell that packs 25 bits of gradient, 23 of
// hessian and 16 of count. No field can overflow within kMostPackedRows rows, after which the cells
// are unpacked into a histogram of int64s.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "forest/histogram.h"
#include "forest/tree.h"

namespace headrace {

constexpr size_t kMostPackedRows = 32767;
/// Packed cells for each feature. The spare ones keep features off each other's cache sets.
constexpr size_t kPackedCells = kMaxBins + 8;

constexpr uint64_t pack(GradientCode code) {
  return static_cast<uint64_t>(int64_t{gradient_field(code)}) << 39 |
         static_cast<uint64_t>(hessian_field(code)) << 16 | 1;
}

/// A staged row is its bins, then its packed gradient.
constexpr size_t staged_row_bytes(size_t stride) { return stride + sizeof(uint64_t); }

/// A node whose rows are not wanted.
constexpr uint16_t kNoSlot = 0xFFFF;

/// A row that is wanted: its slot above its number within a run.
using Pick = uint32_t;

/// Lists the rows that are not skipped and whose node has a slot, and returns how many.
size_t pick_rows(size_t rows, const NodeId* nodes, const GradientCode* codes,
                 const uint16_t* slot_of_node, Pick* picks);

/// The free part of a slot's staging area.
struct Stage {
  uint8_t* next = nullptr;
  uint8_t* end = nullptr;
};

/// Copies rows to their slots' stages and returns how many. It stops early after a row that fills
/// its stage or is out of range; the latter is staged as a count alone.
size_t stage_rows(size_t stride, std::span<const Pick> picks, const uint8_t* bins,
                  const GradientCode* codes, Stage* stages);

/// Memory that will soon be read.
struct Lookahead {
  const uint8_t* next = nullptr;
  const uint8_t* end = nullptr;
};

/// Adds staged rows to `packed`, shaped [stride, kPackedCells]. The adds leave the memory bus
/// idle, so it also prefetches from `ahead`.
void accumulate(size_t stride, const uint8_t* staged, size_t rows, uint64_t* packed,
                Lookahead& ahead);

/// Adds `packed` to `histogram`, or sets it if that is `fresh`, and zeroes `packed`.
void unpack(const HistogramShape& shape, uint64_t* packed, bool fresh, int64_t* histogram);

/// Makes each feature's cells running totals.
void make_cumulative(const HistogramShape& shape, int64_t* histogram);

void subtract(const HistogramShape& shape, const int64_t* part, int64_t* whole);

}  // namespace headrace
