#include "forest/sample_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "forest/sample_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "core/compress-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Calls `step(d, row)` on whole vectors of 32-bit lanes, and then on single rows.
template <class Step>
HWY_INLINE void for_each_vector(size_t rows, Step step) {
  const hn::ScalableTag<int32_t> d;
  size_t row = 0;
  for (; row + hn::Lanes(d) <= rows; row += hn::Lanes(d)) step(d, row);
  for (; row < rows; ++row) step(hn::CappedTag<int32_t, 1>(), row);
}

template <class D>
HWY_INLINE void skip_unless(D d, hn::Mask<D> is_taken, uint8_t* skip) {
  const hn::Rebind<uint8_t, D> d8;
  const auto dropped = hn::DemoteTo(d8, hn::IfThenZeroElse(is_taken, hn::Set(d, 1)));
  hn::StoreU(hn::Or(hn::LoadU(d8, skip), dropped), d8, skip);
}

void sample_by_size_impl(GradientRun run, ChanceScale scale, const uint32_t* draws) {
  for_each_vector(run.rows, [&](auto di, size_t row) HWY_ATTR {
    const hn::Rebind<float, decltype(di)> d;
    const hn::RebindToUnsigned<decltype(di)> du;
    auto squares = hn::Zero(d);
    for (size_t k = 0, at = row; k < run.outputs; ++k, at += run.rows) {
      const auto g = hn::Mul(hn::LoadU(d, run.gradients + at), hn::Set(d, scale.gradient));
      const auto h = hn::Mul(hn::LoadU(d, run.hessians + at), hn::Set(d, scale.hessian));
      squares = hn::Add(squares, hn::Add(hn::Mul(g, g), hn::Mul(h, h)));
    }
    const auto chance = hn::Sqrt(hn::Min(squares, hn::Set(d, 1.0F)));
    // In (0, 1], so that a row that is taken has a chance of at least 2^-24.
    const auto bits = hn::BitCast(di, hn::ShiftRight<8>(hn::LoadU(du, draws + row)));
    const auto draw =
        hn::Mul(hn::ConvertTo(d, hn::Add(bits, hn::Set(di, 1))), hn::Set(d, 0x1p-24F));
    skip_unless(di, hn::RebindMask(di, hn::Le(draw, chance)), run.skip + row);
    const auto weight = hn::Div(hn::Set(d, 1.0F), hn::Max(chance, draw));
    for (size_t k = 0, at = row; k < run.outputs; ++k, at += run.rows) {
      hn::StoreU(hn::Mul(hn::LoadU(d, run.gradients + at), weight), d, run.gradients + at);
      hn::StoreU(hn::Mul(hn::LoadU(d, run.hessians + at), weight), d, run.hessians + at);
    }
  });
}

void sample_evenly_impl(GradientRun run, uint32_t limit, const uint32_t* draws) {
  for_each_vector(run.rows, [&](auto d, size_t row) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(d)> du;
    const auto is_above = hn::Gt(hn::LoadU(du, draws + row), hn::Set(du, limit));
    skip_unless(d, hn::RebindMask(d, hn::Not(is_above)), run.skip + row);
  });
}

size_t list_kept_rows_impl(size_t rows, const GradientCode* codes, uint32_t* kept) {
  size_t count = 0;
  for_each_vector(rows, [&](auto di, size_t row) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(di)> d;
    const auto is_kept = hn::Ne(hn::LoadU(d, codes + row), hn::Set(d, kSkippedRow));
    const auto numbers = hn::Add(hn::Iota(d, 0), hn::Set(d, static_cast<uint32_t>(row)));
    store_chosen(d, numbers, is_kept, kept + count);
    count += hn::CountTrue(d, is_kept);
  });
  return count;
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(sample_by_size_impl);
HWY_EXPORT(sample_evenly_impl);
HWY_EXPORT(list_kept_rows_impl);

void sample_by_size(const GradientRun& run, ChanceScale scale, const uint32_t* draws) {
  HWY_DYNAMIC_DISPATCH(sample_by_size_impl)(run, scale, draws);
}

void sample_evenly(const GradientRun& run, uint32_t limit, const uint32_t* draws) {
  HWY_DYNAMIC_DISPATCH(sample_evenly_impl)(run, limit, draws);
}

size_t list_kept_rows(size_t rows, const GradientCode* codes, uint32_t* kept) {
  return HWY_DYNAMIC_DISPATCH(list_kept_rows_impl)(rows, codes, kept);
}
}  // namespace headrace
#endif
