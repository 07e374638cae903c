// Only LIBXSMM's generator is linked. Its run-time part would act on the whole process as soon as
// it is loaded, and leave a lock file in /tmp.
#include <libxsmm_cpuid.h>
#include <libxsmm_generator.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/budget.h"
#include "core/simd.h"
#include "neural/product.h"

namespace headrace {
namespace {

constexpr size_t kMostCodeBytes = 256 * kKiB;
constexpr unsigned kMachineCode = 2;

int target() {
  const int cap = simd_name() == "avx512" ? LIBXSMM_X86_AVX512_CPX
                  : simd_name() == "avx2" ? LIBXSMM_X86_AVX2
                                          : LIBXSMM_X86_GENERIC;
  return std::min(libxsmm_cpuid(), cap);
}

Product::Code make_executable(const void* code, size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  std::memcpy(pages, code, size);
  if (mprotect(pages, size, PROT_READ | PROT_EXEC) == 0)
    return reinterpret_cast<Product::Code>(pages);
  munmap(pages, size);
  return nullptr;
}

}  // namespace

Product::Code generate_product(const ProductShape& shape) {
  const int arch = target();
  if (arch < (shape.is_bfloat16 ? LIBXSMM_X86_AVX512_CPX : LIBXSMM_X86_AVX2)) return nullptr;
  // Its matrices are stored column after column, so it computes the transposed product.
  const auto number = [](size_t size) { return static_cast<libxsmm_blasint>(size); };
  const int flags = (shape.left_is_transposed ? LIBXSMM_GEMM_FLAG_TRANS_B : 0) |
                    (shape.is_bfloat16 ? LIBXSMM_GEMM_FLAG_VNNI_A : 0);
  libxsmm_descriptor_blob blob{};
  const libxsmm_gemm_descriptor* descriptor =
      (shape.is_bfloat16 ? libxsmm_bsgemm_descriptor_init : libxsmm_sgemm_descriptor_init)(
          &blob, number(shape.columns), number(shape.rows), number(shape.inner),
          number(shape.columns), number(shape.left_stride), number(shape.columns), 1,
          shape.adds ? 1 : 0, flags, LIBXSMM_GEMM_PREFETCH_NONE);
  if (descriptor == nullptr) return nullptr;
  std::vector<std::byte> room(kMostCodeBytes);
  libxsmm_generated_code code{.generated_code = room.data(),
                              .buffer_size = kMostCodeBytes,
                              .code_type = kMachineCode,
                              .arch = static_cast<unsigned>(arch)};
  libxsmm_generator_gemm_kernel(&code, descriptor);
  if (code.last_error != 0 || code.code_size == 0) return nullptr;
  return make_executable(room.data(), code.code_size);
}

}  // namespace headrace
