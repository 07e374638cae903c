// Rows of floats or halves, in vectors. Rows may be short, so their tails matter.
#if defined(HEADRACE_CORE_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_CORE_LANES_INL_H
#undef HEADRACE_CORE_LANES_INL_H
#else
#define HEADRACE_CORE_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "core/math.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// Calls `body(d, i)` with tags of floats that together cover `[0, count)`.
template <class Body>
HWY_INLINE void for_lanes(size_t count, Body body) {
  const hn::ScalableTag<float> full;
  const hn::CappedTag<float, 4> four;
  size_t i = 0;
  for (; i + hn::Lanes(full) <= count; i += hn::Lanes(full)) body(full, i);
  for (; i + hn::Lanes(four) <= count; i += hn::Lanes(four)) body(four, i);
  for (; i < count; ++i) body(hn::CappedTag<float, 1>(), i);
}

// The halves are converted in integers, since Highway's own conversions round differently from one
// target to the next.
template <class D>
using Bits = hn::RebindToSigned<D>;

template <ValueType kType, class D>
HWY_INLINE hn::Vec<D> load(D d, const std::byte* row, size_t i) {
  if constexpr (kType == ValueType::kFloat32) {
    return hn::LoadU(d, reinterpret_cast<const float*>(row) + i);
  } else {
    const Bits<D> di;
    const auto half = hn::PromoteTo(
        di, hn::LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(row) + i));
    if constexpr (kType == ValueType::kBfloat16) return hn::BitCast(d, hn::ShiftLeft<16>(half));
    const auto size = hn::And(half, hn::Set(di, 0x7FFF));
    const auto bias = hn::IfThenElse(hn::Lt(size, hn::Set(di, 0x7C00)), hn::Set(di, 112 << 23),
                                     hn::Set(di, 224 << 23));
    const auto tiny = hn::BitCast(di, hn::Mul(hn::ConvertTo(d, size), hn::Set(d, 0x1p-24F)));
    const auto bits = hn::IfThenElse(hn::Lt(size, hn::Set(di, 0x400)), tiny,
                                     hn::Add(hn::ShiftLeft<13>(size), bias));
    return hn::BitCast(d, hn::Or(bits, hn::ShiftLeft<16>(hn::Xor(half, size))));
  }
}

// Drops the last bits of `size`, which is not negative.
template <int kDropped, class DI>
HWY_INLINE hn::Vec<DI> round_off(DI di, hn::Vec<DI> size, const uint32_t* noise) {
  const auto added = noise != nullptr
                         ? hn::And(hn::LoadU(di, reinterpret_cast<const int32_t*>(noise)),
                                   hn::Set(di, (1 << kDropped) - 1))
                         : hn::Add(hn::And(hn::ShiftRight<kDropped>(size), hn::Set(di, 1)),
                                   hn::Set(di, (1 << (kDropped - 1)) - 1));
  return hn::ShiftRight<kDropped>(hn::Add(size, added));
}

template <ValueType kType, class D>
HWY_INLINE void store(D d, hn::Vec<D> value, const uint32_t* noise, std::byte* row, size_t i) {
  if constexpr (kType == ValueType::kFloat32) {
    hn::StoreU(value, d, reinterpret_cast<float*>(row) + i);
  } else {
    const Bits<D> di;
    const auto bits = hn::BitCast(di, value);
    const auto whole = hn::And(bits, hn::Set(di, 0x7FFFFFFF));
    const auto is_nan = hn::Gt(whole, hn::Set(di, 0x7F800000));
    const auto size = hn::Min(whole, hn::Set(di, 0x7F800000));
    auto half = hn::IfThenElse(is_nan, hn::Set(di, 0x7FC0), round_off<16>(di, size, noise));
    if constexpr (kType == ValueType::kFloat16) {
      const auto usual = hn::Sub(round_off<13>(di, size, noise), hn::Set(di, 112 << 10));
      // Beside 0.5, a float's last bit is worth as much as the smallest half.
      const auto tiny = hn::Sub(hn::BitCast(di, hn::Add(hn::BitCast(d, size), hn::Set(d, 0.5F))),
                                hn::Set(di, 126 << 23));
      half = hn::IfThenElse(hn::Lt(size, hn::Set(di, 113 << 23)), tiny, usual);
      half = hn::IfThenElse(is_nan, hn::Set(di, 0x7E00), hn::Min(half, hn::Set(di, 0x7C00)));
    }
    half = hn::Or(half, hn::And(hn::ShiftRight<16>(bits), hn::Set(di, 0x8000)));
    const hn::Rebind<uint16_t, D> narrow;
    hn::StoreU(hn::DemoteTo(narrow, half), narrow, reinterpret_cast<uint16_t*>(row) + i);
  }
}

template <class Body>
HWY_INLINE void with_type(ValueType type, Body body) {
  using enum ValueType;
  if (type == kFloat32) body(std::integral_constant<ValueType, kFloat32>());
  if (type == kFloat16) body(std::integral_constant<ValueType, kFloat16>());
  if (type == kBfloat16) body(std::integral_constant<ValueType, kBfloat16>());
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
