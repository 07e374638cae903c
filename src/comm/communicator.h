// How the workers of a job exchange data. One process is the job with one rank.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "comm/reduce_kernels.h"

namespace headrace {

class Connection;
class Device;
class DeviceCommunicator;

/// Each has an order of calls of its own, so they may be in use at once.
enum class Channel : uint8_t { kEngine, kTensors };
constexpr size_t kChannels = 2;

/// Where a worker stands among the others. The names are Horovod's.
struct Topology {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  ///< Among the workers of its host.
  int local_size = 1;
  int cross_rank = 0;  ///< Among the workers that have its local rank.
  int cross_size = 1;
  bool is_homogeneous = true;  ///< Whether every host has as many workers.
  int core_sharers = 1;        ///< The workers that may run on the same cores, itself included.
};

/// Values in a row.
struct Elements {
  std::byte* data = nullptr;
  size_t count = 0;
  TensorType type = TensorType::kUint8;

  std::span<std::byte> bytes() const { return {data, count * size_of(type)}; }
};

/// Every rank must make the same calls in the same order, from one thread at a time. Each call
/// first checks that they have. It throws a WorkerError if not, or if the job fails.
///
/// Values are combined in the order of the ranks, so every rank gets the same bits, and those do
/// not depend on where a value lies in a call.
class Communicator {
 public:
  /// Of a job with one rank.
  Communicator();
  Communicator(std::shared_ptr<Connection> connection, Channel channel, const Topology& topology);
  ~Communicator();

  const Topology& topology() const { return topology_; }
  int rank() const { return topology_.rank; }
  int size() const { return topology_.size; }
  /// By this rank, so far.
  uint64_t bytes_sent() const { return bytes_sent_; }

  /// In place.
  void allreduce(Elements values, Reduction reduction);
  void allreduce(std::span<int64_t> values, Reduction reduction);
  /// Rank r gets the next `counts[r]` of the combined values, in `own`.
  void reducescatter(Elements values, std::span<const size_t> counts, Reduction reduction,
                     std::byte* own);

  /// Every rank's `bytes` have the same size.
  void broadcast(std::span<std::byte> bytes, int root);
  std::string broadcast(std::string bytes, int root = 0);

  /// Gives room for what each rank is about to send, once the sizes are known.
  using Place = std::function<std::vector<std::span<std::byte>>(std::span<const size_t> sizes)>;
  /// Sends `parts[r]` to rank r. Their sizes may differ.
  void alltoall(std::span<const std::span<const std::byte>> parts, const Place& place);
  /// Returns what came from each rank. It lies in `room`, which grows if it has to.
  std::vector<std::span<std::byte>> alltoall(std::span<const std::span<const std::byte>> parts,
                                             std::vector<std::byte>& room);
  std::vector<std::string> alltoall(std::span<const std::string> parts);
  /// Each rank's bytes, in rank order. Their sizes may differ.
  std::vector<std::string> allgather(const std::string& bytes);
  /// An `allgather` that does not count as progress, for asking the others for news.
  std::vector<std::string> poll(const std::string& bytes);

  /// Whether `condition` holds on any rank.
  bool any(bool condition);
  void barrier();

  /// For memory on this worker's GPU. All ranks make the first call together. Throws an OptionError
  /// for a second GPU.
  DeviceCommunicator& on_device(Device& device);
  /// A call whose data moves by other means. Once all ranks have made it, asks `is_done` until that
  /// holds, while no such call runs on the other channel. What that throws fails the job. One that
  /// `is_start` has as long as the job's start.
  void await(const std::string& words, bool is_start, const std::function<bool()>& is_done);

  /// Runs `work`, which must end with a call, while no other thread does. `purpose` becomes part of
  /// each call, as in "for training". If `work` throws on some ranks, the others' next call throws
  /// a WorkerError that says why, and the job can go on. It fails only if they are long in coming.
  void together(const std::string& purpose, const std::function<void()>& work);

  /// For long work between calls: shows that this rank is not stalled, and throws if the job has
  /// failed. Thread-safe.
  void check() const;

 private:
  class Call;
  std::vector<std::string> gather(const std::string& bytes, bool is_progress);

  std::shared_ptr<Connection> connection_;
  Channel channel_{};
  Topology topology_;
  std::atomic<uint64_t> bytes_sent_ = 0;
  std::recursive_mutex turn_;
  std::string purpose_;
  bool has_passed_on_ = false;  // Whether every rank knows of the error that is under way.
  std::vector<std::byte> frames_;
  std::vector<std::byte> staging_;
  std::unique_ptr<DeviceCommunicator> on_device_;
};

/// Asks until `is_done`, at first without a pause.
void poll_until(const std::function<bool()>& is_done);

/// Where part `index` of `parts` near-equal parts of `count` starts. The first are the longer.
constexpr size_t share_start(size_t count, size_t parts, size_t index) {
  return count / parts * index + (index < count % parts ? index : count % parts);
}

}  // namespace headrace
