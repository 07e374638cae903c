// A Device on CUDA's runtime, which is linked statically. It shares each GPU's primary context with
// the frameworks, so their pointers and streams are valid here.
#include <cuda.h>

#include <map>
#include <mutex>
#include <string>

#include "device/cuda/scope.h"
#include "device/device.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// A pool gives freed memory back at each synchronization, but for this much.
constexpr uint64_t kKeptBytes = uint64_t{256} << 20;

template <class Function>
Function* driver_function(const char* name) noexcept {
  void* found = nullptr;
  cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault, nullptr);
  return reinterpret_cast<Function*>(found);
}

CUcontext current_context() noexcept {
  static const auto get = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  if (get != nullptr) get(&context);
  return context;
}

cudaStream_t as_stream(StreamHandle stream) { return static_cast<cudaStream_t>(stream); }
cudaEvent_t as_event(EventHandle event) { return static_cast<cudaEvent_t>(event); }

// Thrust would take an error that was left there for that of its own kernel.
void forget_error() noexcept { cudaGetLastError(); }

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int index) : index_(index) {
    const CudaScope scope(index_);
    check_cuda(cudaSetDevice(index), "open the GPU");
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, index};
    check_cuda(cudaMemPoolCreate(&pool_, &properties), "make a memory pool");
    uint64_t kept = kKeptBytes;
    check_cuda(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept),
               "make a memory pool");
  }

  int index() const override { return index_; }

  std::string identity() const override {
    cudaDeviceProp properties{};
    check_cuda(cudaGetDeviceProperties(&properties, index_), "describe the GPU");
    return {properties.uuid.bytes, sizeof properties.uuid.bytes};
  }

  void* allocate(size_t bytes, StreamHandle stream) override {
    const CudaScope scope(index_);
    void* memory = nullptr;
    const cudaError_t status = cudaMallocFromPoolAsync(&memory, bytes, pool_, as_stream(stream));
    forget_error();
    if (status == cudaErrorMemoryAllocation) return nullptr;
    check_cuda(status, "allocate");
    return memory;
  }

  void release(void* memory, StreamHandle stream) noexcept override {
    quietly([&] { cudaFreeAsync(memory, as_stream(stream)); });
  }

  void* allocate_pinned(size_t bytes) override {
    void* memory = nullptr;
    run("pin host memory", [&] { return cudaMallocHost(&memory, bytes); });
    return memory;
  }

  void release_pinned(void* memory) noexcept override {
    quietly([&] { cudaFreeHost(memory); });
  }

  void copy(void* to, const void* from, size_t bytes, StreamHandle stream) override {
    run("copy",
        [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_stream(stream)); });
  }

  void fill(void* to, uint8_t byte, size_t bytes, StreamHandle stream) override {
    run("fill memory", [&] { return cudaMemsetAsync(to, byte, bytes, as_stream(stream)); });
  }

  StreamHandle create_stream() override {
    cudaStream_t stream = nullptr;
    run("make a stream", [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); });
    return stream;
  }

  void destroy_stream(StreamHandle stream) noexcept override {
    quietly([&] { cudaStreamDestroy(as_stream(stream)); });
  }

  void synchronize(StreamHandle stream) override {
    run("finish its work", [&] { return cudaStreamSynchronize(as_stream(stream)); });
  }

  EventHandle record(StreamHandle stream) override {
    const CudaScope scope(index_);
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    check_cuda(cudaStreamIsCapturing(as_stream(stream), &capture), "follow a stream");
    if (capture != cudaStreamCaptureStatusNone) {
      throw OptionError(
          "The stream is capturing a CUDA graph, which cannot hold Headrace's calls. Make them "
          "outside it.");
    }
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
    const cudaError_t status = cudaEventRecord(event, as_stream(stream));
    if (status != cudaSuccess) cudaEventDestroy(event);
    check_cuda(status, "follow a stream, which must be one of that GPU");
    return event;
  }

  void hold(StreamHandle stream, EventHandle event) override {
    run("order two streams",
        [&] { return cudaStreamWaitEvent(as_stream(stream), as_event(event), 0); });
  }

  bool has_passed(EventHandle event) override {
    const CudaScope scope(index_);
    const cudaError_t status = cudaEventQuery(as_event(event));
    forget_error();
    if (status != cudaErrorNotReady) check_cuda(status, "finish its work");
    return status == cudaSuccess;
  }

  void destroy_event(EventHandle event) noexcept override {
    quietly([&] { cudaEventDestroy(as_event(event)); });
  }

 private:
  template <class Call>
  void run(const char* action, Call call) const {
    const CudaScope scope(index_);
    check_cuda(call(), action);
  }

  // These fail at the end of the process and in a forked child, where nothing is left to free.
  template <class Call>
  void quietly(Call call) const noexcept {
    const CudaScope scope(index_);
    call();
    forget_error();
  }

  int index_;
  cudaMemPool_t pool_ = nullptr;
};

int count_devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  forget_error();
  throw ResourceError(std::string("device is cuda, but CUDA finds no GPU: ") +
                      cudaGetErrorString(status) + ". It needs one with a driver for CUDA " +
                      std::to_string(CUDART_VERSION / 1000) +
                      ", and a process that was not forked after using it. Check nvidia-smi and "
                      "CUDA_VISIBLE_DEVICES, or leave device unset to use the CPU.");
}

int current_index() {
  count_devices();
  int index = 0;
  // Without a context, the runtime might name the GPU of this thread's last CudaScope.
  if (current_context() != nullptr) check_cuda(cudaGetDevice(&index), "name the current GPU");
  return index;
}

Device& open_device(int index) {
  if (const int count = count_devices(); index >= count) {
    throw ResourceError("device is cuda:" + std::to_string(index) + ", but CUDA finds only " +
                        std::to_string(count) + ". They are numbered from 0.");
  }
  static std::mutex mutex;
  static auto& devices = *new std::map<int, CudaDevice>;
  const std::scoped_lock lock(mutex);
  return devices.try_emplace(index, index).first->second;
}

}  // namespace

void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  forget_error();
  throw ResourceError(std::string("CUDA has failed to ") + action + ": " +
                      cudaGetErrorString(status) +
                      ". The cause may be any earlier kernel of this process. To find it, set "
                      "CUDA_LAUNCH_BLOCKING=1.");
}

CudaScope::CudaScope(int index) noexcept : before_(current_context()) {
  cudaSetDevice(index);  // If this fails, so does the call that follows.
  cudaThreadExchangeStreamCaptureMode(&mode_);
}

CudaScope::~CudaScope() {
  cudaThreadExchangeStreamCaptureMode(&mode_);
  static const auto set = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  if (set != nullptr) set(before_);
}

}  // namespace headrace

extern "C" const void* headrace_cuda_plugin() {
  static constexpr headrace::CudaPlugin kPlugin{HEADRACE_VERSION, headrace::current_index,
                                                headrace::open_device};
  return &kPlugin;
}
