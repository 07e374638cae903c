#include "embedding/cuda/table_queue.h"

#include <cstring>
#include <list>

#include "device/plugin.h"

namespace headrace {

TableQueue::TableQueue(Device& device, size_t limit)
    : DeviceQueue(device, limit),
      kernels_(*static_cast<const TableKernels*>(call_cuda_plugin(kTableKernelsSymbol))),
      pinned_(device, kPinnedBytes) {}

TableQueue::Sorted TableQueue::sort(std::span<const int64_t> keys, int num_shards) {
  Sorted sorted{workspace<uint64_t>(keys.size()), workspace<uint32_t>(keys.size())};
  run(keys.size(),
      device_kernels::Number{keys.data(), num_shards, sorted.order.data(), sorted.places.data()});
  if (keys.size() < 2) return sorted;
  std::list<DeviceBuffer<std::byte>> lent;
  kernels_.sort(
      device(), stream(), sorted.order.data(), sorted.places.data(), keys.size(),
      [&](size_t bytes) { return lent.emplace_back(workspace<std::byte>(bytes)).data(); });
  return sorted;
}

void TableQueue::pass(void* to, const void* from, size_t bytes, bool is_to_device) {
  const std::scoped_lock lock(pinned_mutex_);
  for (size_t done = 0; done < bytes; done += kPinnedBytes) {
    const size_t size = std::min(kPinnedBytes, bytes - done);
    std::byte* target = static_cast<std::byte*>(to) + done;
    const std::byte* source = static_cast<const std::byte*>(from) + done;
    if (is_to_device) {
      std::memcpy(pinned_.data(), source, size);
      copy_now(target, pinned_.data(), size);
    } else {
      copy_now(pinned_.data(), source, size);
      std::memcpy(target, pinned_.data(), size);
    }
  }
}

}  // namespace headrace
