#include "runtime.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "headrace/error.h"

namespace headrace::emulated {
namespace {

constexpr int kDevices = 8;
constexpr uintptr_t kDefaultStream = 1;
// The host itself, for tensors of PyTorch's that stand in for a GPU's. Its work runs at once.
constexpr uintptr_t kEagerStream = 3;
constexpr std::align_val_t kAlignment{256};

struct Stream {
  std::deque<std::function<void()>> waiting;
  uint64_t done = 0;

  uint64_t end() const { return done + waiting.size(); }
  void run_to(uint64_t position) {
    for (; done < position; ++done) {
      waiting.front()();
      waiting.pop_front();
    }
  }
};

struct Event {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;
};

struct State {
  std::mutex mutex;
  std::map<uintptr_t, std::shared_ptr<Stream>> streams;
  uintptr_t last_stream = 100;
  std::map<void*, size_t> sizes;
  size_t used = 0;

  const std::shared_ptr<Stream>& find(StreamHandle handle) {
    auto& stream = streams[std::max(reinterpret_cast<uintptr_t>(handle), kDefaultStream)];
    if (!stream) stream = std::make_shared<Stream>();
    return stream;
  }
};

State& state() {
  static auto& one = *new State;
  return one;
}

size_t setting(const char* name, size_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoull(text);
}

class EmulatedDevice final : public Device {
 public:
  explicit EmulatedDevice(int index) : index_(index) {}

  int index() const override { return index_; }
  std::string identity() const override { return std::to_string(index_); }

  void* allocate(size_t bytes, StreamHandle /*stream*/) override {
    const std::scoped_lock lock(state().mutex);
    if (state().used + bytes > setting("HEADRACE_EMULATED_GPU_BYTES", SIZE_MAX)) return nullptr;
    void* memory = std::memset(operator new(bytes, kAlignment), 0xAB, bytes);
    state().used += state().sizes[memory] = bytes;
    return memory;
  }

  void release(void* memory, StreamHandle stream) noexcept override {
    std::unique_lock lock(state().mutex);
    const size_t bytes = state().sizes.extract(memory).mapped();
    state().used -= bytes;
    lock.unlock();
    enqueue(stream, [=] {
      explicit_bzero(memory, bytes);
      operator delete(memory, kAlignment);
    });
  }

  void* allocate_pinned(size_t bytes) override { return operator new(bytes, kAlignment); }
  void release_pinned(void* memory) noexcept override { operator delete(memory, kAlignment); }

  void copy(void* to, const void* from, size_t bytes, StreamHandle stream) override {
    enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  }

  void fill(void* to, uint8_t byte, size_t bytes, StreamHandle stream) override {
    enqueue(stream, [=] { std::memset(to, byte, bytes); });
  }

  StreamHandle create_stream() override {
    const std::scoped_lock lock(state().mutex);
    return reinterpret_cast<StreamHandle>(++state().last_stream);  // NOLINT(*-int-to-ptr)
  }

  void destroy_stream(StreamHandle stream) noexcept override {
    synchronize(stream);
    const std::scoped_lock lock(state().mutex);
    state().streams.erase(reinterpret_cast<uintptr_t>(stream));
  }

  void synchronize(StreamHandle handle) override {
    const std::scoped_lock lock(state().mutex);
    Stream& stream = *state().find(handle);
    stream.run_to(stream.end());
  }

  EventHandle record(StreamHandle handle) override {
    const std::scoped_lock lock(state().mutex);
    const auto& stream = state().find(handle);
    return new Event{stream, stream->end()};
  }

  void hold(StreamHandle stream, EventHandle event) override {
    enqueue(stream, [own = *static_cast<Event*>(event)] { own.stream->run_to(own.position); });
  }

  bool has_passed(EventHandle event) override {
    const std::scoped_lock lock(state().mutex);
    const Event& own = *static_cast<Event*>(event);
    // The first answer is no, so that callers have to ask again.
    const bool has_passed = own.stream->done >= own.position;
    own.stream->run_to(own.position);
    return has_passed;
  }

  void destroy_event(EventHandle event) noexcept override { delete static_cast<Event*>(event); }

 private:
  int index_;
};

int current_index() { return 0; }

Device& open_device(int index) {
  if (index >= kDevices)
    throw ResourceError("device is a GPU that there is not: CUDA finds only 8.");
  static auto& devices = *new std::map<int, EmulatedDevice>;
  const std::scoped_lock lock(state().mutex);
  return devices.try_emplace(index, index).first->second;
}

}  // namespace

void enqueue(StreamHandle handle, std::function<void()> work) {
  const std::scoped_lock lock(state().mutex);
  Stream& stream = *state().find(handle);
  stream.waiting.push_back(std::move(work));
  if (reinterpret_cast<uintptr_t>(handle) == kEagerStream) stream.run_to(stream.end());
}

}  // namespace headrace::emulated

extern "C" const void* headrace_cuda_plugin() {
  using namespace headrace;
  static constexpr CudaPlugin kPlugin{HEADRACE_VERSION, emulated::current_index,
                                      emulated::open_device};
  return &kPlugin;
}
