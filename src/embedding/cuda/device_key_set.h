// Keys on a GPU, each with an id, and a record in a slab that never moves.
#pragma once

#include <vector>

#include "embedding/cuda/table_queue.h"

namespace headrace {

/// Calls that are const may run concurrently.
class DeviceKeySet {
 public:
  /// `counts` is 256 values on the GPU, which calls that are not const write to.
  DeviceKeySet(TableQueue& queue, size_t record_bytes, uint32_t* counts);

  const KeySetView& view() const { return view_; }
  size_t size() const { return view_.size; }

  /// Makes sure that kernels can insert that many keys. If it throws, it has taken nothing.
  void make_room(size_t added);
  /// Likewise for an empty set that is about to be loaded. It takes no more than any set has that
  /// holds so many, unless there is plenty.
  void expect(size_t size);
  /// After a kernel has inserted them.
  void note_inserted(uint32_t added);

  /// Fills in the set and the tally of `kernel`, and runs it. It takes no memory.
  void erase(size_t items, device_kernels::Erase kernel);
  /// Applies `max_age` and `max_size` as the CPU's table does. It takes no memory either.
  void evict(const EmbeddingOptions& options, uint32_t clock);

  void mark_saved();
  /// Whether the keys that are marked as changed are all that has happened since then.
  bool knows_changes() const { return knows_changes_; }

 private:
  size_t slabs_for(size_t keys) const;
  size_t slab_bytes() const;
  void grow(size_t keys, size_t slot_count);
  void reindex();
  template <class Kernel>
  void run_erasing(size_t items, Kernel kernel);
  device_kernels::EvictionRank limit_of(size_t count, bool by_count);

  TableQueue& queue_;
  uint32_t* counts_;
  KeySetView view_{};
  DeviceBuffer<IndexSlot> slots_;
  size_t taken_slots_ = 0;  // At most. Those of erased keys count.
  size_t expected_ = 0;
  std::vector<DeviceBuffer<std::byte>> extents_;
  DeviceBuffer<std::byte*> slabs_;
  size_t slab_count_ = 0;
  bool knows_changes_ = false;
};

}  // namespace headrace
