#include <algorithm>

#include "core/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/random_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE hn::Vec<D> mix32(D d, hn::Vec<D> x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(d, 0x85EBCA6BU));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(d, 0xC2B2AE35U));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

// Two keyed rounds: with one, the streams of two keys would be shifts of each other.
template <class D>
HWY_INLINE void draw(D d, uint64_t key, uint32_t first, uint32_t* out) {
  const auto counter = hn::Add(hn::Iota(d, 0), hn::Set(d, first + static_cast<uint32_t>(key)));
  const auto keyed = hn::Xor(mix32(d, counter), hn::Set(d, static_cast<uint32_t>(key >> 32)));
  hn::StoreU(mix32(d, keyed), d, out);
}

void random_bits_impl(uint64_t key, uint32_t first, uint32_t n, uint32_t* out) {
  const hn::ScalableTag<uint32_t> d;
  const auto lanes = static_cast<uint32_t>(hn::Lanes(d));
  uint32_t i = 0;
  for (; i + lanes <= n; i += lanes) draw(d, key, first + i, out + i);
  for (; i < n; ++i) draw(hn::CappedTag<uint32_t, 1>(), key, first + i, out + i);
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(random_bits_impl);

void random_bits(uint64_t key, uint64_t first, std::span<uint32_t> out) {
  // Lanes hold 32 bits, so the counter's high bits go into the key.
  constexpr uint64_t kRun = uint64_t{1} << 31;
  while (!out.empty()) {
    const auto n = static_cast<uint32_t>(std::min<uint64_t>(out.size(), kRun - first % kRun));
    HWY_DYNAMIC_DISPATCH(random_bits_impl)
    (combine(key, first / kRun), static_cast<uint32_t>(first % kRun), n, out.data());
    first += n;
    out = out.subspan(n);
  }
}

}  // namespace headrace
#endif
