// Collective calls on tensors, as Horovod's API has them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "core/bytes.h"
#include "device/queue.h"

namespace headrace {

/// In row-major order. It does not own its data.
struct TensorView {
  std::byte* data = nullptr;
  TensorType type = TensorType::kUint8;
  std::vector<int64_t> shape;

  Elements elements() const;
};

struct TensorCall {
  enum class Kind : uint8_t {
    kAllreduce,  ///< In place, on any number of tensors.
    kBroadcast,  ///< In place.
    kAllgather,
    kAlltoall,
    kReducescatter,
    kBarrier,
    kJoin,
  };

  Kind kind = Kind::kBarrier;
  std::string name;
  std::vector<TensorView> tensors;
  Reduction reduction = Reduction::kSum;
  int root = 0;
  /// The rows for each rank of an alltoall. Without them, equal shares.
  std::vector<int64_t> splits;
  /// Whether the tensors are on a GPU. This rank's own call then says which, and when they are
  /// ready.
  bool is_on_device = false;
  Device* device = nullptr;
  std::shared_ptr<DeviceEvent> ready;

  bool is_in_place() const { return kind == Kind::kAllreduce || kind == Kind::kBroadcast; }

  /// Throws an OptionError for what is wrong on this rank alone.
  void check(int ranks) const;

  /// "allreduce 'loss'"
  std::string title() const;
  /// All that the ranks must agree on, in words. Tensors from `most` on are only counted.
  std::string describe(size_t most = SIZE_MAX) const;

  /// Without the data and the splits.
  void write(ByteWriter& out) const;
  static TensorCall read(ByteReader& in);
};

struct TensorResult {
  /// Of a call that is not in place.
  std::shared_ptr<std::byte[]> data;
  /// In its place, for a call on a GPU. It is complete.
  std::shared_ptr<DeviceBlock> block;
  size_t bytes = 0;
  std::vector<int64_t> shape;
  /// The rows that came from each rank.
  std::vector<int64_t> splits;
  int last_to_join = -1;
};

/// Which rows go where, in a call that is not in place.
struct RowTrade {
  /// For each rank.
  std::vector<std::span<std::byte>> parts;
  /// The rows from each rank. A reducescatter has only its own.
  std::vector<int64_t> splits;
  const TensorView& like;

  /// All but the data.
  TensorResult describe_result() const;
  std::vector<std::span<std::byte>> rooms_in(std::byte* result) const;
};

/// All ranks call it together. `by_rank` has what each has said of the call.
RowTrade plan_trade(Communicator& comm, const TensorCall& call,
                    std::span<const TensorCall> by_rank);

/// Runs an allreduce on all the tensors. Small ones of a type travel together, through `fused`.
void allreduce_fused(Communicator& comm, std::span<const TensorView> tensors, Reduction reduction,
                     std::vector<std::byte>& fused);

/// Runs any other call that moves data.
TensorResult run_tensor_call(Communicator& comm, const TensorCall& call,
                             std::span<const TensorCall> by_rank);

}  // namespace headrace
