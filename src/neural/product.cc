#include "neural/product.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/error.h"
#include "core/simd.h"
#include "neural/dense_kernels.h"

namespace headrace {
namespace {

Product::Code find_code(const ProductShape& shape) {
  static std::mutex mutex;
  static std::map<std::pair<std::string_view, ProductShape>, Product::Code> made;
  cap_simd_from_environment();
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = made.try_emplace({simd_name(), shape});
  if (is_new) entry->second = generate_product(shape);
  return entry->second;
}

}  // namespace

Product::Product(const ProductShape& shape) : shape_(shape), code_(find_code(shape)) {
  HEADRACE_CHECK(code_ != nullptr || !shape.is_bfloat16);
}

bool Product::has_bfloat16() {
  return find_code({.rows = 2, .inner = 2, .columns = 16, .left_stride = 2, .is_bfloat16 = true}) !=
         nullptr;
}

void Product::operator()(const void* left, const void* right, float* out) const {
  if (code_ != nullptr) return code_(right, left, out);
  const auto [rows, inner, columns, stride, is_transposed, adds, is_bfloat16] = shape_;
  if (!adds) std::fill_n(out, rows * columns, 0.0F);
  for (size_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < inner; ++i) {
      const size_t at = is_transposed ? i * stride + row : row * stride + i;
      add_scaled(columns, static_cast<const float*>(left)[at],
                 static_cast<const float*>(right) + i * columns, out + row * columns);
    }
  }
}

}  // namespace headrace
