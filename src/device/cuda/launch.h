// How Thrust runs a kernel on a GPU. The tests have a file of this name that uses threads.
#pragma once

#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/system/cuda/execution_policy.h>
#include <thrust/system_error.h>

#include "device/cuda/scope.h"
#include "device/device.h"

#define HEADRACE_ON_DEVICE __device__

namespace headrace {

/// Calls `algorithm(policy)`. What Thrust then does is queued on `stream`, with `memory`.
template <class Allocator, class Algorithm>
void with_policy(Device& device, StreamHandle stream, Allocator& memory, Algorithm algorithm) {
  const CudaScope scope(device.index());
  try {
    algorithm(thrust::cuda::par_nosync(memory).on(static_cast<cudaStream_t>(stream)));
  } catch (const thrust::system_error& error) {
    check_cuda(static_cast<cudaError_t>(error.code().value()), "run a kernel");
  }
}

/// Queues `body(i)` for each `i` below `count`, in any order and at once.
template <class Body>
void launch(Device& device, StreamHandle stream, size_t count, Body body) {
  std::allocator<char> unused;
  with_policy(device, stream, unused, [&](auto policy) {
    thrust::for_each_n(policy, thrust::counting_iterator<size_t>(0), count, body);
  });
}

}  // namespace headrace
