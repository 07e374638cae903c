// An array of sums travels in as few bytes for each as its largest needs. Deep nodes are most of a
// tree and have few rows, so that is mostly one or two in place of eight.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace headrace {

constexpr size_t most_narrowed_bytes(size_t count) { return 1 + count * sizeof(int64_t); }

/// The sums are a multiple of 8. Returns the bytes written.
size_t narrow(std::span<const int64_t> sums, std::byte* out);
/// Adds the array that `in` starts with. Returns the bytes read, or 0 if it is not valid.
size_t add_narrowed(std::span<const std::byte> in, std::span<int64_t> sums);

}  // namespace headrace
