// All that the engine asks of NCCL. The CUDA plug-in implements it, and loads NCCL when asked to.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "comm/communicator.h"
#include "device/device.h"

namespace headrace {

/// One of NCCL's operations, on a GPU's memory.
struct NcclTransfer {
  enum class Kind : uint8_t { kAllreduce, kReduce, kBroadcast, kSend, kReceive };

  Kind kind = Kind::kAllreduce;
  /// Read by a send and a reduce, written by a receive, and both by the others.
  Elements values;
  /// The peer, or the root.
  int rank = 0;
  Reduction reduction = Reduction::kSum;
  /// Where the root of a reduce gets the result.
  std::byte* result = nullptr;
};

/// One rank's communicator, for one thread at a time. No call waits for another rank. What has
/// failed throws a std::runtime_error.
class NcclGroup {
 public:
  virtual ~NcclGroup() = default;

  /// Whether it is still connecting or queueing. It takes no transfers until it has done so.
  virtual bool is_busy() = 0;
  /// Starts to queue them, as one group. They are on `stream` once it is no longer busy.
  virtual void start(std::span<const NcclTransfer> transfers, StreamHandle stream) = 0;
  /// Ends its kernels, so that their stream goes on. It is then only to be dropped.
  virtual void abort() noexcept = 0;
};

/// What the plug-in's `kNcclSymbol` returns.
struct NcclPlugin {
  /// Returns why it cannot be used, or nothing.
  std::string (*load)();
  /// For one rank to make, and all to `connect` with.
  std::string (*make_id)();
  std::unique_ptr<NcclGroup> (*connect)(Device& device, const std::string& id, int rank, int size);
};

constexpr const char* kNcclSymbol = "headrace_nccl";

}  // namespace headrace
