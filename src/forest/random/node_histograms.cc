#include "forest/random/node_histograms.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace headrace {
namespace {

constexpr int kCountBits = 17;
constexpr uint64_t kFewestLargeRows = 512;
// The cells of so many features fit in the first-level cache.
constexpr size_t kGroupWidth = 8;
// Not a multiple of 4 KiB, or the features' commonest bins would compete for one cache set.
constexpr size_t kCellStride = kMaxBins + 4;
constexpr size_t kRowsAhead = 24;

size_t class_cells(size_t outputs) { return outputs > 1 ? outputs * kMaxBins : 0; }

size_t feature_bytes(size_t outputs) {
  return kCellStride * 16 + kMaxBins * (sizeof(FilledBin) + 1) +
         class_cells(outputs) * sizeof(int64_t);
}

template <class Cell>
FilledBin take_cell(Cell& cell, size_t bin) {
  const FilledBin filled{static_cast<int64_t>(cell[0] % (1U << kCountBits)),
                         static_cast<int64_t>(cell[0] >> kCountBits), static_cast<int64_t>(cell[1]),
                         bin};
  cell = Cell{};
  return filled;
}

void add_to(FilledBin& sum, const FilledBin& more) {
  sum = {sum.rows + more.rows, sum.weight + more.weight, sum.value + more.value, more.bin};
}

// A bit for each of 64 bytes that are 0 or 1, which it clears.
uint64_t take_marks(uint8_t* marks) {
  uint64_t bits = 0;
#pragma GCC unroll 8
  for (size_t i = 0; i < 64; i += 8) {
    uint64_t word = 0;
    std::memcpy(&word, marks + i, 8);
    bits |= word * 0x0102040810204080 >> 56 << i;
  }
  std::memset(marks, 0, 64);
  return bits;
}

}  // namespace

size_t NodeHistograms::features_at_once(size_t candidates, size_t outputs) {
  return std::min(candidates, std::max<size_t>(kMiB / feature_bytes(outputs), 1));
}

size_t NodeHistograms::memory_bytes(size_t most_features, size_t outputs) {
  return most_features * feature_bytes(outputs) + outputs * 32 + 16 * kKiB;
}

NodeHistograms::NodeHistograms(const ForestRules& rules, size_t most_features)
    : rules_(rules),
      memory_(most_features * feature_bytes(rules.outputs), SIZE_MAX),
      cells_(reinterpret_cast<Cell*>(memory_.data())),
      wide_(reinterpret_cast<FilledBin*>(cells_ + most_features * kCellStride)),
      by_class_(reinterpret_cast<int64_t*>(wide_ + most_features * kMaxBins)),
      marks_(reinterpret_cast<uint8_t*>(by_class_ + most_features * class_cells(rules.outputs))),
      slot_of_class_(rules.outputs) {}

void NodeHistograms::start(std::span<const uint32_t> features, std::span<const uint32_t> classes,
                           uint64_t rows) {
  features_.assign(features.begin(), features.end());
  stored_ = features_;
  is_small_ = rows < kFewestLargeRows;
  // A large node's rows come from memory, and neighbours share a cache line.
  if (!is_small_) std::ranges::sort(stored_);
  classes_ = rules_.by_class() ? classes.size() : 0;
  for (uint32_t slot = 0; slot < classes_; ++slot) slot_of_class_[classes[slot]] = slot;
}

template <size_t kWidth, bool kIsSmall>
void NodeHistograms::add_group(const BinBlocks& bins, std::span<const BagRow> bag, size_t first) {
  std::array<const uint8_t*, kWidth> columns;
  for (size_t j = 0; j < kWidth; ++j) columns[j] = bins.columns[stored_[first + j]];
  Cell* cells = cells_ + first * kCellStride;
  uint8_t* marks = marks_ + first * kMaxBins;
  const size_t stride = bins.stride;
  for (size_t i = 0; i < bag.size(); ++i) {
    if (!kIsSmall && i + kRowsAhead < bag.size()) {
      __builtin_prefetch(columns.front() + bag[i + kRowsAhead].row * stride);
      __builtin_prefetch(columns.back() + bag[i + kRowsAhead].row * stride);
    }
    const size_t offset = bag[i].row * stride;
    const Cell more = {uint64_t{bag[i].weight} << kCountBits | 1,
                       static_cast<uint64_t>(bag[i].value)};
#pragma GCC unroll 8
    for (size_t j = 0; j < kWidth; ++j) {
      const size_t bin = columns[j][offset];
      cells[j * kCellStride + bin] += more;
      if constexpr (kIsSmall) marks[j * kMaxBins + bin] = 1;
    }
  }
}

