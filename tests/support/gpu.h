// The GPU for tests: an emulated one or, with HEADRACE_TEST_GPU set, a real one.
#pragma once

#include <cstdlib>
#include <vector>

#include "core/plugins.h"
#include "device/plugin.h"
#include "device/queue.h"

namespace headrace::test {

inline Device& test_gpu() {
  if (std::getenv("HEADRACE_TEST_GPU") == nullptr) {
    setenv("HEADRACE_CUDA_PLUGIN", beside_engine("libheadrace_emulated_cuda.so").c_str(), 1);
  }
  return *find_device("cuda:0");
}

template <class T>
DeviceBuffer<T> to_gpu(DeviceQueue& queue, const std::vector<T>& values) {
  DeviceBuffer<T> buffer = queue.allocate<T>(values.size(), "test");
  queue.copy_now(buffer.data(), values.data(), values.size());
  return buffer;
}

template <class T>
std::vector<T> to_host(DeviceQueue& queue, const DeviceBuffer<T>& buffer) {
  std::vector<T> values(buffer.size());
  queue.copy_now(values.data(), buffer.data(), values.size());
  return values;
}

}  // namespace headrace::test
