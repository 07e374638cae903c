// NCCL, loaded at run time. Its communicators are of the kind that does not block, since a call
// that waits inside NCCL for a dead worker cannot be ended.
#include <dlfcn.h>
#include <nccl.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <future>
#include <stdexcept>
#include <thread>
#include <utility>

#include "comm/nccl.h"
#include "device/cuda/scope.h"

namespace headrace {
namespace {

// Before that, a communicator that does not block points into the thread that last used it.
constexpr int kOldestVersion = NCCL_VERSION(2, 27, 0);
constexpr std::chrono::seconds kTimeToFlush(5);
constexpr std::chrono::seconds kTimeToAbort(5);

// The frameworks ship this same name, so the copy that one of them has loaded is used.
void* library() {
  static void* const handle = [] {
    const char* named = std::getenv("HEADRACE_NCCL_LIBRARY");
    return dlopen(named != nullptr && *named != '\0' ? named : "libnccl.so.2", RTLD_NOW);
  }();
  return handle;
}

#define HEADRACE_NCCL(name)                                                                  \
  [] {                                                                                       \
    static auto* const found = reinterpret_cast<decltype(&(name))>(dlsym(library(), #name)); \
    return found;                                                                            \
  }()

std::atomic<bool> is_exiting = false;

bool is_fine(ncclResult_t result) { return result == ncclSuccess || result == ncclInProgress; }

ncclResult_t check(ncclResult_t result) {
  if (is_fine(result)) return result;
  throw std::runtime_error(std::string("NCCL says: ") + HEADRACE_NCCL(ncclGetErrorString)(result) +
                           ". " + HEADRACE_NCCL(ncclGetLastError)(nullptr) +
                           " For more, set NCCL_DEBUG=INFO.");
}

ncclDataType_t type_of(TensorType type) {
  switch (type) {
    case TensorType::kInt8:
      return ncclInt8;
    case TensorType::kUint32:
      return ncclUint32;
    case TensorType::kInt32:
      return ncclInt32;
    case TensorType::kUint64:
      return ncclUint64;
    case TensorType::kInt64:
      return ncclInt64;
    case TensorType::kFloat16:
      return ncclFloat16;
    case TensorType::kBfloat16:
      return ncclBfloat16;
    case TensorType::kFloat32:
      return ncclFloat32;
    case TensorType::kFloat64:
      return ncclFloat64;
    default:
      return ncclUint8;  // The engine sends the types that NCCL lacks as bytes.
  }
}

ncclResult_t enqueue(const NcclTransfer& transfer, ncclComm_t comm, cudaStream_t stream) {
  constexpr std::array kOps = {ncclSum, ncclAvg, ncclMin, ncclMax, ncclProd};
  const ncclRedOp_t op = kOps.at(static_cast<size_t>(transfer.reduction));
  const auto [data, count, own_type] = transfer.values;
  const ncclDataType_t type = type_of(own_type);
  switch (transfer.kind) {
    case NcclTransfer::Kind::kAllreduce:
      return HEADRACE_NCCL(ncclAllReduce)(data, data, count, type, op, comm, stream);
    case NcclTransfer::Kind::kReduce:
      return HEADRACE_NCCL(ncclReduce)(data, transfer.result, count, type, op, transfer.rank, comm,
                                       stream);
    case NcclTransfer::Kind::kBroadcast:
      return HEADRACE_NCCL(ncclBroadcast)(data, data, count, type, transfer.rank, comm, stream);
    case NcclTransfer::Kind::kSend:
      return HEADRACE_NCCL(ncclSend)(data, count, type, transfer.rank, comm, stream);
    default:
      return HEADRACE_NCCL(ncclRecv)(data, count, type, transfer.rank, comm, stream);
  }
}

class Group final : public NcclGroup {
 public:
  Group(int index, const ncclUniqueId& id, int rank, int size) : index_(index) {
    const CudaScope scope(index_);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const ncclResult_t result =
        HEADRACE_NCCL(ncclCommInitRankConfig)(&comm_, size, id, rank, &config);
    if (!is_fine(result)) abort();
    check(result);
    // Handlers run newest first, so this one comes before those that end CUDA and NCCL.
    std::atexit([] { is_exiting = true; });
  }
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  // The others may still need what this rank has sent.
  ~Group() override {
    if (comm_ == nullptr || is_exiting) return;
    const CudaScope scope(index_);
    const auto deadline = std::chrono::steady_clock::now() + kTimeToFlush;
    HEADRACE_NCCL(ncclCommFinalize)(comm_);
    while (state() == ncclInProgress && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    abort();
  }

  bool is_busy() override { return check(state()) == ncclInProgress; }

  void start(std::span<const NcclTransfer> transfers, StreamHandle stream) override {
    const CudaScope scope(index_);
    check(HEADRACE_NCCL(ncclGroupStart)());
    ncclResult_t result = ncclSuccess;
    for (const NcclTransfer& each : transfers) {
      if (is_fine(result)) result = enqueue(each, comm_, static_cast<cudaStream_t>(stream));
    }
    // A group has to be ended even after an error, which its end need not repeat.
    const ncclResult_t ended = HEADRACE_NCCL(ncclGroupEnd)();
    check(result);
    check(ended);
  }

  // This one call does block, perhaps until the host's other ranks make it too.
  void abort() noexcept override try {
    if (comm_ == nullptr) return;
    std::packaged_task<void()> task([index = index_, comm = std::exchange(comm_, nullptr)] {
      const CudaScope scope(index);
      HEADRACE_NCCL(ncclCommAbort)(comm);
    });
    const std::future<void> done = task.get_future();
    std::thread(std::move(task)).detach();
    done.wait_for(kTimeToAbort);
  } catch (const std::system_error&) {  // NOLINT(*-empty-catch): it ends with the process, then.
  }

 private:
  ncclResult_t state() const {
    ncclResult_t found = ncclSuccess;
    const ncclResult_t asked = HEADRACE_NCCL(ncclCommGetAsyncError)(comm_, &found);
    return asked == ncclSuccess ? found : asked;
  }

  int index_;
  ncclComm_t comm_ = nullptr;
};

std::string load() {
  if (library() == nullptr || HEADRACE_NCCL(ncclGetVersion) == nullptr) {
    return "it cannot load NCCL. Install it, or name libnccl.so.2 in HEADRACE_NCCL_LIBRARY";
  }
  int version = 0;
  HEADRACE_NCCL(ncclGetVersion)(&version);
  if (version < kOldestVersion) return "its NCCL is older than 2.27";
  const char* blocks = std::getenv("NCCL_COMM_BLOCKING");
  const bool is_blocking = blocks != nullptr && std::strcmp(blocks, "1") == 0;
  return is_blocking ? "NCCL_COMM_BLOCKING is set, with which no deadline would hold" : "";
}

std::string make_id() {
  ncclUniqueId id{};
  check(HEADRACE_NCCL(ncclGetUniqueId)(&id));
  return {id.internal, sizeof id.internal};
}

std::unique_ptr<NcclGroup> connect(Device& device, const std::string& bytes, int rank, int size) {
  ncclUniqueId id{};
  bytes.copy(id.internal, sizeof id.internal);
  return std::make_unique<Group>(device.index(), id, rank, size);
}

}  // namespace
}  // namespace headrace

extern "C" const void* headrace_nccl() {
  static constexpr headrace::NcclPlugin kPlugin{headrace::load, headrace::make_id,
                                                headrace::connect};
  return &kPlugin;
}
