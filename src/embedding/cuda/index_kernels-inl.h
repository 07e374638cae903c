// The kernels that find, insert and erase keys. No kernel both searches a set and inserts into it,
// so a slot's key needs no ordering against its id.
#pragma once

#include <cuda/atomic>

#include "device/cuda/launch.h"
#include "embedding/cuda/kernels.h"

namespace headrace::device_kernels {

using Fate = DistinctKey::Fate;
using Atomic = cuda::atomic_ref<uint32_t, cuda::thread_scope_device>;

HEADRACE_ON_DEVICE inline uint32_t count_one(uint32_t& counter) {
  return Atomic(counter).fetch_add(1, cuda::memory_order_relaxed);
}

HEADRACE_ON_DEVICE inline bool replace(uint32_t& id, uint32_t before, uint32_t after) {
  return Atomic(id).compare_exchange_strong(before, after, cuda::memory_order_relaxed);
}

HEADRACE_ON_DEVICE inline uint32_t id_in(IndexSlot& slot) {
  return Atomic(slot.id).load(cuda::memory_order_relaxed);
}

HEADRACE_ON_DEVICE inline size_t place_in_slab(const KeySetView& set, uint32_t id) {
  return id & ((uint32_t{1} << set.slab_bits) - 1);
}

HEADRACE_ON_DEVICE inline IdEntry& entry_of(const KeySetView& set, uint32_t id) {
  return reinterpret_cast<IdEntry*>(set.slabs[id >> set.slab_bits])[place_in_slab(set, id)];
}

HEADRACE_ON_DEVICE inline std::byte* record_of(const KeySetView& set, uint32_t id) {
  return set.slabs[id >> set.slab_bits] + (sizeof(IdEntry) << set.slab_bits) +
         place_in_slab(set, id) * set.record_bytes;
}

HEADRACE_ON_DEVICE inline uint64_t home_of(const KeySetView& set, int64_t key) {
  return static_cast<uint64_t>(__uint128_t{code_of(key)} * set.slot_count >> 64);
}

HEADRACE_ON_DEVICE inline uint64_t after(const KeySetView& set, uint64_t slot) {
  return slot + 1 == set.slot_count ? 0 : slot + 1;
}

// It ends, since an index is never full.
HEADRACE_ON_DEVICE inline uint32_t find_id(const KeySetView& set, int64_t key) {
  if (set.size == 0) return kVacant;
  for (uint64_t at = home_of(set, key);; at = after(set, at)) {
    const IndexSlot slot = set.slots[at];
    if (slot.id == kVacant || (slot.id != kErased && slot.key == key)) return slot.id;
  }
}

// The key must be absent, and no other item's.
HEADRACE_ON_DEVICE inline void enter(const KeySetView& set, int64_t key, uint32_t id) {
  for (uint64_t at = home_of(set, key);; at = after(set, at)) {
    IndexSlot& slot = set.slots[at];
    const uint32_t seen = id_in(slot);
    if (seen < kErased || !replace(slot.id, seen, id)) continue;
    slot.key = key;
    return;
  }
}

// `number` counts the keys that this kernel inserts. They take the free ids first.
HEADRACE_ON_DEVICE inline uint32_t insert(const KeySetView& set, int64_t key, uint32_t number) {
  const uint32_t stacked = set.id_limit - set.size;
  const uint32_t id =
      number < stacked ? entry_of(set, stacked - 1 - number).stacked_id : set.size + number;
  entry_of(set, id).key = key;
  enter(set, key, id);
  return id;
}

HEADRACE_ON_DEVICE inline void erase(const KeySetView& set, int64_t key, uint32_t& erased) {
  for (uint64_t at = home_of(set, key);; at = after(set, at)) {
    IndexSlot& slot = set.slots[at];
    const uint32_t id = id_in(slot);
    if (id == kVacant) return;
    if (id == kErased || slot.key != key) continue;
    if (!replace(slot.id, id, kErased)) return;
    entry_of(set, id).flags = 0;
    entry_of(set, set.id_limit - set.size + count_one(erased)).stacked_id = id;
    return;
  }
}

HEADRACE_ON_DEVICE inline uint32_t add_counts(uint32_t a, uint32_t b) {
  return a + b < a ? UINT32_MAX : a + b;
}

HEADRACE_ON_DEVICE inline EvictionRank rank_of(const IdEntry& entry, bool by_count) {
  const uint64_t score = by_count ? uint64_t{entry.count} << 32 | entry.last
                                  : uint64_t{entry.last} << 32 | entry.count;
  return EvictionRank{score} << 64 | code_of(entry.key);
}

/// The first place in `[low, high)` at which `is_before` no longer holds.
template <class IsBefore>
HEADRACE_ON_DEVICE uint32_t search(uint32_t low, uint32_t high, IsBefore is_before) {
  while (low < high) {
    const uint32_t middle = low + (high - low) / 2;
    is_before(middle) ? low = middle + 1 : high = middle;
  }
  return low;
}

HEADRACE_ON_DEVICE inline void run(const Find& k, size_t i) {
  const uint32_t id = find_id(k.set, k.keys[i]);
  if (k.ids != nullptr) k.ids[i] = id;
  if (k.found != nullptr) k.found[i] = id != kVacant;
}

HEADRACE_ON_DEVICE inline void run(const Reindex& k, size_t i) {
  const IdEntry& entry = entry_of(k.set, i);
  if (entry.flags != 0) enter(k.set, entry.key, i);
}

HEADRACE_ON_DEVICE inline void run(const Group& k, size_t i) {
  const uint64_t key = k.sorted[i];
  if (i > 0 && k.sorted[i - 1] == key) return;
  const auto start = static_cast<uint32_t>(i);
  uint32_t end = start + 1;
  if (end < k.count && k.sorted[end] == key) {
    end = search(end, k.count, [&](uint32_t at) { return k.sorted[at] == key; });
  }
  k.keys[count_one(k.tally->distinct)] = {static_cast<int64_t>(key), start, end - start};
}

HEADRACE_ON_DEVICE inline void run(const Classify& k, size_t i) {
  if (i >= k.tally->distinct) return;
  DistinctKey& own = k.keys[i];
  own.id = find_id(k.rows, own.key);
  own.fate = own.id != kVacant ? Fate::kOldRow : Fate::kPassedOver;
  if (own.id != kVacant) own.earlier = entry_of(k.rows, own.id).count;
  if (own.id != kVacant || !k.adds) return;

  own.id = find_id(k.candidates, own.key);
  const bool is_waiting = own.id != kVacant;
  if (is_waiting) own.earlier = entry_of(k.candidates, own.id).count;
  if (add_counts(own.earlier, own.count) >= k.least) {
    own.fate = Fate::kNewRow;
    own.id = count_one(k.tally->new_rows);
    own.is_promoted = is_waiting;
    if (is_waiting) count_one(k.tally->promoted);
  } else {
    own.fate = is_waiting ? Fate::kOldCandidate : Fate::kNewCandidate;
    if (!is_waiting) own.id = count_one(k.tally->new_candidates);
  }
}

HEADRACE_ON_DEVICE inline void run(const Settle& k, size_t i) {
  DistinctKey& own = k.keys[i];
  if (own.fate == Fate::kPassedOver) return;
  const bool has_row = own.fate <= Fate::kNewRow;
  const KeySetView& set = has_row ? k.rows : k.candidates;
  if (own.fate == Fate::kNewRow || own.fate == Fate::kNewCandidate) {
    own.id = insert(set, own.key, own.id);
  }
  IdEntry& entry = entry_of(set, own.id);
  entry.flags = IdEntry::kLive | IdEntry::kChanged;
  if (k.stored != nullptr) {
    entry.count = k.stored[2 * i];
    entry.last = k.stored[2 * i + 1];
  } else if (k.clock != 0) {
    entry.count = add_counts(own.earlier, own.count);
    entry.last = k.clock;
  }
  if (!has_row) own.id = kVacant;
}

HEADRACE_ON_DEVICE inline void run(const Erase& k, size_t i) {
  if (k.keys != nullptr) return erase(k.set, k.keys[i], *k.erased);
  if (k.promoted[i].is_promoted) erase(k.set, k.promoted[i].key, *k.erased);
}

HEADRACE_ON_DEVICE inline void run(const CountRanks& k, size_t i) {
  const IdEntry& entry = entry_of(k.set, i);
  if (entry.flags == 0) return;
  const EvictionRank rank = rank_of(entry, k.by_count) >> k.shift;
  if (rank >> 8 == k.prefix >> k.shift >> 8) count_one(k.counts[static_cast<uint8_t>(rank)]);
}

HEADRACE_ON_DEVICE inline void run(const Evict& k, size_t i) {
  const IdEntry& entry = entry_of(k.set, i);
  if (entry.flags != 0 && rank_of(entry, k.by_count) <= k.limit) erase(k.set, entry.key, *k.erased);
}

HEADRACE_ON_DEVICE inline void run(const MarkSaved& k, size_t i) {
  entry_of(k.set, i).flags &= IdEntry::kLive;
}

HEADRACE_ON_DEVICE inline void run(const List& k, size_t i) {
  const auto id = static_cast<uint32_t>(k.first + i);
  const IdEntry& entry = entry_of(k.set, id);
  if ((entry.flags & k.flag) == 0) return;
  const size_t at = count_one(*k.listed);
  k.keys[at] = entry.key;
  k.ids[at] = id;
  k.usage[2 * at] = entry.count;
  k.usage[2 * at + 1] = entry.last;
}

HEADRACE_ON_DEVICE inline void run(const MoveRecords& k, size_t i) {
  const size_t words = k.set.record_bytes / 4;
  const uint32_t id = k.ids[i / words];
  if (id == kVacant) return;
  uint32_t& inside = reinterpret_cast<uint32_t*>(record_of(k.set, id))[i % words];
  k.into_set ? inside = k.outside[i] : k.outside[i] = inside;
}

}  // namespace headrace::device_kernels
