#include "forest/histogram_kernels.h"

#include <cstring>
#include <utility>

#include "forest/binned_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "forest/histogram_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "core/compress-inl.h"
#include "core/lookup-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Appends to `picks.places` and `kept`, and returns how many.
template <class D>
HWY_INLINE size_t pick_vector(D d, size_t row, const NodeId* nodes, const GradientCode* codes,
                              const SlotTable& table, int32_t* places, int32_t* kept) {
  const hn::Rebind<uint16_t, D> d16;
  const auto in_level = hn::Sub(hn::PromoteTo(d, hn::LoadU(d16, nodes + row)),
                                hn::Set(d, static_cast<int>(table.begin)));
  const auto slot = lookup(d, table.slots.data(), table.size, hn::Max(in_level, hn::Zero(d)));
  const auto code = hn::LoadU(d, reinterpret_cast<const int32_t*>(codes + row));
  // Only kSkippedRow has the top bit of the hessian's field.
  const auto wanted =
      hn::Gt(hn::Or(hn::Or(in_level, slot), hn::ShiftLeft<16>(code)), hn::Set(d, -1));
  const auto rows = hn::Add(hn::Iota(d, 0), hn::Set(d, static_cast<int>(row)));
  store_chosen(d, hn::Or(hn::ShiftLeft<16>(slot), rows), wanted, places);
  store_chosen(d, code, wanted, kept);
  return hn::CountTrue(d, wanted);
}

void pick_rows_impl(size_t rows, const NodeId* nodes, const GradientCode* codes,
                    const SlotTable& table, RunPicks& picks) {
  const hn::CappedTag<int32_t, 16> d;
  std::array<int32_t, kRunRows + 16> kept;
  size_t count = 0;
  size_t row = 0;
  for (; row + hn::Lanes(d) <= rows; row += hn::Lanes(d)) {
    // The next runs', which the hardware would forget while rows are added.
    __builtin_prefetch(codes + row + 2 * kRunRows, 0, 2);
    __builtin_prefetch(nodes + row + 2 * kRunRows, 0, 2);
    count += pick_vector(d, row, nodes, codes, table, &picks.places[count], &kept[count]);
  }
  for (; row < rows; ++row) {
    count += pick_vector(hn::CappedTag<int32_t, 1>(), row, nodes, codes, table,
                         &picks.places[count], &kept[count]);
  }
  hn::StoreU(hn::Zero(d), d, &kept[count]);

  const hn::CappedTag<int64_t, 8> wide;
  const hn::Rebind<int32_t, decltype(wide)> narrow;
  auto outliers = hn::FirstN(narrow, 0);
  for (size_t i = 0; i < count; i += hn::Lanes(wide)) {
    const auto code = hn::LoadU(narrow, &kept[i]);
    const auto gradient = hn::ShiftRight<16>(code);
    const auto low = hn::Or(hn::ShiftLeft<16>(code), hn::Set(narrow, 1));
    const auto beyond = hn::Or(hn::Gt(hn::Abs(gradient), hn::Set(narrow, kGradientRange)),
                               hn::Gt(low, hn::Set(narrow, kHessianRange << 16 | 1)));
    outliers = hn::Or(outliers, beyond);
    hn::StoreU(hn::Or(hn::ShiftLeft<39>(hn::PromoteTo(wide, hn::IfThenZeroElse(beyond, gradient))),
                      hn::PromoteTo(wide, hn::IfThenElse(beyond, hn::Set(narrow, 1), low))),
               wide, &picks.packed[i]);
  }
  picks.count = count;
  picks.has_outliers = !hn::AllFalse(narrow, outliers);
}

size_t keep_entries_impl(std::span<const SparseEntry> entries, const RowBits& wanted,
                         SparseEntry* kept) {
  const hn::CappedTag<int32_t, 16> d;
  constexpr size_t kWords = SparseBins::kBlockRows / 32;
  const auto* words = reinterpret_cast<const int32_t*>(wanted.data());
  size_t count = 0;
  size_t i = 0;
  for (; hn::Lanes(d) >= kWords && i + hn::Lanes(d) <= entries.size(); i += hn::Lanes(d)) {
    __builtin_prefetch(&entries[i] + kRunRows);
    const auto entry = hn::LoadU(d, reinterpret_cast<const int32_t*>(&entries[i]));
    const auto word =
        lookup<1>(d, words, hn::And(hn::ShiftRight<5>(entry), hn::Set(d, kWords - 1)));
    const auto is_kept = hn::TestBit(word >> hn::And(entry, hn::Set(d, 31)), hn::Set(d, 1));
    store_chosen(d, entry, is_kept, reinterpret_cast<int32_t*>(kept + count));
    count += hn::CountTrue(d, is_kept);
  }
  for (; i < entries.size(); ++i) {
    const size_t row = SparseBins::row_of(kept[count] = entries[i]);
    count += wanted[row / 32] >> row % 32 & 1;
  }
  return count;
}

