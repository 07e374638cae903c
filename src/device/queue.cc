#include "device/queue.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace headrace {

DeviceQueue::DeviceQueue(Device& device, size_t limit)
    : device_(device), budget_(limit, 0, "device_memory"), stream_(device.create_stream()) {}

void* DeviceQueue::take(size_t bytes, std::string_view purpose) {
  if (bytes == 0) return nullptr;
  if (void* memory = device_.allocate(bytes, stream_)) return memory;
  fail<ResourceError>(
      "GPU {} is full: it lacks {} to {}. Free what else is on it, such as a framework's cache, or "
      "use more GPUs.",
      device_.index(), format_bytes(bytes), purpose);
}

void DeviceQueue::in_order_of(StreamHandle other, const std::function<void()>& work) {
  follow(other);
  try {
    work();
  } catch (...) {
    lead(other);
    throw;
  }
  lead(other);
}

void DeviceBlock::use_on(StreamHandle stream) {
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(users_, stream) == 0) users_.push_back(stream);
}

DeviceBlock::~DeviceBlock() {
  for (StreamHandle user : users_) {
    try {
      queue_->follow(user);
    } catch (const Error&) {  // NOLINT(*-empty-catch): CUDA has ended, or that stream has.
    }
  }
}

}  // namespace headrace
