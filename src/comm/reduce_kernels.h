// Combining the ranks' values, always in the order of the ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace headrace {

enum class TensorType : uint8_t {
  kBool,
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kUint64,
  kInt64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
};

/// Integers wrap around, and their average is rounded down. For booleans a sum is "any", and a
/// product "all". Halves are combined in float32 and rounded once. NaN wins a minimum or maximum.
enum class Reduction : uint8_t { kSum, kAverage, kMin, kMax, kProduct };

size_t size_of(TensorType type);
/// As NumPy names it.
std::string_view name_of(TensorType type);
std::string_view name_of(Reduction reduction);

/// Each of `terms` and `out` has `count` elements. `out` may be one of them.
void reduce_terms(TensorType type, Reduction reduction, std::span<const std::byte* const> terms,
                  size_t count, std::byte* out);

}  // namespace headrace