void unpack_impl(const HistogramShape& shape, uint64_t* packed, bool fresh, int64_t* histogram) {
  const hn::CappedTag<int64_t, 8> d;
  for (size_t f = 0; f < shape.features(); ++f) {
    const auto [out, cells] = FeatureHistogram(histogram, shape, f);
    auto* in = reinterpret_cast<int64_t*>(packed +
                                          (shape.is_sparse() ? shape.start(f) : f * kPackedCells));
    for (size_t i = 0; i < cells; i += hn::Lanes(d)) {
      const auto cell = hn::LoadU(d, in + i);
      hn::StoreU(hn::Zero(d), d, in + i);
      auto gradient = hn::ShiftRight<39>(cell);
      auto hessian = hn::And(hn::ShiftRight<16>(cell), hn::Set(d, (1 << 23) - 1));
      auto rows = hn::And(cell, hn::Set(d, 0xFFFF));
      if (!fresh) {
        gradient = hn::Add(gradient, hn::LoadU(d, out + i));
        hessian = hn::Add(hessian, hn::LoadU(d, out + cells + i));
        rows = hn::Add(rows, hn::LoadU(d, out + 2 * cells + i));
      }
      hn::StoreU(gradient, d, out + i);
      hn::StoreU(hessian, d, out + cells + i);
      hn::StoreU(rows, d, out + 2 * cells + i);
    }
  }
}

void make_cumulative_impl(FeatureHistogram feature) {
  const hn::CappedTag<int64_t, 8> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto from_below = [&](auto v, int64_t by) HWY_ATTR {
    const auto from = hn::Sub(hn::Iota(d, 0), hn::Set(d, by));
    return hn::IfThenZeroElse(
        hn::Lt(from, hn::Zero(d)),
        hn::TableLookupLanes(v, hn::IndicesFromVec(d, hn::Max(from, hn::Zero(d)))));
  };
  const auto last = hn::IndicesFromVec(d, hn::Set(d, lanes - 1));
  for (int64_t* cell = feature.data; cell < feature.data + 3 * feature.cells;) {
    auto before = hn::Zero(d);
    for (const int64_t* end = cell + feature.cells; cell < end; cell += lanes) {
      auto sums = hn::LoadU(d, cell);
#pragma GCC unroll 3
      for (int64_t by = 1; by < lanes; by *= 2) sums = hn::Add(sums, from_below(sums, by));
      hn::StoreU(hn::Add(sums, before), d, cell);
      before = hn::Add(before, hn::TableLookupLanes(sums, last));
    }
  }
}

