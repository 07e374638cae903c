// From the codes of one part's keys to their ids: open addressing in buckets of one cache line.
//
// A bucket holds whole codes, so a hit costs one line, and no value is reserved. It counts the
// codes that passed it because it was full, which ends a search without tombstones.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "embedding/keys.h"
#include "embedding/local/slab_array.h"

namespace headrace {

constexpr uint32_t kNoId = UINT32_MAX;

// Aligned, since threads insert into neighbours.
class alignas(64) CodeIndex {
 public:
  static constexpr unsigned kSlots = 5;

  struct alignas(64) Bucket {
    std::array<uint64_t, kSlots> codes;
    std::array<uint32_t, kSlots> ids;
    uint8_t used;     ///< A bit for each slot.
    uint16_t passed;  ///< Stays, once it is at its most.

    bool is_full() const { return used == (1U << kSlots) - 1; }
    /// A bit for each slot that holds `code`.
    unsigned matches(uint64_t code) const {
      const auto is = [&](unsigned slot) { return unsigned{codes[slot] == code} << slot; };
      return (is(0) | is(1) | is(2) | is(3) | is(4)) & used;
    }
  };

  size_t size() const { return size_; }
  const Bucket& home(uint64_t code) const { return buckets_[home_index(code)]; }

  /// The id under `code` that `accept` takes, or kNoId.
  template <class Accept>
  uint32_t find(uint64_t code, Accept accept) const {
    size_t index = home_index(code);
    for (size_t left = count_; left > 0; --left, index = after(index)) {
      const Bucket& bucket = buckets_[index];
      for (unsigned slots = bucket.matches(code); slots != 0; slots &= slots - 1) {
        if (const uint32_t id = bucket.ids[std::countr_zero(slots)]; accept(id)) return id;
      }
      if (bucket.passed == 0) break;
    }
    return kNoId;
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const Bucket& bucket : std::span(buckets_, count_)) {
      for (unsigned slots = bucket.used; slots != 0; slots &= slots - 1) {
        visit(bucket.codes[std::countr_zero(slots)], bucket.ids[std::countr_zero(slots)]);
      }
    }
  }

  /// Makes room for `size` codes in all. Each `part` grows at other sizes, so that parts that fill
  /// evenly do not all grow in the same call.
  void make_room(size_t size, size_t part, const Reserve& reserve);

  /// There must be room.
  void insert(uint64_t code, uint32_t id) {
    size_t index = home_index(code);
    for (; buckets_[index].is_full(); index = after(index)) {
      buckets_[index].passed += buckets_[index].passed < UINT16_MAX ? 1 : 0;
    }
    Bucket& bucket = buckets_[index];
    const int slot = std::countr_one(bucket.used);
    bucket.codes[slot] = code;
    bucket.ids[slot] = id;
    bucket.used |= 1U << slot;
    ++size_;
  }

  /// The pair must be there.
  void erase(uint64_t code, uint32_t id);

 private:
  // It keeps the order of the codes, so growing reads and writes in sequence.
  size_t home_index(uint64_t code) const {
    return static_cast<size_t>(__uint128_t{code << kPartBits} * count_ >> 64);
  }
  size_t after(size_t index) const { return index + 1 == count_ ? 0 : index + 1; }

  static Bucket* no_buckets();

  Bucket* buckets_ = no_buckets();
  size_t count_ = 1;
  size_t size_ = 0;
  Pages pages_;
  Reservation reservation_;
};

}  // namespace headrace
