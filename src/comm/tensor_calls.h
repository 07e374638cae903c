// Collective calls on tensors, as Horovod's API has them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "core/bytes.h"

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
  size_t bytes = 0;
  std::vector<int64_t> shape;
  /// The rows that came from each rank.
  std::vector<int64_t> splits;
  int last_to_join = -1;
};

/// Runs an allreduce on all the tensors. Small ones of a type travel together, through `fused`.
void allreduce_fused(Communicator& comm, std::span<const TensorView> tensors, Reduction reduction,
                     std::vector<std::byte>& fused);

/// Runs any other call that moves data. `by_rank` has what each rank has said of it.
TensorResult run_tensor_call(Communicator& comm, const TensorCall& call,
                             std::span<const TensorCall> by_rank);

}  // namespace headrace
