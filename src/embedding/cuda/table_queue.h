// The stream on which all of one table's kernels run, in the order of its calls.
#pragma once

#include <mutex>
#include <span>

#include "device/queue.h"
#include "embedding/cuda/kernels.h"

namespace headrace {

/// Thread-safe.
class TableQueue : public DeviceQueue {
 public:
  /// All that a table pins. Arrays of any size pass through it in turns.
  static constexpr size_t kPinnedBytes = 2 * kMiB;

  TableQueue(Device& device, size_t limit);

  void run(size_t items, const TableKernel& kernel) {
    if (items > 0) kernels_.run(device(), stream(), items, kernel);
  }

  /// Memory for the length of a call.
  template <class T>
  DeviceBuffer<T> workspace(size_t size) {
    return allocate<T>(size, "work on that many keys in one call");
  }

  struct Sorted {
    DeviceBuffer<uint64_t> order;
    DeviceBuffer<uint32_t> places;
  };
  /// By key or, with `num_shards`, by shard. Equal ones keep their order.
  Sorted sort(std::span<const int64_t> keys, int num_shards = 0);

  /// These return once they are done.
  template <class T>
  void send(T* to, const T* from_host, size_t size) {
    pass(static_cast<void*>(to), static_cast<const void*>(from_host), size * sizeof(T), true);
  }
  template <class T>
  void fetch(T* to_host, const T* from, size_t size) {
    pass(to_host, from, size * sizeof(T), false);
  }
  template <class T>
  T fetch(const T* from) {
    T value{};
    fetch(&value, from, 1);
    return value;
  }
  template <class T>
  DeviceBuffer<T> upload(std::span<const T> host) {
    DeviceBuffer<T> buffer = workspace<T>(host.size());
    send(buffer.data(), host.data(), host.size());
    return buffer;
  }

 private:
  void pass(void* to, const void* from, size_t bytes, bool is_to_device);

  const TableKernels& kernels_;
  std::mutex pinned_mutex_;
  PinnedBuffer pinned_;
};

}  // namespace headrace
