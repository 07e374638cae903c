#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "features/value_counts.h"

namespace headrace {

/// Finds a key's place among distinct keys, none of which is kMissingKey. Thread-safe.
class KeyPlaces {
 public:
  explicit KeyPlaces(std::span<const Key> keys = {})
      : size_(static_cast<uint32_t>(keys.size())),
        keys_(slots_for(keys.size()), kMissingKey),
        places_(keys_.size(), size_) {
    for (uint32_t i = 0; i < size_; ++i) {
      const size_t slot = slot_of(keys[i]);
      keys_[slot] = keys[i];
      places_[slot] = i;
    }
  }

  static size_t memory_bytes(size_t keys) { return slots_for(keys) * (sizeof(Key) + 4); }

  uint32_t size() const { return size_; }
  /// `size()` for any other key.
  uint32_t find(Key key) const { return places_[slot_of(key)]; }

 private:
  static size_t slots_for(size_t keys) { return std::bit_ceil(3 * keys + 1); }

  // The places of a vector are keys too, and may all have the same low bits.
  size_t slot_of(Key key) const {
    const size_t mask = keys_.size() - 1;
    size_t slot = (key * 0x9E3779B97F4A7C15) >> 32 & mask;
    // Zero if the slot holds this key or none: one branch that is seldom taken, not two that are.
    while (std::min(keys_[slot] ^ key, keys_[slot]) != 0) slot = (slot + 1) & mask;
    return slot;
  }

  uint32_t size_;
  std::vector<Key> keys_;
  std::vector<uint32_t> places_;
};

}  // namespace headrace
