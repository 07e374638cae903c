// All that the engine asks of a GPU. Only the plug-in that implements it is linked to CUDA.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace headrace {

/// A cudaStream_t. Null is CUDA's default stream.
using StreamHandle = void*;
/// A cudaEvent_t.
using EventHandle = void*;

/// Thread-safe, and lasts as long as the process. A call with a stream only queues its work there.
/// A failure is a ResourceError, and may come from earlier work.
class Device {
 public:
  virtual ~Device() = default;

  /// As in "cuda:1".
  virtual int index() const = 0;
  /// The same in every process that sees this GPU, and different for any other.
  virtual std::string identity() const = 0;

  /// Null if it is full. The memory is aligned to 256 bytes, and usable in the stream's order.
  virtual void* allocate(size_t bytes, StreamHandle stream) = 0;
  virtual void release(void* memory, StreamHandle stream) noexcept = 0;
  virtual void* allocate_pinned(size_t bytes) = 0;
  /// No queued copy may still use it.
  virtual void release_pinned(void* memory) noexcept = 0;

  /// Either side may be on the host.
  virtual void copy(void* to, const void* from, size_t bytes, StreamHandle stream) = 0;
  virtual void fill(void* to, uint8_t byte, size_t bytes, StreamHandle stream) = 0;

  /// It does not wait for the default stream.
  virtual StreamHandle create_stream() = 0;
  /// What is queued still runs.
  virtual void destroy_stream(StreamHandle stream) noexcept = 0;
  /// Returns once all that is queued has run.
  virtual void synchronize(StreamHandle stream) = 0;

  /// Marks what is queued so far.
  virtual EventHandle record(StreamHandle stream) = 0;
  /// Holds back the stream's later work until then. The event may be destroyed at once.
  virtual void hold(StreamHandle stream, EventHandle event) = 0;
  virtual bool has_passed(EventHandle event) = 0;
  virtual void destroy_event(EventHandle event) noexcept = 0;
};

/// What the plug-in's `kCudaPluginSymbol` returns. Both throw a ResourceError without that GPU.
struct CudaPlugin {
  const char* release;
  /// The GPU that the calling thread has chosen, or 0.
  int (*current_index)();
  Device& (*open)(int index);
};

constexpr const char* kCudaPluginSymbol = "headrace_cuda_plugin";

}  // namespace headrace
