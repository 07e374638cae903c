// A table lookup for each lane, for kernels. Highway includes this once for each target.
#if defined(HEADRACE_CORE_LOOKUP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_CORE_LOOKUP_INL_H
#undef HEADRACE_CORE_LOOKUP_INL_H
#else
#define HEADRACE_CORE_LOOKUP_INL_H
#endif

#include <hwy/highway.h>

#include <bit>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {

/// `table[index]`, for 32-bit items and indexes below `size`. The table must be readable up to a
/// multiple of the vector's length. A gather costs as much as a dozen shuffles, so a small table is
/// shuffled a vector at a time.
template <class D, class T>
HWY_INLINE hwy::HWY_NAMESPACE::Vec<D> lookup(
    D d, const T* table, size_t size,
    hwy::HWY_NAMESPACE::Vec<hwy::HWY_NAMESPACE::RebindToSigned<D>> index) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::RebindToSigned<D> di;
  const size_t lanes = hn::Lanes(d);
  if (lanes == 1 || size > 12 * lanes) return hn::GatherIndex(d, table, index);
  const auto within =
      hn::IndicesFromVec(d, hn::And(index, hn::Set(di, static_cast<int>(lanes - 1))));
  auto found = hn::TableLookupLanes(hn::LoadU(d, table), within);
  auto last = hn::Set(di, static_cast<int>(lanes - 1));
  for (size_t first = lanes; first < size; first += lanes) {
    found = hn::IfThenElse(hn::RebindMask(d, hn::Gt(index, last)),
                           hn::TableLookupLanes(hn::LoadU(d, table + first), within), found);
    last = hn::Add(last, hn::Set(di, static_cast<int>(lanes)));
  }
  return found;
}

/// The same for a table of `kVectors` vectors. Any other index gives one of its items.
template <size_t kVectors, class D>
HWY_INLINE hwy::HWY_NAMESPACE::Vec<D> lookup(D d, const int32_t* table,
                                             hwy::HWY_NAMESPACE::Vec<D> index) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int kLanes = hn::MaxLanes(D());
  if constexpr (kVectors == 1) {
    return hn::TableLookupLanes(hn::LoadU(d, table),
                                hn::IndicesFromVec(d, hn::And(index, hn::Set(d, kLanes - 1))));
  } else {
    constexpr int kLow = std::bit_ceil(kVectors) / 2;
    return hn::IfThenElse(hn::TestBit(index, hn::Set(d, kLow * kLanes)),
                          lookup<kVectors - kLow>(d, table + kLow * kLanes, index),
                          lookup<kLow>(d, table, index));
  }
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
