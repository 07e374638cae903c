#include <algorithm>
#include <cstring>
#include <numeric>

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
void add_block_impl(const FlatTrees& /*flat*/, const uint8_t* /*block*/, size_t /*rows*/,
                    float* /*scores*/) {}

#else

using Bytes = hn::CappedTag<uint8_t, 64>;
using ByteVec = hn::Vec<Bytes>;
// Vectors that share the loads of a split's constants.
constexpr size_t kWays = 4;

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

void add_block_impl(const FlatTrees& flat, const uint8_t* block, size_t rows, float* scores) {
  const size_t step = kWays * hn::Lanes(Bytes());
  for (size_t first = 0; first < rows; first += step) {
    add_vectors(flat, block + first, std::min(step, rows - first), scores + first);
  }
}

#endif

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
namespace {

void load_words(const uint8_t* __restrict bins, size_t stride, size_t rows, uint32_t* words) {
#pragma GCC unroll 8
  for (size_t row = 0; row < rows; ++row) std::memcpy(words + row, bins + row * stride, 4);
}

void take_bytes(const uint32_t* __restrict words, uint32_t byte, uint32_t turn, uint8_t* out) {
  for (size_t row = 0; row < FlatTrees::kBlockRows; ++row) {
    out[row] = static_cast<uint8_t>((words[row] >> 8 * byte) - turn);
  }
}

}  // namespace

HWY_EXPORT(has_byte_vectors_impl);
HWY_EXPORT(add_block_impl);

bool FlatTrees::is_supported() { return HWY_DYNAMIC_DISPATCH(has_byte_vectors_impl)(); }

void FlatTrees::add_to(const BinBlocks& bins, size_t rows, std::span<std::byte> room,
                       float* scores) const {
  HEADRACE_CHECK(columns.size() * kBlockRows <= room.size());
  auto* block = reinterpret_cast<uint8_t*>(room.data());
  std::vector<uint32_t> order(columns.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](uint32_t i) { return columns[i]; });
  std::array<uint32_t, kBlockRows> words{};
  for (size_t first = 0; first < rows; first += kBlockRows) {
    const size_t run = std::min(kBlockRows, rows - first);
    // One scattered load brings four features, and vectors then part them.
    uint32_t held = UINT32_MAX;
    for (const uint32_t i : order) {
      const uint32_t feature = columns[i] / 2;
      if (std::exchange(held, feature / 4) != feature / 4) {
        load_words(bins.columns[feature - feature % 4] + first * bins.stride, bins.stride, run,
                   words.data());
      }
      take_bytes(words.data(), feature % 4, columns[i] % 2, block + i * kBlockRows);
    }
    HWY_DYNAMIC_DISPATCH(add_block_impl)(*this, block, run, scores + first);
  }
}

}  // namespace headrace
#endif