void subtract_impl(size_t size, const int64_t* part, int64_t* whole) {
  const hn::CappedTag<int64_t, 8> d;
  for (size_t i = 0; i < size; i += hn::Lanes(d)) {
    hn::StoreU(hn::Sub(hn::LoadU(d, whole + i), hn::LoadU(d, part + i)), d, whole + i);
  }
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
namespace {

constexpr size_t kWidestPart = 16;

template <class T>
T load(const uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <size_t kStride>
size_t stage_rows_of(const RunPicks& picks, size_t i, const uint8_t* bins, Stage* stages) {
  for (const size_t count = picks.count; i < count;) {
    Stage& stage = stages[picks.slot(i)];
    uint8_t* out = stage.next;
    const bool fills = (stage.next = out + staged_row_bytes(kStride)) == stage.end;
    __builtin_prefetch(out + 192, 1);
    std::memcpy(out, bins + picks.row(i) * kStride, kStride);
    std::memcpy(out + kStride, &picks.packed[i++], sizeof(int64_t));
    if (fills) break;
  }
  return i;
}

template <size_t kWidth>
HWY_INLINE void add_row(const uint8_t* bins, uint64_t gradient, uint64_t* packed) {
#pragma GCC unroll 4
  for (size_t f = 0; f < kWidth; f += 4) {
    // Loads are the bottleneck, so bins are taken four at a time.
    const size_t four = load<uint32_t>(bins + f);
    (packed + f * kPackedCells)[four & 0xFF] += gradient;
    (packed + (f + 1) * kPackedCells)[four >> 8 & 0xFF] += gradient;
    (packed + (f + 2) * kPackedCells)[four >> 16 & 0xFF] += gradient;
    (packed + (f + 3) * kPackedCells)[four >> 24] += gradient;
  }
}

// Calls `add(i)` for each row, and prefetches a line with each for as long as there are some.
template <class Add>
HWY_INLINE void sweep(size_t rows, Lookahead& ahead, Add add) {
  const size_t lines = std::min<size_t>(rows, std::max<ptrdiff_t>(ahead.end - ahead.next, 0) / 64);
  const uint8_t* next = std::exchange(ahead.next, ahead.next + 64 * lines);
  for (size_t i = 0; i < rows; ++i) {
    add(i);
    if (i < lines) __builtin_prefetch(next + 64 * i, 0, 2);
  }
}

// Calls `use(first feature, width as a constant)` for parts of a row. With more features at a time
// their cells would not stay in the first-level cache. With fewer, adds to a frequent bin would
// wait for each other.
template <class Use>
void for_each_part(size_t stride, Use use) {
  for (size_t f = 0, parts = divide_up(stride, kWidestPart); parts > 0; --parts) {
    const size_t width = round_up(divide_up(stride - f, parts), 4);
    with_multiple<kWidestPart, 4>(width, [&](auto fixed) { use(f, fixed); });
    f += width;
  }
}

}  // namespace

HWY_EXPORT(pick_rows_impl);
HWY_EXPORT(keep_entries_impl);
HWY_EXPORT(unpack_impl);
HWY_EXPORT(make_cumulative_impl);
HWY_EXPORT(subtract_impl);

void pick_rows(size_t rows, const NodeId* nodes, const GradientCode* codes, const SlotTable& slots,
               RunPicks& picks) {
  HEADRACE_CHECK(rows <= kRunRows);
  HWY_DYNAMIC_DISPATCH(pick_rows_impl)(rows, nodes, codes, slots, picks);
}

size_t stage_rows(size_t stride, const RunPicks& picks, size_t first, const uint8_t* bins,
                  Stage* stages) {
  return with_stride(stride, [&](auto fixed) {
    return stage_rows_of<decltype(fixed)::value>(picks, first, bins, stages);
  });
}

void accumulate(size_t stride, const uint8_t* staged, size_t rows, uint64_t* packed,
                Lookahead& ahead) {
  for_each_part(stride, [&](size_t f, auto width) {
    sweep(rows, ahead, [=, bins = staged + f, cells = packed + f * kPackedCells](size_t i) {
      const uint8_t* row = bins + i * staged_row_bytes(stride);
      add_row<width>(row, load<uint64_t>(row + stride - f), cells);
    });
  });
}

void accumulate_picks(size_t stride, const RunPicks& picks, const uint8_t* bins, size_t cells,
                      uint64_t* packed, Lookahead& ahead) {
  for_each_part(stride, [&](size_t f, auto width) {
    sweep(picks.count, ahead,
          [=, &picks, bins = bins + f, packed = packed + f * kPackedCells](size_t i) {
            add_row<width>(bins + picks.row(i) * stride, picks.packed[i],
                           packed + picks.slot(i) * cells);
          });
  });
}

size_t keep_entries(std::span<const SparseEntry> entries, const RowBits& wanted,
                    SparseEntry* kept) {
  return HWY_DYNAMIC_DISPATCH(keep_entries_impl)(entries, wanted, kept);
}

void unpack(const HistogramShape& shape, uint64_t* packed, bool fresh, int64_t* histogram) {
  HWY_DYNAMIC_DISPATCH(unpack_impl)(shape, packed, fresh, histogram);
}

void make_cumulative(const FeatureHistogram& feature) {
  HWY_DYNAMIC_DISPATCH(make_cumulative_impl)(feature);
}

void subtract(const FeatureHistogram& part, const FeatureHistogram& whole) {
  HWY_DYNAMIC_DISPATCH(subtract_impl)(3 * part.cells, part.data, whole.data);
}

}  // namespace headrace
#endif
