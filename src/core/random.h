// Random numbers without state. A draw is a function of a key and a counter, such as a row's
// number in the whole table, so it cannot depend on threads, workers or where a run resumed.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "core/hash.h"

namespace headrace {

/// Keeps the draws for different uses independent. The values are part of every result.
enum class Purpose : uint8_t {
  kValueSample = 1,
  kValidation = 2,
  kRowSample = 3,
  kRounding = 4,
  kTreeFeatures = 5,
  kNodeFeatures = 6,
  kRowDigest = 7,
  kRowSubset = 8,
  kRunOrder = 9,
  kBlockOrder = 10,
  kRowOrder = 11,
  kInitialRow = 12,
  kRowRounding = 13,
  kFold = 14,
  kWrittenOrder = 15,
  kInitialWeights = 16,
  kDropout = 17,
};

constexpr uint64_t random_key(uint64_t seed, Purpose purpose, uint64_t step = 0) {
  return combine(combine(seed, static_cast<uint64_t>(purpose)), step);
}

/// Sets `out[i]` to the draw for counter `first + i`.
void random_bits(uint64_t key, uint64_t first, std::span<uint32_t> out);

/// One of those, for a counter below 2^31, where there are no vectors.
constexpr uint32_t random_bits_at(uint64_t key, uint32_t counter) {
  const auto mix32 = [](uint32_t x) {
    x = (x ^ x >> 16) * 0x85EBCA6BU;
    x = (x ^ x >> 13) * 0xC2B2AE35U;
    return x ^ x >> 16;
  };
  key = combine(key, 0);
  return mix32(mix32(counter + static_cast<uint32_t>(key)) ^ static_cast<uint32_t>(key >> 32));
}

/// A draw in `[0, limit)`.
constexpr uint64_t random_below(uint64_t key, uint64_t counter, uint64_t limit) {
  return static_cast<uint64_t>(__uint128_t{mix(key + counter * 0x9E3779B97F4A7C15)} * limit >> 64);
}

/// Puts `items` in a random order that, unlike that of std::shuffle, is the same everywhere.
template <class T>
void shuffle(uint64_t key, std::span<T> items) {
  for (size_t i = 1; i < items.size(); ++i) std::swap(items[i], items[random_below(key, i, i + 1)]);
}

/// A draw is at most this with probability `share`, which lies in (0, 1].
constexpr uint32_t random_limit(double share) { return static_cast<uint32_t>(share * UINT32_MAX); }

}  // namespace headrace
