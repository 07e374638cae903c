// The calls of Horovod's API on tensors that are on a GPU: by NCCL, or else as copies on the host.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "comm/device_communicator.h"
#include "comm/tensor_calls.h"

namespace headrace {

/// For the thread of a TensorQueue.
class DeviceTensors {
 public:
  DeviceTensors(Communicator& comm, Device& device)
      : comm_(comm), queue_(std::make_shared<DeviceQueue>(device)) {}

  /// For a call that every rank makes on a GPU. All ask together, and get the same answer.
  bool goes_by_nccl(const TensorCall& call);
  TensorResult run(const TensorCall& call, std::span<const TensorCall> by_rank);

  /// What stands in for a call's tensors.
  struct HostCopy {
    std::vector<std::byte*> originals;
    std::vector<std::vector<std::byte>> bytes;
  };
  /// Points the call's tensors at copies on the host.
  HostCopy bring_to_host(TensorCall& call);
  /// Moves what the call has made of those to the GPU.
  void bring_back(const TensorCall& call, const HostCopy& copy, TensorResult& result);

 private:
  std::shared_ptr<DeviceBlock> make_block(size_t bytes);

  Communicator& comm_;
  std::shared_ptr<DeviceQueue> queue_;
};

}  // namespace headrace
