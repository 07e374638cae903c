#include "embedding/row_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "embedding/row_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "core/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {

template <class Body>
HWY_INLINE void for_records(ValueType type, size_t dim, std::span<const std::byte* const> records,
                            Body body) {
  const size_t bytes = dim * (type == ValueType::kFloat32 ? 4 : 2);
  for (size_t ahead = 0; ahead < records.size() + kFetchAhead; ++ahead) {
    if (ahead < records.size() && records[ahead] != nullptr) prefetch(records[ahead], bytes);
    const size_t k = ahead - kFetchAhead;
    if (ahead >= kFetchAhead && records[k] != nullptr) body(k, records[k]);
  }
}

void read_row_impl(ValueType type, size_t dim, const std::byte* row, float* out) {
  with_type(type, [=]<class T>(T) HWY_ATTR {
    for_lanes(
        dim, [=](auto d, size_t i) HWY_ATTR { hn::StoreU(load<T::value>(d, row, i), d, out + i); });
  });
}

void read_rows_impl(ValueType type, size_t dim, std::span<const std::byte* const> records,
                    float* out) {
  with_type(type, [=]<class T>(T) HWY_ATTR {
    for_records(T::value, dim, records, [=](size_t k, const std::byte* row) HWY_ATTR {
      for_lanes(dim, [=](auto d, size_t i)
                         HWY_ATTR { hn::StoreU(load<T::value>(d, row, i), d, out + k * dim + i); });
    });
  });
}

void add_rows_impl(ValueType type, size_t dim, std::span<const std::byte* const> records,
                   const float* scales, float* const* sums) {
  with_type(type, [=]<class T>(T) HWY_ATTR {
    for_records(T::value, dim, records, [=](size_t k, const std::byte* row) HWY_ATTR {
      for_lanes(dim, [row, scale = scales[k], sum = sums[k]](auto d, size_t i) HWY_ATTR {
        const auto term = hn::Mul(hn::Set(d, scale), load<T::value>(d, row, i));
        hn::StoreU(hn::Add(hn::LoadU(d, sum + i), term), d, sum + i);
      });
    });
  });
}

// The sums stay in registers. A second vector lies against the end of the row, so that a row of
// up to two vectors takes one walk.
template <class D>
HWY_INLINE void sum_chain_in(D d, size_t dim, const float* rows, const uint32_t* next,
                             uint32_t first, size_t count, float* sum) {
  for (size_t start = 0; start < dim; start += 2 * hn::Lanes(d)) {
    const size_t low = std::min(start, dim - hn::Lanes(d));
    const size_t high = std::min(start + hn::Lanes(d), dim - hn::Lanes(d));
    auto lows = hn::Zero(d);
    auto highs = hn::Zero(d);
    size_t place = first;
    for (size_t i = 0; i < count; ++i, place = next[place]) {
      lows = hn::Add(lows, hn::LoadU(d, rows + place * dim + low));
      highs = hn::Add(highs, hn::LoadU(d, rows + place * dim + high));
    }
    hn::StoreU(lows, d, sum + low);
    hn::StoreU(highs, d, sum + high);
  }
}

void sum_chain_impl(size_t dim, const float* rows, const uint32_t* next, uint32_t first,
                    size_t count, float* sum) {
  const hn::ScalableTag<float> full;
  if (dim >= hn::Lanes(full)) return sum_chain_in(full, dim, rows, next, first, count, sum);
  if (dim >= 4) return sum_chain_in(hn::CappedTag<float, 4>(), dim, rows, next, first, count, sum);
  sum_chain_in(hn::CappedTag<float, 1>(), dim, rows, next, first, count, sum);
}

void store_row_impl(ValueType type, size_t dim, const float* row, const uint32_t* noise,
                    std::byte* record) {
  with_type(type, [=]<class T>(T) HWY_ATTR {
    for_lanes(dim, [=](auto d, size_t i) HWY_ATTR {
      store<T::value>(d, hn::LoadU(d, row + i), noise != nullptr ? noise + i : nullptr, record, i);
    });
  });
}

// The normal draw is the sum of four uniform ones of 16 bits, which needs no logarithm.
template <class D>
HWY_INLINE hn::Vec<D> draw(D d, const uint32_t* bits, const uint32_t* more_bits) {
  const Bits<D> di;
  const auto first = hn::LoadU(di, reinterpret_cast<const int32_t*>(bits));
  if (more_bits == nullptr) {
    const auto odd = hn::Or(hn::ShiftRight<7>(first), hn::Set(di, 1));
    return hn::Mul(hn::ConvertTo(d, odd), hn::Set(d, 0x1p-24F));
  }
  const auto second = hn::LoadU(di, reinterpret_cast<const int32_t*>(more_bits));
  auto sum = hn::Add(hn::ShiftRight<16>(first), hn::ShiftRight<16>(second));
  sum = hn::Add(sum, hn::ShiftRight<16>(hn::ShiftLeft<16>(first)));
  sum = hn::Add(sum, hn::ShiftRight<16>(hn::ShiftLeft<16>(second)));
  return hn::Mul(hn::ConvertTo(d, hn::Add(sum, hn::Set(di, 2))), hn::Set(d, 1.7320508F / 65536));
}

void store_draws_impl(ValueType type, size_t dim, bool is_normal, float scale, const uint32_t* bits,
                      std::byte* record) {
  with_type(type, [=]<class T>(T) HWY_ATTR {
    for_lanes(dim, [=](auto d, size_t i) HWY_ATTR {
      const auto unit = draw(d, bits + i, is_normal ? bits + dim + i : nullptr);
      store<T::value>(d, hn::Mul(unit, hn::Set(d, scale)), nullptr, record, i);
    });
  });
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(read_row_impl);
HWY_EXPORT(read_rows_impl);
HWY_EXPORT(add_rows_impl);
HWY_EXPORT(sum_chain_impl);
HWY_EXPORT(store_row_impl);
HWY_EXPORT(store_draws_impl);

void read_row(ValueType type, size_t dim, const std::byte* record, float* out) {
  HWY_DYNAMIC_DISPATCH(read_row_impl)(type, dim, record, out);
}

void read_rows(ValueType type, size_t dim, std::span<const std::byte* const> records, float* out) {
  HWY_DYNAMIC_DISPATCH(read_rows_impl)(type, dim, records, out);
}

void add_rows(ValueType type, size_t dim, std::span<const std::byte* const> records,
              const float* scales, float* const* sums) {
  HWY_DYNAMIC_DISPATCH(add_rows_impl)(type, dim, records, scales, sums);
}

void sum_chain(size_t dim, const float* rows, const uint32_t* next, uint32_t first, size_t count,
               float* sum) {
  HWY_DYNAMIC_DISPATCH(sum_chain_impl)(dim, rows, next, first, count, sum);
}

void store_row(ValueType type, size_t dim, const float* row, const uint32_t* noise,
               std::byte* record) {
  HWY_DYNAMIC_DISPATCH(store_row_impl)(type, dim, row, noise, record);
}

void store_draws(ValueType type, size_t dim, bool is_normal, float scale, const uint32_t* bits,
                 std::byte* record) {
  HWY_DYNAMIC_DISPATCH(store_draws_impl)(type, dim, is_normal, scale, bits, record);
}

}  // namespace headrace
#endif
