// Matrix products of a fixed shape, as machine code that LIBXSMM generates for it.
#pragma once

#include <compare>
#include <cstddef>

namespace headrace {

/// out[rows, columns] = left[rows, inner] * right[inner, columns], all stored row after row.
struct ProductShape {
  size_t rows = 0;
  size_t inner = 0;
  size_t columns = 0;
  size_t left_stride = 0;
  bool left_is_transposed = false;  ///< It is stored as [inner, rows].
  bool adds = false;                ///< To `out`.
  /// Of `left`, which is then not transposed, and of `right`, as `pair_rows` gives it.
  bool is_bfloat16 = false;

  auto operator<=>(const ProductShape&) const = default;
};

/// Thread-safe. The same shape gives the same bits on one type of CPU.
class Product {
 public:
  using Code = void (*)(const void* right, const void* left, float* out);

  Product() = default;
  /// Takes plain loops where there is no generator, or the system runs no generated code.
  explicit Product(const ProductShape& shape);

  void operator()(const void* left, const void* right, float* out) const;

  /// Whether bfloat16 shapes may be asked for.
  static bool has_bfloat16();

 private:
  ProductShape shape_;
  Code code_ = nullptr;
};

/// The back end's. Null if it has none for that shape. The code lasts as long as the process.
Product::Code generate_product(const ProductShape& shape);

}  // namespace headrace
