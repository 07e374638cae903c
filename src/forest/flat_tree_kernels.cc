#include <algorithm>
#include <cstring>

#include "forest/flat_trees.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "forest/flat_tree_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

bool has_byte_vectors_impl() { return false; }
void add_to_impl(const FlatTrees& /*flat*/, const BinBlocks& /*bins*/, size_t /*rows*/,
                 uint8_t* /*block*/, float* /*scores*/) {}

#else

using Bytes = hn::CappedTag<uint8_t, 64>;
using ByteVec = hn::Vec<Bytes>;
// Vectors that share the loads of a split's constants.
constexpr size_t kWays = 4;
// Rows are turned in squares of this many bytes a side.
constexpr size_t kSide = 16;

HWY_INLINE ByteVec broadcast(uint32_t four_times) {
  return hn::BitCast(Bytes(), hn::Set(hn::Repartition<uint32_t, Bytes>(), four_times));
}

// 255 for the bins that are in the set, and less for the others.
HWY_INLINE ByteVec is_in_set(ByteVec bins, ByteVec low_half, ByteVec high_half) {
  const Bytes d;
  alignas(16) static constexpr uint8_t kBits[16] = {1, 2, 4, 8, 16, 32, 64, 128,
                                                    1, 2, 4, 8, 16, 32, 64, 128};
  const auto index = hn::And(bins, hn::Set(d, 0x8F));  // With the top bit set, a lookup gives 0.
  const auto byte = hn::Or(hn::TableLookupBytesOr0(low_half, index),
                           hn::TableLookupBytesOr0(high_half, hn::Xor(index, hn::Set(d, 0x80))));
  const auto bit = hn::TableLookupBytes(hn::LoadDup128(d, kBits), hn::ShiftRight<4>(bins));
  return hn::Or(byte, hn::Not(bit));
}

void add_vectors(const FlatTrees& flat, const uint8_t* block, size_t rows, float* scores) {
  const Bytes d;
  const size_t lanes = hn::Lanes(d);
  const FlatTrees::Level* level = flat.levels.data();
  const FlatTrees::ThresholdSplit* threshold = flat.thresholds.data();
  const FlatTrees::SetSplit* set = flat.sets.data();
  const float* values = flat.values.data();
  for (const int depth : flat.depths) {
    ByteVec at[kWays] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (const auto* last = level + depth; level < last; ++level) {
      ByteVec outcome[kWays] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
      for (const auto* end = threshold + level->thresholds; threshold < end; ++threshold) {
        const auto position = broadcast(threshold->position);
        const auto lift = broadcast(threshold->lift);
#pragma GCC unroll 4
        for (size_t i = 0; i < kWays; ++i) {
          const auto bins = hn::LoadU(d, block + threshold->column + i * lanes);
          outcome[i] =
              hn::IfThenElse(hn::Eq(at[i], position), hn::SaturatedAdd(lift, bins), outcome[i]);
        }
      }
      for (const auto* end = set + level->sets; set < end; ++set) {
        const auto position = broadcast(set->position);
        const auto low_half = hn::LoadDup128(d, set->right.data());
        const auto high_half = hn::LoadDup128(d, set->right.data() + 16);
#pragma GCC unroll 4
        for (size_t i = 0; i < kWays; ++i) {
          const auto bins = hn::LoadU(d, block + set->column + i * lanes);
          outcome[i] = hn::IfThenElse(hn::Eq(at[i], position), is_in_set(bins, low_half, high_half),
                                      outcome[i]);
        }
      }
#pragma GCC unroll 4
      for (size_t i = 0; i < kWays; ++i) {
        at[i] =
            hn::Sub(hn::Add(at[i], at[i]), hn::VecFromMask(d, hn::Eq(outcome[i], hn::Set(d, 255))));
      }
    }
    std::array<uint8_t, FlatTrees::kBlockRows> leaves;
#pragma GCC unroll 4
    for (size_t i = 0; i < kWays; ++i) hn::StoreU(at[i], d, &leaves[i * lanes]);
#pragma GCC unroll 8
    for (size_t row = 0; row < rows; ++row) scores[row] += values[leaves[row]];
    values += size_t{1} << depth;
  }
}

bool has_byte_vectors_impl() { return true; }