template <bool kIsSmall, size_t kWidth>
void NodeHistograms::add_group_of(size_t width, const BinBlocks& bins, std::span<const BagRow> bag,
                                  size_t first) {
  if (width == kWidth) {
    add_group<kWidth, kIsSmall>(bins, bag, first);
  } else if constexpr (kWidth > 1) {
    add_group_of<kIsSmall, kWidth - 1>(width, bins, bag, first);
  }
}

void NodeHistograms::add(const BinBlocks& bins, std::span<const BagRow> bag) {
  if (rows_in_cells_ + bag.size() > kMostRows) widen();
  rows_in_cells_ += bag.size();
  for (size_t first = 0, width = 0; first < stored_.size(); first += width) {
    const size_t left = stored_.size() - first;
    width = divide_up(left, divide_up(left, kGroupWidth));
    if (is_small_) {
      add_group_of<true, kGroupWidth>(width, bins, bag, first);
    } else {
      add_group_of<false, kGroupWidth>(width, bins, bag, first);
    }
  }
  const size_t classes = classes_;
  const size_t stride = bins.stride;
  for (size_t place = 0; classes > 0 && place < stored_.size(); ++place) {
    const uint8_t* column = bins.columns[stored_[place]];
    int64_t* weights = by_class(place);
    for (const BagRow& row : bag) {
      weights[column[row.row * stride] * classes + slot_of_class_[row.value]] += row.weight;
    }
  }
}

void NodeHistograms::widen() {
  for (size_t place = 0; place < stored_.size(); ++place) {
    for (size_t bin = 0; bin < kMaxBins; ++bin) {
      add_to(wide_[place * kMaxBins + bin], take_cell(cells_[place * kCellStride + bin], bin));
    }
  }
  std::memset(marks_, 0, stored_.size() * kMaxBins);
  is_wide_ = true;
  rows_in_cells_ = 0;
}

void NodeHistograms::take_over(NodeHistograms& other) {
  widen();
  other.widen();
  for (size_t i = 0; i < stored_.size() * kMaxBins; ++i) {
    add_to(wide_[i], std::exchange(other.wide_[i], {}));
  }
  for (size_t i = 0; i < stored_.size() * kMaxBins * classes_; ++i) {
    by_class_[i] += std::exchange(other.by_class_[i], 0);
  }
  other.is_wide_ = false;
}

size_t NodeHistograms::take_bins(size_t place) {
  Cell* cells = cells_ + place * kCellStride;
  size_t count = 0;
  if (is_small_ && !is_wide_) {
    for (size_t first = 0; first < kMaxBins; first += 64) {
      for (uint64_t bits = take_marks(marks_ + place * kMaxBins + first); bits != 0;
           bits &= bits - 1) {
        const size_t bin = first + std::countr_zero(bits);
        filled_[count++] = take_cell(cells[bin], bin);
      }
    }
    return count;
  }
  const bool is_wide = is_wide_;
  for (size_t bin = 0; bin < kMaxBins; ++bin) {
    const FilledBin own =
        is_wide ? std::exchange(wide_[place * kMaxBins + bin], {}) : take_cell(cells[bin], bin);
    filled_[count] = own;
    count += own.rows > 0 ? 1 : 0;
  }
  return count;
}

void NodeHistograms::finish(SplitSearch* search, NodeSplit& best) {
  if (is_wide_) widen();
  for (size_t i = 0; i < features_.size(); ++i) {
    const size_t place =
        is_small_ ? i : std::ranges::lower_bound(stored_, features_[i]) - stored_.begin();
    const std::span<const FilledBin> bins(filled_.data(), take_bins(place));
    if (search != nullptr) search->consider(features_[i], bins, by_class(place), best);
    if (classes_ == 0) continue;
    for (const FilledBin& own : bins)
      std::fill_n(by_class(place) + own.bin * classes_, classes_, 0);
  }
  is_wide_ = false;
  rows_in_cells_ = 0;
}

}  // namespace headrace
