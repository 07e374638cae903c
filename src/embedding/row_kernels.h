// Arithmetic on rows as they are stored. Every instruction set gives the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "embedding/record_format.h"

namespace headrace {

/// How many records ahead a loop asks the CPU to fetch.
constexpr size_t kFetchAhead = 16;

inline void prefetch(const void* start, size_t bytes) {
  // Longer rows set off the CPU's own prefetcher.
  const auto* first = static_cast<const char*>(start);
  const size_t lead = reinterpret_cast<uintptr_t>(start) % 64;
  const size_t end = lead + (bytes < 768 ? bytes : 768);
  for (size_t offset = 0; offset < end; offset += 64) __builtin_prefetch(first - lead + offset);
  // GCC drops the calls of a function that only prefetches.
  asm volatile("");
}

void read_row(ValueType type, size_t dim, const std::byte* record, float* out);
/// Fills a row of `out` from each record, and passes over those that are null.
void read_rows(ValueType type, size_t dim, std::span<const std::byte* const> records, float* out);

/// Adds `scales[i]` times the row of `records[i]` to `sums[i]`, in order.
void add_rows(ValueType type, size_t dim, std::span<const std::byte* const> records,
              const float* scales, float* const* sums);

/// Sets `sum` to that of a chain of float32 `rows`, in order: `first`, `next[first]` and so on,
/// `count` in all.
void sum_chain(size_t dim, const float* rows, const uint32_t* next, uint32_t first, size_t count,
               float* sum);

/// Rounds to the nearest value of `type`, or else by `noise`: up or down with the chances that keep
/// the mean, so that steps smaller than its precision still add up.
void store_row(ValueType type, size_t dim, const float* row, const uint32_t* noise,
               std::byte* record);

/// Stores values within `scale` of 0 or, from twice as many `bits`, with that standard deviation.
void store_draws(ValueType type, size_t dim, bool is_normal, float scale, const uint32_t* bits,
                 std::byte* record);

}  // namespace headrace
