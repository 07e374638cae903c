#include "forest/histogram_kernels.h"

#include <cstring>
#include <utility>

#include "forest/binned_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "forest/histogram_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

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
  // Not CompressStore, which is microcoded on some CPUs.
  hn::StoreU(hn::Compress(hn::Or(hn::ShiftLeft<16>(slot), rows), wanted), d, places);
  hn::StoreU(hn::Compress(code, wanted), d, kept);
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

// A few features at a time, so that their cells stay in the first-level cache.
template <size_t kWidth>
void sweep(const uint8_t* bins, size_t to_gradient, size_t row_bytes, size_t rows, uint64_t* packed,
           Lookahead& ahead) {
  const size_t step = ahead.end - ahead.next >= static_cast<ptrdiff_t>(32 * rows) ? 32 : 0;
  const uint8_t* next = step > 0 ? std::exchange(ahead.next, ahead.next + step * rows) : bins;
#pragma GCC unroll 2
  for (const uint8_t* end = bins + rows * row_bytes; bins < end; bins += row_bytes, next += step) {
    const auto gradient = load<uint64_t>(bins + to_gradient);
#pragma GCC unroll 2
    for (size_t f = 0; f < kWidth; f += 4) {
      // Loads are the bottleneck, so bins are taken four at a time.
      const size_t four = load<uint32_t>(bins + f);
      (packed + f * kPackedCells)[four & 0xFF] += gradient;
      (packed + (f + 1) * kPackedCells)[four >> 8 & 0xFF] += gradient;
      (packed + (f + 2) * kPackedCells)[four >> 16 & 0xFF] += gradient;
      (packed + (f + 3) * kPackedCells)[four >> 24] += gradient;
    }
    __builtin_prefetch(next, 0, 2);
  }
}

}  // namespace

HWY_EXPORT(pick_rows_impl);
HWY_EXPORT(unpack_impl);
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
  for (size_t f = 0; f < stride; f += 8) {
    const auto run = stride - f == 4 ? sweep<4> : sweep<8>;
    run(staged + f, stride - f, staged_row_bytes(stride), rows, packed + f * kPackedCells, ahead);
  }
}

void unpack(const HistogramShape& shape, uint64_t* packed, bool fresh, int64_t* histogram) {
  HWY_DYNAMIC_DISPATCH(unpack_impl)(shape, packed, fresh, histogram);
}

void make_cumulative(const FeatureHistogram& feature) {
  const FeatureHistogram own = feature;  // Or each store might change its number of cells.
  Sums total;
  for (size_t bin = 0; bin < own.cells; ++bin) own.set(bin, total = total + own[bin]);
}

void subtract(const FeatureHistogram& part, const FeatureHistogram& whole) {
  HWY_DYNAMIC_DISPATCH(subtract_impl)(3 * part.cells, part.data, whole.data);
}

}  // namespace headrace
#endif
