// Packing a vector's chosen lanes, for kernels. Highway includes this once for each target.
#ifndef HEADRACE_CORE_COMPRESS_ORDERS
#define HEADRACE_CORE_COMPRESS_ORDERS

#include <array>
#include <cstdint>

namespace headrace {

/// For each mask of eight lanes, the lanes that are set, in four bits each.
inline constexpr auto kCompressOrders = [] {
  std::array<int32_t, 256> orders{};
  for (int mask = 0; mask < 256; ++mask) {
    for (int lane = 7; lane >= 0; --lane) {
      if ((mask >> lane & 1) != 0) orders[mask] = orders[mask] << 4 | lane;
    }
  }
  return orders;
}();

}  // namespace headrace
#endif

#if defined(HEADRACE_CORE_COMPRESS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_CORE_COMPRESS_INL_H
#undef HEADRACE_CORE_COMPRESS_INL_H
#else
#define HEADRACE_CORE_COMPRESS_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {

/// Stores a whole vector of 32-bit lanes, with those of `mask` first. Highway's `CompressStore` is
/// microcoded on some CPUs, and on AVX2 its `Compress` copies a table to the stack in every call.
template <class D>
HWY_INLINE void store_chosen(D d, hwy::HWY_NAMESPACE::Vec<D> v, hwy::HWY_NAMESPACE::Mask<D> mask,
                             hwy::HWY_NAMESPACE::TFromD<D>* out) {
  namespace hn = hwy::HWY_NAMESPACE;
  if constexpr (hn::MaxLanes(D()) == 8) {
    const hn::RebindToSigned<D> di;
    std::array<uint8_t, 8> bits;
    hn::StoreMaskBits(d, mask, bits.data());
    const auto order = hn::Set(di, kCompressOrders[bits[0]]) >> hn::ShiftLeft<2>(hn::Iota(di, 0));
    hn::StoreU(hn::TableLookupLanes(v, hn::IndicesFromVec(d, hn::And(order, hn::Set(di, 7)))), d,
               out);
  } else {
    hn::StoreU(hn::Compress(v, mask), d, out);
  }
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
