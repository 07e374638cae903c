#include "comm/device_tensors.h"

#include <algorithm>

namespace headrace {

using Kind = TensorCall::Kind;

bool DeviceTensors::goes_by_nccl(const TensorCall& call) {
  const bool reduces = call.kind == Kind::kAllreduce || call.kind == Kind::kReducescatter;
  const auto suits = [&](const TensorView& tensor) {
    return !reduces || DeviceCommunicator::can_reduce(tensor.type, call.reduction);
  };
  return std::ranges::all_of(call.tensors, suits) && comm_.on_device(queue_->device()).has_nccl();
}

std::shared_ptr<DeviceBlock> DeviceTensors::make_block(size_t bytes) {
  return std::make_shared<DeviceBlock>(queue_, bytes, "hold the result of a collective call");
}

TensorResult DeviceTensors::run(const TensorCall& call, std::span<const TensorCall> by_rank) {
  DeviceCommunicator& gpus = comm_.on_device(queue_->device());
  call.ready->hold(queue_->stream());
  std::vector<NcclTransfer> transfers;
  const auto add = [&](const NcclTransfer& transfer) {
    if (transfer.values.count > 0) transfers.push_back(transfer);
  };
  if (call.is_in_place()) {
    for (const TensorView& tensor : call.tensors) {
      const Elements values = tensor.elements();
      add(call.kind == Kind::kAllreduce
              ? NcclTransfer{NcclTransfer::Kind::kAllreduce, values, 0, call.reduction}
              : NcclTransfer{NcclTransfer::Kind::kBroadcast,
                             {values.data, values.bytes().size()},
                             call.root});
    }
    gpus.run(*queue_, call.title(), transfers);
    return {};
  }
  const RowTrade trade = plan_trade(comm_, call, by_rank);
  TensorResult result = trade.describe_result();
  result.block = make_block(result.bytes);
  std::byte* own = result.block->bytes().data();
  if (call.kind != Kind::kReducescatter) {
    gpus.alltoall(*queue_, trade.parts, trade.rooms_in(own));
    return result;
  }
  // NCCL's own reducescatter needs equal shares.
  const TensorType type = call.tensors[0].type;
  for (int rank = 0; rank < comm_.size(); ++rank) {
    const Elements share{trade.parts[rank].data(), trade.parts[rank].size() / size_of(type), type};
    add({NcclTransfer::Kind::kReduce, share, rank, call.reduction,
         rank == comm_.rank() ? own : nullptr});
  }
  gpus.run(*queue_, call.title(), transfers);
  return result;
}

DeviceTensors::HostCopy DeviceTensors::bring_to_host(TensorCall& call) {
  HostCopy copy;
  call.ready->hold(queue_->stream());
  for (TensorView& tensor : call.tensors) {
    std::vector<std::byte>& bytes = copy.bytes.emplace_back(tensor.elements().bytes().size());
    queue_->copy_now(bytes.data(), tensor.data, bytes.size());
    copy.originals.push_back(std::exchange(tensor.data, bytes.data()));
  }
  return copy;
}

void DeviceTensors::bring_back(const TensorCall& call, const HostCopy& copy, TensorResult& result) {
  if (!call.is_in_place()) {
    result.block = make_block(result.bytes);
    queue_->copy_now(result.block->bytes().data(), result.data.get(), result.bytes);
    result.data.reset();
    return;
  }
  for (size_t i = 0; i < copy.bytes.size(); ++i) {
    queue_->copy_now(copy.originals[i], copy.bytes[i].data(), copy.bytes[i].size());
  }
}

}  // namespace headrace
