#include "forest/exchange_kernels.h"

#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "forest/exchange_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Wide = hn::CappedTag<int64_t, 8>;

// Both go through an array, since the bytes of a message are not aligned.
template <class T>
size_t narrow_to(const int64_t* sums, size_t count, std::byte* out) {
  const Wide d;
  const hn::Rebind<hwy::MakeUnsigned<T>, Wide> small;
  *out++ = std::byte{sizeof(T)};
  if constexpr (sizeof(T) == sizeof *sums) {
    std::memcpy(out, sums, count * sizeof(T));
  } else {
    for (size_t i = 0; i < count; i += hn::Lanes(d)) {
      std::array<hwy::MakeUnsigned<T>, 8> values;
      const auto bits = hn::BitCast(hn::RebindToUnsigned<Wide>(), hn::LoadU(d, sums + i));
      hn::StoreU(hn::TruncateTo(small, bits), small, values.data());
      std::memcpy(out + i * sizeof(T), values.data(), hn::Lanes(d) * sizeof(T));
    }
  }
  return 1 + count * sizeof(T);
}

size_t narrow_impl(const int64_t* sums, size_t count, std::byte* out) {
  const Wide d;
  // Has a bit set wherever a sum or, if it is negative, its complement has.
  auto any = hn::Zero(d);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto sum = hn::LoadU(d, sums + i);
    any = hn::Or(any, hn::Xor(sum, hn::BroadcastSignBit(sum)));
  }
  const int64_t bits = hn::GetLane(hn::MaxOfLanes(d, any));
  if (bits <= INT8_MAX) return narrow_to<int8_t>(sums, count, out);
  if (bits <= INT16_MAX) return narrow_to<int16_t>(sums, count, out);
  if (bits <= INT32_MAX) return narrow_to<int32_t>(sums, count, out);
  return narrow_to<int64_t>(sums, count, out);
}

template <class T>
HWY_INLINE hn::Vec<Wide> load_widened(const T* values) {
  const auto small = hn::LoadU(hn::Rebind<T, Wide>(), values);
  if constexpr (sizeof(T) == 8) {
    return small;
  } else if constexpr (sizeof(T) == 4) {
    return hn::PromoteTo(Wide(), small);
  } else {
    return hn::PromoteTo(Wide(), hn::PromoteTo(hn::Rebind<int32_t, Wide>(), small));
  }
}

template <class T>
size_t add_from(const std::byte* in, size_t count, int64_t* sums) {
  const Wide d;
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    std::array<T, 8> values;
    std::memcpy(values.data(), in + i * sizeof(T), hn::Lanes(d) * sizeof(T));
    hn::StoreU(hn::Add(hn::LoadU(d, sums + i), load_widened(values.data())), d, sums + i);
  }
  return 1 + count * sizeof(T);
}

size_t add_narrowed_impl(size_t width, const std::byte* in, size_t count, int64_t* sums) {
  if (width == 1) return add_from<int8_t>(in, count, sums);
  if (width == 2) return add_from<int16_t>(in, count, sums);
  if (width == 4) return add_from<int32_t>(in, count, sums);
  return width == 8 ? add_from<int64_t>(in, count, sums) : 0;
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(narrow_impl);
HWY_EXPORT(add_narrowed_impl);

size_t narrow(std::span<const int64_t> sums, std::byte* out) {
  return HWY_DYNAMIC_DISPATCH(narrow_impl)(sums.data(), sums.size(), out);
}

size_t add_narrowed(std::span<const std::byte> in, std::span<int64_t> sums) {
  const size_t width = in.empty() ? 0 : static_cast<size_t>(in[0]);
  if (in.size() <= width * sums.size()) return 0;
  return HWY_DYNAMIC_DISPATCH(add_narrowed_impl)(width, in.data() + 1, sums.size(), sums.data());
}

}  // namespace headrace
#endif
