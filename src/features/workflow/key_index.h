// Numbers keys in the order in which they come, in memory. A key of up to eight bytes lies in its
// slot, so finding it touches one cache line.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "core/budget.h"
#include "features/workflow/key_coding.h"

namespace headrace {

/// `find` may be called from several threads. The caller accounts for the memory.
class KeyIndex {
 public:
  static constexpr uint32_t kNotFound = UINT32_MAX;
  static constexpr size_t kMostKeys = size_t{1} << 30;

  /// What a key takes beside its slot.
  static size_t long_bytes_of(std::string_view key) { return key.size() > 8 ? key.size() + 4 : 0; }
  static size_t bytes_for(size_t keys, size_t long_bytes) {
    return slots_for(keys) * sizeof(Entry) + long_bytes;
  }

  size_t size() const { return size_; }
  size_t long_bytes() const { return long_bytes_; }
  size_t capacity() const { return capacity_; }
  size_t long_capacity() const { return long_capacity_; }
  /// `insert` needs this room. While it grows, the index holds the old and the new.
  void reserve(size_t keys, size_t long_bytes);

  void insert(const KeyBatch& keys, std::span<uint32_t> numbers);
  void find(const KeyBatch& keys, std::span<uint32_t> numbers) const;
  /// In no fixed order.
  void for_each(const std::function<void(std::string_view key, uint32_t number)>& visit) const;

 private:
  // A free slot has tag 0, a short key its size plus 1, and a long one a hash with the top bit set.
  // The word is the short key, or where the long one starts.
  struct Entry {
    uint64_t word;
    uint32_t tag;
    uint32_t number;
  };

  static size_t slots_for(size_t keys) { return keys + keys / 2 + 8; }
  static Entry entry_for(std::string_view key);
  Entry* home_of(const Entry& entry) const;
  std::string_view long_key(const Entry& entry) const;
  template <class Use>
  void probe(const KeyBatch& keys, Use use) const;

  Pages entries_;
  Pages long_keys_;
  size_t slots_ = 0;
  size_t size_ = 0;
  size_t capacity_ = 0;
  size_t long_bytes_ = 0;
  size_t long_capacity_ = 0;
};

}  // namespace headrace
