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

// In percent of the slots. An index starts half full. Once it is crowded, with the slots of erased
// keys counted, it is made anew: larger if its keys alone have outgrown it, and otherwise in place.
constexpr size_t kOutgrown = 60;
constexpr size_t kCrowded = 70;
// The same two, where there is no room for a larger one.
constexpr size_t kFull = 80;
constexpr size_t kClogged = 88;

}  // namespace

DeviceKeySet::DeviceKeySet(TableQueue& queue, size_t record_bytes, uint32_t* counts)
    : queue_(queue), counts_(counts) {
  view_.record_bytes = record_bytes;
  const size_t ids = std::max(kSlabBytes / (sizeof(IdEntry) + record_bytes), kFewestIdsInSlab);
  view_.slab_bits = std::bit_width(ids) - 1;
}

size_t DeviceKeySet::slabs_for(size_t keys) const {
  return std::max(slab_count_, divide_up(keys, size_t{1} << view_.slab_bits));
}

size_t DeviceKeySet::slab_bytes() const {
  return (sizeof(IdEntry) + view_.record_bytes) << view_.slab_bits;
}

// Takes slabs for that many keys and, unless `slot_count` is 0, a new index: all or nothing.
void DeviceKeySet::grow(size_t keys, size_t slot_count) {
  const size_t slabs = slabs_for(keys);
  if (slabs == slab_count_ && slot_count == 0) return;
  const std::string purpose = fmt::format("hold {} keys", format_count(keys));
  const size_t pointers = slabs > slabs_.size() ? 2 * slabs : 0;
  const size_t extent_bytes = (slabs - slab_count_) * slab_bytes();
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
    for (size_t i = 0; i < starts.size(); ++i) starts[i] = extent.data() + i * slab_bytes();
    queue_.send(slabs_.data() + slab_count_, starts.data(), starts.size());
    extents_.push_back(std::move(extent));
    slab_count_ = slabs;
  }
  if (slot_count == 0) return;
  slots_ = std::move(slots);
  reindex();
}

void DeviceKeySet::reindex() {
  view_.slots = slots_.data();
  view_.slot_count = slots_.size();
  queue_.fill(slots_.span(), 0xFF);
  queue_.run(view_.id_limit, device_kernels::Reindex{view_});
  taken_slots_ = size();
}

void DeviceKeySet::make_room(size_t added) {
  if (added == 0) return;
  const size_t wanted = size() + added;
  if (wanted > kMostIds) {
    fail<ResourceError>("A table holds at most {} keys on one GPU. Divide them into shards.",
                        format_count(kMostIds));
  }
  const auto exceeds = [&](size_t count, size_t percent) {
    return count * 100 > slots_.size() * percent;
  };
  const bool has_outgrown = exceeds(wanted, kOutgrown);
  if (has_outgrown && exceeds(taken_slots_ + added, kCrowded) && wanted > expected_) {
    try {
      return grow(wanted, std::max(2 * wanted, kFewestSlots));
    } catch (const ResourceError&) {
      if (exceeds(wanted, kFull)) throw;
    }
  }
  grow(wanted, 0);
  if (exceeds(taken_slots_ + added, has_outgrown ? kClogged : kCrowded)) reindex();
}

void DeviceKeySet::expect(size_t size) {
  if (size == 0 || size > kMostIds || slots_.size() > 0) return;
  const size_t roomy = std::max(2 * size, kFewestSlots);
  const bool has_plenty =
      queue_.available() >= slabs_for(size) * slab_bytes() + 4 * roomy * sizeof(IndexSlot);
  try {
    if (has_plenty) return grow(size, roomy);
  } catch (const ResourceError&) {  // NOLINT(*-empty-catch): the GPU has less than the budget.
  }
  grow(size, divide_up(size * 100, kFull));
  expected_ = size;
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
