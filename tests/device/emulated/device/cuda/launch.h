// Takes the place of the plug-in's file of this name. Thrust's own threaded back ends would do, but
// ThreadSanitizer cannot see how OpenMP or TBB order their threads.
#pragma once

#include <thrust/system/cpp/execution_policy.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "runtime.h"

#define HEADRACE_ON_DEVICE

namespace headrace {

template <class Allocator, class Algorithm>
void with_policy(Device& device, StreamHandle stream, Allocator& memory, Algorithm algorithm) {
  device.synchronize(stream);
  algorithm(thrust::cpp::par(memory));
}

/// Neighbours go to different threads, as on a GPU they run at once. Every other thread goes
/// backwards, so that nothing can rely on an order.
template <class Body>
void launch(Device& /*device*/, StreamHandle stream, size_t count, Body body) {
  constexpr size_t kThreads = 4;
  emulated::enqueue(stream, [=] {
    // Longer runs, so that large kernels do not crawl over shared cache lines.
    const size_t run = count < 4096 ? 1 : 61;
    const size_t runs = (count + run - 1) / run;
    const auto work = [&](size_t thread) {
      const size_t own = (runs - thread + kThreads - 1) / kThreads;
      for (size_t turn = 0; turn < own; ++turn) {
        const size_t first = ((thread % 2 == 0 ? own - 1 - turn : turn) * kThreads + thread) * run;
        for (size_t i = first; i < std::min(count, first + run); ++i) body(i);
      }
    };
    std::vector<std::jthread> others;
    for (size_t thread = 1; thread < std::min(kThreads, runs); ++thread) {
      others.emplace_back(work, thread);
    }
    work(0);
  });
}

}  // namespace headrace
