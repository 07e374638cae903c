#include "data/loader/word_kernels.h"

#include <algorithm>
#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/loader/word_kernels.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

uint64_t any_bits_impl(const uint64_t* words, size_t size) {
  const hn::CappedTag<uint64_t, 8> d;
  auto bits = hn::Zero(d);
  size_t i = 0;
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) bits = hn::Or(bits, hn::LoadU(d, words + i));
  uint64_t lanes[8] = {};
  hn::StoreU(bits, d, lanes);
  uint64_t any = 0;
  for (const uint64_t lane : lanes) any |= lane;
  for (; i < size; ++i) any |= words[i];
  return any;
}

void copy_lines_impl(uint8_t* to, const uint8_t* from, size_t bytes) {
  const hn::CappedTag<uint8_t, 64> d;
  for (size_t i = 0; i < bytes; i += hn::Lanes(d)) hn::Stream(hn::LoadU(d, from + i), d, to + i);
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(any_bits_impl);
HWY_EXPORT(copy_lines_impl);

static_assert(std::endian::native == std::endian::little);

size_t narrow_width(std::span<const uint64_t> words) {
  const uint64_t any = HWY_DYNAMIC_DISPATCH(any_bits_impl)(words.data(), words.size());
  return (std::bit_width(any | 1) + 7) / 8;
}

void narrow(std::span<const uint64_t> words, size_t width, std::byte* out) {
#pragma GCC unroll 4
  for (size_t i = 0; i < words.size(); ++i)
    std::memcpy(out + i * width, &words[i], sizeof words[i]);
}

void copy_past_cache(std::byte* to, const std::byte* from, size_t bytes) {
  constexpr size_t kLine = 64;
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kLine);
  const size_t end = head + (bytes - head) / kLine * kLine;
  std::memcpy(to, from, head);
  HWY_DYNAMIC_DISPATCH(copy_lines_impl)(reinterpret_cast<uint8_t*>(to + head),
                                        reinterpret_cast<const uint8_t*>(from + head), end - head);
  std::memcpy(to + end, from + end, bytes - end);
}

void finish_copies() { hwy::FlushStream(); }

}  // namespace headrace
#endif
