#include "comm/device_communicator.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "core/progress.h"
#include "device/plugin.h"

namespace headrace {

DeviceCommunicator::DeviceCommunicator(Communicator& comm, Device& device)
    : comm_(comm), device_(device) {
  if (comm.size() == 1) return;
  const auto& nccl = *static_cast<const NcclPlugin*>(call_cuda_plugin(kNcclSymbol));
  if (const std::string obstacle = find_obstacle(nccl); !obstacle.empty()) {
    if (comm.rank() != 0) return;
    Progress(false, {}).warn(
        fmt::format("GPUs exchange their data through the host. {}.", obstacle));
    return;
  }
  const std::string id = comm.broadcast(comm.rank() == 0 ? nccl.make_id() : "");
  await("the start of NCCL", true, [&] {
    if (!group_) group_ = nccl.connect(device, id, comm.rank(), comm.size());
    return !group_->is_busy();
  });
}

std::string DeviceCommunicator::find_obstacle(const NcclPlugin& nccl) {
  const std::vector<std::string> reasons = comm_.allgather(nccl.load());
  const std::vector<std::string> gpus = comm_.allgather(device_.identity());
  for (size_t rank = 0; rank < gpus.size(); ++rank) {
    if (!reasons[rank].empty()) return fmt::format("Rank {} says that {}", rank, reasons[rank]);
    if (const size_t first = std::ranges::find(gpus, gpus[rank]) - gpus.begin(); first < rank) {
      return fmt::format("Ranks {} and {} use the same GPU, and NCCL needs one for each", first,
                         rank);
    }
  }
  return "";
}

bool DeviceCommunicator::can_reduce(TensorType type, Reduction reduction) {
  using enum TensorType;
  if (type == kBool || type == kInt16 || type == kUint16) return false;
  // NCCL lets a number win over NaN, and rounds an average of integers towards 0.
  if (type >= kFloat16) return reduction != Reduction::kMin && reduction != Reduction::kMax;
  return reduction != Reduction::kAverage;
}

void DeviceCommunicator::await(const std::string& words, bool is_start,
                               const std::function<bool()>& is_done) {
  bool has_begun = false;
  try {
    comm_.await(words, is_start, [&] {
      has_begun = true;
      return is_done();
    });
  } catch (...) {
    // Before it has begun, the error may be one that the job outlives.
    if (has_begun && group_) group_->abort();
    throw;
  }
}

void DeviceCommunicator::run(DeviceQueue& queue, const std::string& words,
                             std::span<const NcclTransfer> transfers) {
  // Earlier work on the GPU may take any time, and is no stall of this call.
  const DeviceEvent ready(device_, queue.stream());
  poll_until([&] {
    comm_.check();
    return ready.has_passed();
  });
  bool has_started = false;
  std::optional<DeviceEvent> done;
  await(words, false, [&] {
    if (transfers.empty()) return true;
    if (!std::exchange(has_started, true)) group_->start(transfers, queue.stream());
    if (group_->is_busy()) return false;
    if (!done) done.emplace(device_, queue.stream());
    return done->has_passed();
  });
}

void DeviceCommunicator::alltoall(DeviceQueue& queue, Parts parts, Parts rooms) {
  const int own = comm_.rank();
  queue.copy(rooms[own].data(), parts[own].data(), parts[own].size());
  if (!has_nccl()) return alltoall_through_host(queue, parts, rooms);
  std::vector<NcclTransfer> transfers;
  const auto add = [&](NcclTransfer::Kind kind, std::span<std::byte> bytes, int peer) {
    if (peer == own || bytes.empty()) return;
    transfers.push_back({kind, {bytes.data(), bytes.size()}, peer});
  };
  for (int peer = 0; peer < comm_.size(); ++peer) {
    add(NcclTransfer::Kind::kSend, parts[peer], peer);
    add(NcclTransfer::Kind::kReceive, rooms[peer], peer);
  }
  run(queue, "alltoall among GPUs", transfers);
}

void DeviceCommunicator::alltoall_through_host(DeviceQueue& queue, Parts parts, Parts rooms) {
  std::vector<std::string> texts(comm_.size());
  const auto bytes_of = [&](int peer) { return reinterpret_cast<std::byte*>(texts[peer].data()); };
  for (int peer = 0; peer < comm_.size(); ++peer) {
    if (peer != comm_.rank()) texts[peer].resize(parts[peer].size());
    queue.copy_now(bytes_of(peer), parts[peer].data(), texts[peer].size());
  }
  texts = comm_.alltoall(texts);
  for (int peer = 0; peer < comm_.size(); ++peer) {
    if (peer == comm_.rank()) continue;
    HEADRACE_CHECK(texts[peer].size() == rooms[peer].size());
    queue.copy_now(rooms[peer].data(), bytes_of(peer), texts[peer].size());
  }
}

}  // namespace headrace
