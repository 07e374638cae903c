#include <cstring>

#include "data/csv_records.h"
#include "data/values.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/bytes_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Every form that is respelled holds a space, tab or one of + - . / (all below '0'), or the T or F
// of a boolean.
template <class D>
HWY_INLINE bool has_respelling_sign(D d, const uint8_t* bytes) {
  const auto v = hn::LoadU(d, bytes);
  const auto in_range = hn::Lt(v, hn::Set(d, '0'));
  const auto letter = hn::Or(hn::Eq(v, hn::Set(d, 'T')), hn::Eq(v, hn::Set(d, 'F')));
  return !hn::AllFalse(d, hn::Or(in_range, letter));
}

bool may_need_respelling_impl(const uint8_t* bytes, size_t size) {
  const hn::ScalableTag<uint8_t> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) {
    if (has_respelling_sign(d, bytes + i)) return true;
  }
  for (; i < size; ++i) {
    if (has_respelling_sign(hn::CappedTag<uint8_t, 1>(), bytes + i)) return true;
  }
  return false;
}

bool mark_special_bytes_impl(const uint8_t* bytes, size_t words, uint8_t separator,
                             uint64_t* marks) {
  const hn::CappedTag<uint8_t, 64> d;
  auto all = hn::Zero(d);
  for (size_t word = 0; word < words; ++word) {
    uint64_t mark = 0;
    for (size_t i = 0; i < 64; i += hn::Lanes(d)) {
      const auto v = hn::LoadU(d, bytes + word * 64 + i);
      const auto ends = hn::Or(hn::Eq(v, hn::Set(d, '\n')), hn::Eq(v, hn::Set(d, '\r')));
      const auto others = hn::Or(hn::Eq(v, hn::Set(d, separator)), hn::Eq(v, hn::Set(d, '"')));
      uint64_t bits = 0;
      hn::StoreMaskBits(d, hn::Or(ends, others), reinterpret_cast<uint8_t*>(&bits));
      mark |= bits << i;
      all = hn::Or(all, v);
    }
    marks[word] = mark;
  }
  return hn::AllFalse(d, hn::TestBit(all, hn::Set(d, 0x80)));
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(may_need_respelling_impl);
HWY_EXPORT(mark_special_bytes_impl);

bool may_need_respelling(std::string_view bytes) {
  return HWY_DYNAMIC_DISPATCH(may_need_respelling_impl)(
      reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

bool mark_special_bytes(const char* bytes, char separator, std::span<uint64_t> marks) {
  return HWY_DYNAMIC_DISPATCH(mark_special_bytes_impl)(reinterpret_cast<const uint8_t*>(bytes),
                                                       marks.size(), separator, marks.data());
}

}  // namespace headrace
#endif
