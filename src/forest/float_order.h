// Floats as integers that sort as they do.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace headrace {

/// -0 comes before 0.
inline uint32_t to_ordered(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits >> 31) != 0 ? ~bits : bits | 1U << 31;
}

inline float from_ordered(uint32_t key) {
  return std::bit_cast<float>((key >> 31) != 0 ? key ^ 1U << 31 : ~key);
}

/// For sorting bins: the top 24 bits of `value`'s order, above an `index` below 256.
inline uint32_t bin_sort_key(double value, size_t index) {
  return (to_ordered(static_cast<float>(value)) & ~0xFFU) | static_cast<uint32_t>(index);
}

}  // namespace headrace
