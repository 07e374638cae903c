#include "embedding/cuda/device_key_set.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/error.h"
#include "core/text.h"

namespace headrace {
namespace {

using device_kernels::EvictionRank;

constexpr size_t kSlabBytes = kMiB;
// With 16 ids, records start on a line of the GPU's cache.
constexpr size_t kFewestIdsInSlab = 16;
constexpr size_t kFewestSlots = 1024;
constexpr size_t kMostIds = kErased;

}  // namespace

DeviceKeySet::DeviceKeySet(TableQueue& queue, size_t record_bytes, uint32_t* counts)
    : queue_(queue), counts_(counts) {
  view_.record_bytes = record_bytes;
  const size_t ids = std::max(kSlabBytes / (sizeof(IdEntry) + record_bytes), kFewestIdsInSlab);
  view_.slab_bits = std::bit_width(ids) - 1;
}

void DeviceKeySet::make_room(size_t added) {
  if (added == 0) return;
  const size_t wanted = size() + added;
  if (wanted > kMostIds) {
    fail<ResourceError>("A table holds at most {} keys on one GPU. Divide them into shards.",
                        format_count(kMostIds));
  }
  const std::string purpose = fmt::format("hold {} keys", format_count(wanted));
  const size_t slab_bytes = (sizeof(IdEntry) + view_.record_bytes) << view_.slab_bits;
  const size_t slabs = std::max(slab_count_, divide_up(wanted, size_t{1} << view_.slab_bits));
  // An index starts half full, and is made anew at 70%: in place, if erased keys have filled it.
  const bool is_crowded = (taken_slots_ + added) * 10 > slots_.size() * 7;
  const bool outgrows = is_crowded && wanted * 10 > slots_.size() * 6;
  const size_t slot_count = outgrows ? std::max(2 * wanted, kFewestSlots) : 0;
  const size_t pointers = slabs > slabs_.size() ? 2 * slabs : 0;
  const size_t extent_bytes = (slabs - slab_count_) * slab_bytes;
  queue_.require(slot_count * sizeof(IndexSlot) + pointers * sizeof(void*) + extent_bytes, purpose);
  auto slots = queue_.allocate<IndexSlot>(slot_count, purpose);
  auto list = queue_.allocate<std::byte*>(pointers, purpose);
  auto extent = queue_.allocate<std::byte>(extent_bytes, purpose);

  if (pointers > 0) {
    queue_.copy(list.data(), slabs_.data(), slab_count_);
    slabs_ = std::move(list);
    view_.slabs = slabs_.data();
  }
  if (slabs > slab_count_) {
    std::vector<std::byte*> starts(slabs - slab_count_);
    for (size_t i = 0; i < starts.size(); ++i) starts[i] = extent.data() + i * slab_bytes;
    queue_.send(slabs_.data() + slab_count_, starts.data(), starts.size());
    extents_.push_back(std::move(extent));
    slab_count_ = slabs;
  }
  if (!is_crowded) return;
  if (outgrows) slots_ = std::move(slots);
  view_.slots = slots_.data();
  view_.slot_count = slots_.size();
  queue_.fill(slots_.span(), 0xFF);
  queue_.run(view_.id_limit, device_kernels::Reindex{view_});
  taken_slots_ = size();
}

void DeviceKeySet::note_inserted(uint32_t added) {
  view_.size += added;
  view_.id_limit = std::max(view_.id_limit, view_.size);
  taken_slots_ += added;
}

template <class Kernel>
void DeviceKeySet::run_erasing(size_t items, Kernel kernel) {
  if (size() == 0 || items == 0) return;
  kernel.set = view_;
  kernel.erased = counts_;
  queue_.fill(std::span(counts_, 1), 0);
  queue_.run(items, kernel);
  const uint32_t erased = queue_.fetch(counts_);
  view_.size -= erased;
  knows_changes_ = knows_changes_ && erased == 0;
}

void DeviceKeySet::erase(size_t items, device_kernels::Erase kernel) { run_erasing(items, kernel); }

// The rank that `count` keys are at or below, found a byte at a time.
EvictionRank DeviceKeySet::limit_of(size_t count, bool by_count) {
  EvictionRank prefix = 0;
  std::array<uint32_t, 256> counts{};
  for (uint32_t shift = 120;; shift -= 8) {
    queue_.fill(std::span(counts_, counts.size()), 0);
    queue_.run(view_.id_limit, device_kernels::CountRanks{view_, by_count, prefix, shift, counts_});
    queue_.fetch(counts.data(), counts_, counts.size());
    size_t byte = 0;
    for (; counts.at(byte) < count; ++byte) count -= counts[byte];
    prefix |= EvictionRank{byte} << shift;
    if (counts[byte] == count || shift == 0) return prefix | ((EvictionRank{1} << shift) - 1);
  }
}

void DeviceKeySet::evict(const EmbeddingOptions& options, uint32_t clock) {
  if (options.max_age && clock % divide_up(*options.max_age, 8) == 0 &&
      std::cmp_greater_equal(clock, *options.max_age)) {
    const EvictionRank first_kept = EvictionRank{clock - *options.max_age + 1} << 96;
    run_erasing(view_.id_limit, device_kernels::Evict{.limit = first_kept - 1});
  }
  if (options.max_size && std::cmp_greater(size(), *options.max_size)) {
    const bool by_count = options.eviction == "lfu";
    const size_t kept = *options.max_size - *options.max_size / 10;
    const EvictionRank limit = limit_of(size() - kept, by_count);
    run_erasing(view_.id_limit, device_kernels::Evict{.by_count = by_count, .limit = limit});
  }
}

void DeviceKeySet::mark_saved() {
  queue_.run(view_.id_limit, device_kernels::MarkSaved{view_});
  knows_changes_ = true;
}

}  // namespace headrace
