// The table's part of the plug-in. nvcc compiles it for GPUs, and the tests for threads.
#include <thrust/sort.h>

#include "embedding/cuda/shard_kernels-inl.h"

namespace headrace {
namespace device_kernels {

template <class Kernel>
struct Item {
  Kernel kernel;
  HEADRACE_ON_DEVICE void operator()(size_t i) const { run(kernel, i); }
};

// Thrust's temporary memory, from the table's budget.
struct Lender {
  using value_type = char;

  char* allocate(std::ptrdiff_t bytes) const { return static_cast<char*>(lend(bytes)); }
  void deallocate(char* /*memory*/, size_t /*bytes*/) const {}

  const TableKernels::Allocate& lend;
};

}  // namespace device_kernels

namespace {

void run_kernel(Device& device, StreamHandle stream, size_t items, const TableKernel& kernel) {
  std::visit(
      [&]<class Kernel>(const Kernel& own) {
        launch(device, stream, items, device_kernels::Item<Kernel>{own});
      },
      kernel);
}

void sort_places(Device& device, StreamHandle stream, uint64_t* order, uint32_t* places,
                 size_t count, const TableKernels::Allocate& allocate) {
  device_kernels::Lender memory{allocate};
  with_policy(device, stream, memory, [&](auto policy) {
    thrust::stable_sort_by_key(policy, order, order + count, places);
  });
}

}  // namespace
}  // namespace headrace

extern "C" const void* headrace_table_kernels() {
  static constexpr headrace::TableKernels kKernels{headrace::run_kernel, headrace::sort_places};
  return &kKernels;
}