// Sixteen bytes of every sixteenth row.
template <class D>
HWY_INLINE hn::Vec<D> load_rows(D d, const uint8_t* bins, size_t stride) {
  if constexpr (hn::MaxLanes(d) == kSide) {
    return hn::LoadU(d, bins);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_rows(half, bins + hn::Lanes(half) * stride, stride),
                       load_rows(half, bins, stride));
  }
}

// Turns a vector's worth of rows of sixteen features into a vector for each feature.
HWY_INLINE void transpose(const uint8_t* bins, size_t stride, ByteVec (&out)[kSide]) {
  const Bytes d;
#pragma GCC unroll 16
  for (size_t i = 0; i < kSide; ++i) out[i] = load_rows(d, bins + i * stride, stride);
#pragma GCC unroll 4
  for (size_t round = 0; round < 4; ++round) {
    ByteVec next[kSide];
#pragma GCC unroll 8
    for (size_t i = 0; i < kSide / 2; ++i) {
      next[2 * i] = hn::InterleaveLower(d, out[i], out[i + kSide / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(d, out[i], out[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kSide; ++i) out[i] = next[i];
  }
}

// Fills the block's columns for features `[feature, feature + width)`, which lie side by side, from
// one vector's worth of the `left` rows that remain.
void fill_columns(const FlatTrees& flat, size_t feature, size_t width, const uint8_t* bins,
                  size_t stride, size_t left, uint8_t* block) {
  const Bytes d;
  const uint32_t* columns = &flat.column_of[2 * feature];
  std::array<uint8_t, kSide * hn::MaxLanes(d)> padded;
  if (left < hn::Lanes(d) + kSide / 4) {  // The loads would pass the end.
    padded.fill(0);
    for (size_t row = 0; row < std::min(left, hn::Lanes(d)); ++row)
      std::memcpy(&padded[row * kSide], bins + row * stride, width);
    bins = padded.data();
    stride = kSide;
  }
  ByteVec features[kSide];
  transpose(bins, stride, features);
#pragma GCC unroll 16
  for (size_t i = 0; i < kSide; ++i) {
    if (i == width) break;
    if (columns[2 * i] != FlatTrees::kNoColumn) hn::StoreU(features[i], d, block + columns[2 * i]);
    if (columns[2 * i + 1] != FlatTrees::kNoColumn)
      hn::StoreU(hn::Sub(features[i], hn::Set(d, 1)), d, block + columns[2 * i + 1]);
  }
}

void add_to_impl(const FlatTrees& flat, const BinBlocks& bins, size_t rows, uint8_t* block,
                 float* scores) {
  const size_t lanes = hn::Lanes(Bytes());
  const size_t stride = bins.stride;
  const size_t features = flat.column_of.size() / 2;
  for (size_t first = 0; first < rows; first += kWays * lanes) {
    const size_t run = std::min(kWays * lanes, rows - first);
    for (size_t f = 0, width = 0; f < features; f += width) {
      width = std::min({kSide, stride - f % stride, features - f});
      const auto own = std::span(flat.column_of).subspan(2 * f, 2 * width);
      if (std::ranges::min(own) == FlatTrees::kNoColumn) continue;
      for (size_t row = first; row < first + run; row += lanes) {
        fill_columns(flat, f, width, bins.columns[f] + row * stride, stride, rows - row,
                     block + row - first);
      }
    }
    // The next rows arrive while these go down the trees.
    for (size_t f = 0; f < features && first + run < rows; f += stride) {
      for (size_t at = 0; at < run * stride; at += 64)
        __builtin_prefetch(bins.columns[f] + (first + run) * stride + at, 0, 2);
    }
    add_vectors(flat, block, run, scores + first);
  }
}

#endif

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(has_byte_vectors_impl);
HWY_EXPORT(add_to_impl);

bool FlatTrees::is_supported() { return HWY_DYNAMIC_DISPATCH(has_byte_vectors_impl)(); }

void FlatTrees::add_to(const BinBlocks& bins, size_t rows, std::span<std::byte> room,
                       float* scores) const {
  HEADRACE_CHECK(columns * kBlockRows <= room.size() && bins.stride >= 4);
  HWY_DYNAMIC_DISPATCH(add_to_impl)(*this, bins, rows, reinterpret_cast<uint8_t*>(room.data()),
                                    scores);
}

}  // namespace headrace
#endif
