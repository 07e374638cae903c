// A Communicator's calls on memory that is on the workers' GPUs. Each opens like any other call,
// and ends with the job's deadlines. Only its data goes by NCCL.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "comm/nccl.h"
#include "device/queue.h"

namespace headrace {

/// Every call returns once its results are complete.
class DeviceCommunicator {
 public:
  /// Every rank makes it, through `Communicator::on_device`. They use NCCL if each has that and a
  /// GPU of its own. Otherwise rank 0 warns.
  DeviceCommunicator(Communicator& comm, Device& device);

  Device& device() const { return device_; }
  /// The same on every rank.
  bool has_nccl() const { return group_ != nullptr; }
  /// Whether NCCL's result is what `Reduction` promises, but for the order and the rounding of
  /// sums.
  static bool can_reduce(TensorType type, Reduction reduction);

  /// Needs NCCL. Runs them after the work that `queue` has. The ranks' `words` must be the same.
  void run(DeviceQueue& queue, const std::string& words, std::span<const NcclTransfer> transfers);

  using Parts = std::span<const std::span<std::byte>>;
  /// Sends `parts[r]` to rank r, and fills `rooms[r]` from there, whose sizes the ranks have agreed
  /// on. Without NCCL it goes through the host.
  void alltoall(DeviceQueue& queue, Parts parts, Parts rooms);

 private:
  std::string find_obstacle(const NcclPlugin& nccl);
  /// `Communicator::await`, which ends NCCL's kernels if the job fails.
  void await(const std::string& words, bool is_start, const std::function<bool()>& is_done);
  void alltoall_through_host(DeviceQueue& queue, Parts parts, Parts rooms);

  Communicator& comm_;
  Device& device_;
  std::unique_ptr<NcclGroup> group_;
};

}  // namespace headrace
