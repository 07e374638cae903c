#include "forest/histogram_kernels.h"

#include <cstring>
#include <type_traits>

#include "forest/binned_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "forest/histogram_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

void unpack_impl(const HistogramShape& shape, uint64_t* packed, bool fresh, int64_t* histogram) {
  const hn::CappedTag<int64_t, 8> d;
  for (size_t f = 0; f < shape.features(); ++f) {
    const auto [out, cells] = FeatureHistogram(histogram, shape, f);
    auto* in = reinterpret_cast<int64_t*>(packed + f * kPackedCells);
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

// Calls `use` with the stride as a constant, so that copies and addresses are fixed.
template <size_t kStride = 4, class Use>
auto with_stride(size_t stride, Use use) {
  if constexpr (kStride < kMaxStride) {
    if (stride != kStride) return with_stride<kStride + 4>(stride, use);
  }
  return use(std::integral_constant<size_t, kStride>());
}

template <size_t kStride>
size_t stage_rows_of(std::span<const Pick> picks, const uint8_t* bins, const GradientCode* codes,
                     Stage* stages) {
  for (size_t i = 0; i < picks.size(); ++i) {
    const size_t row = picks[i] & 0xFFFF;
    Stage& stage = stages[picks[i] >> 16];
    uint8_t* out = stage.next;
    const bool fills = out + staged_row_bytes(kStride) == stage.end;
    const GradientCode code = codes[row];
    stage.next = out + staged_row_bytes(kStride);
    __builtin_prefetch(out + 192, 1);
    std::memcpy(out, bins + row * kStride, kStride);
    uint64_t packed = pack(code);
    if (fills || !is_in_range(code)) [[unlikely]] {
      if (!is_in_range(code)) packed = pack(0);
      std::memcpy(out + kStride, &packed, sizeof packed);
      return i + 1;
    }
    std::memcpy(out + kStride, &packed, sizeof packed);
  }
  return picks.size();
}

// A few features at a time, so that their cells stay in the first-level cache.
template <size_t kWidth>
void sweep(const uint8_t* bins, const uint8_t* gradients, size_t row_bytes, size_t rows,
           uint64_t* packed, Lookahead& ahead) {
  const uint8_t* next = ahead.next;
  const uint8_t* const end = ahead.end;
  for (size_t at = 0; at < rows * row_bytes; at += row_bytes) {
    const auto gradient = load<uint64_t>(gradients + at);
#pragma GCC unroll 4
    for (size_t f = 0; f < kWidth; f += 4) {
      const auto four = load<uint32_t>(bins + at + f);
      uint64_t* cells = packed + f * kPackedCells;
      cells[four & 0xFF] += gradient;
      cells[kPackedCells + (four >> 8 & 0xFF)] += gradient;
      cells[2 * kPackedCells + (four >> 16 & 0xFF)] += gradient;
      cells[3 * kPackedCells + (four >> 24)] += gradient;
    }
    if (next < end) {
      __builtin_prefetch(next, 0, 2);
      next += 32;
    }
  }
  ahead.next = next;
}

}  // namespace

HWY_EXPORT(unpack_impl);
HWY_EXPORT(subtract_impl);

size_t pick_rows(size_t rows, const NodeId* nodes, const GradientCode* codes,
                 const uint16_t* slot_of_node, Pick* picks) {
  size_t count = 0;
#pragma GCC unroll 4
  for (size_t row = 0; row < rows; ++row) {
    const uint32_t slot = slot_of_node[nodes[row]];
    picks[count] = slot << 16 | static_cast<uint32_t>(row);
    // Only kSkippedRow has this bit of the hessian, and only kNoSlot has it of the slots.
    count += ~(slot | codes[row]) >> 15 & 1;
  }
  return count;
}

size_t stage_rows(size_t stride, std::span<const Pick> picks, const uint8_t* bins,
                  const GradientCode* codes, Stage* stages) {
  return with_stride(stride, [&](auto fixed) {
    return stage_rows_of<decltype(fixed)::value>(picks, bins, codes, stages);
  });
}

void accumulate(size_t stride, const uint8_t* staged, size_t rows, uint64_t* packed,
                Lookahead& ahead) {
  for (size_t f = 0; f < stride;) {
    const size_t left = stride - f;
    const size_t width = left == 4 || left == 12 ? left : 8;
    const auto run = width == 4 ? sweep<4> : width == 8 ? sweep<8> : sweep<12>;
    run(staged + f, staged + stride, staged_row_bytes(stride), rows, packed + f * kPackedCells,
        ahead);
    f += width;
  }
}

void unpack(const HistogramShape& shape, uint64_t* packed, bool fresh, int64_t* histogram) {
  HWY_DYNAMIC_DISPATCH(unpack_impl)(shape, packed, fresh, histogram);
}

void make_cumulative(const HistogramShape& shape, int64_t* histogram) {
  for (size_t f = 0; f < shape.features(); ++f) {
    const FeatureHistogram feature(histogram, shape, f);
    Sums total;
    for (size_t bin = 0; bin < feature.cells; ++bin) feature.set(bin, total = total + feature[bin]);
  }
}

void subtract(const HistogramShape& shape, const int64_t* part, int64_t* whole) {
  HWY_DYNAMIC_DISPATCH(subtract_impl)(shape.size(), part, whole);
}

}  // namespace headrace
#endif
