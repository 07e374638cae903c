// A stream of the engine's own, and the memory that is used in its order.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "core/budget.h"
#include "device/device.h"

namespace headrace {

/// What a stream had been given at some moment.
class DeviceEvent {
 public:
  DeviceEvent(Device& device, StreamHandle stream)
      : device_(device), event_(device.record(stream)) {}
  ~DeviceEvent() { device_.destroy_event(event_); }
  DeviceEvent(const DeviceEvent&) = delete;
  DeviceEvent& operator=(const DeviceEvent&) = delete;

  bool has_passed() const { return device_.has_passed(event_); }
  void hold(StreamHandle stream) const { device_.hold(stream, event_); }

 private:
  Device& device_;
  EventHandle event_;
};

class DeviceQueue;

/// Values that the host must not touch. It may be dropped while its queue still works on it.
template <class T>
class DeviceBuffer {
 public:
  DeviceBuffer() = default;

  size_t size() const { return size_; }
  T* data() const { return static_cast<T*>(memory_.get()); }
  std::span<T> span() const { return {data(), size_}; }

 private:
  friend class DeviceQueue;
  struct Release {
    Device* device;
    StreamHandle stream;
    void operator()(void* memory) const { device->release(memory, stream); }
  };

  Reservation reservation_;
  std::unique_ptr<void, Release> memory_;
  size_t size_ = 0;
};

/// Thread-safe. It must outlive its buffers.
class DeviceQueue {
 public:
  /// Its buffers together have at most `limit` bytes.
  explicit DeviceQueue(Device& device, size_t limit = SIZE_MAX / 2);
  ~DeviceQueue() { device_.destroy_stream(stream_); }
  DeviceQueue(const DeviceQueue&) = delete;
  DeviceQueue& operator=(const DeviceQueue&) = delete;

  Device& device() const { return device_; }
  StreamHandle stream() const { return stream_; }

  size_t available() const { return budget_.available(); }
  /// `Budget::require`.
  void require(size_t bytes, std::string_view purpose) const { budget_.require(bytes, purpose); }
  /// Not zeroed. Throws a ResourceError if the limit or the GPU is too small to serve `purpose`.
  template <class T>
  DeviceBuffer<T> allocate(size_t size, std::string_view purpose) {
    DeviceBuffer<T> buffer;
    buffer.reservation_ = budget_.reserve(size * sizeof(T), purpose);
    buffer.memory_ = {take(size * sizeof(T), purpose), {&device_, stream_}};
    buffer.size_ = size;
    return buffer;
  }

  template <class T>
  void copy(T* to, const T* from, size_t size) {
    if (size == 0) return;
    device_.copy(static_cast<void*>(to), static_cast<const void*>(from), size * sizeof(T), stream_);
  }
  /// Returns once it is done, so that either side may be any memory of the host.
  template <class T>
  void copy_now(T* to, const T* from, size_t size) {
    copy(to, from, size);
    wait();
  }
  template <class T>
  void fill(std::span<T> values, uint8_t byte) {
    if (!values.empty()) device_.fill(values.data(), byte, values.size_bytes(), stream_);
  }
  void wait() { device_.synchronize(stream_); }

  /// Later work here comes after what `other` has now.
  void follow(StreamHandle other) { DeviceEvent(device_, other).hold(stream_); }
  /// Later work on `other` comes after what this has now.
  void lead(StreamHandle other) { DeviceEvent(device_, stream_).hold(other); }
  /// Runs `work`, which uses this queue, as if that were the stream `other`.
  void in_order_of(StreamHandle other, const std::function<void()>& work);

 private:
  void* take(size_t bytes, std::string_view purpose);

  Device& device_;
  Budget budget_;
  StreamHandle stream_;
};

/// Host memory that a GPU copies without the CPU's help.
class PinnedBuffer {
 public:
  PinnedBuffer(Device& device, size_t size)
      : device_(device),
        data_(static_cast<std::byte*>(device.allocate_pinned(size))),
        size_(size) {}
  ~PinnedBuffer() { device_.release_pinned(data_); }
  PinnedBuffer(const PinnedBuffer&) = delete;
  PinnedBuffer& operator=(const PinnedBuffer&) = delete;

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  Device& device_;
  std::byte* data_;
  size_t size_;
};

/// Memory that leaves the engine, for streams that it knows nothing of. Thread-safe.
class DeviceBlock {
 public:
  /// Others may use it once `queue` has been waited for.
  DeviceBlock(std::shared_ptr<DeviceQueue> queue, size_t bytes, std::string_view purpose)
      : queue_(std::move(queue)), buffer_(queue_->allocate<std::byte>(bytes, purpose)) {}
  ~DeviceBlock();

  DeviceQueue& queue() const { return *queue_; }
  std::span<std::byte> bytes() const { return buffer_.span(); }

  /// The memory is not used again before `stream` has done what it has when this is dropped.
  void use_on(StreamHandle stream);

 private:
  std::shared_ptr<DeviceQueue> queue_;
  DeviceBuffer<std::byte> buffer_;
  std::mutex mutex_;
  std::vector<StreamHandle> users_;
};

}  // namespace headrace
