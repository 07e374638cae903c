// The codes by which keys are found, and keys that are kept beyond a call.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/hash.h"
#include "headrace/embedding_table.h"

namespace headrace {

enum class KeyType : uint8_t { kInt64, kInt32, kString };

constexpr size_t kLongestKey = 65535;

/// Initial rows, shards and the order of eviction depend on these. Only strings can share one.
constexpr uint64_t code_of(int64_t key) { return mix(static_cast<uint64_t>(key)); }
inline uint64_t code_of(std::string_view key) { return hash_bytes(key); }
inline uint64_t code_of(Keys keys, size_t i) {
  return keys.is_text() ? code_of(keys.text(i)) : code_of(keys.number(i));
}

/// A process divides its keys into these parts by the top bits of their codes. No result or format
/// depends on them.
constexpr size_t kPartBits = 5;
constexpr size_t kParts = size_t{1} << kPartBits;
constexpr size_t part_of(uint64_t code) { return code >> (64 - kPartBits); }

/// Independent of the part, so that every shard fills all of its parts.
constexpr int shard_of(uint64_t code, int num_shards) {
  return static_cast<int>(__uint128_t{combine(code, 0)} * static_cast<unsigned>(num_shards) >> 64);
}

/// Throws a DataError that names the first key that a table of this type cannot hold.
void check_keys(Keys keys, KeyType type);

/// Numbers or strings, never both.
struct KeyColumn {
  std::vector<int64_t> numbers;
  std::vector<uint16_t> lengths;
  std::string text;

  size_t size() const { return numbers.size() + lengths.size(); }
  size_t bytes() const { return numbers.size() * 8 + lengths.size() * 2 + text.size(); }
  void clear();

  void add(int64_t key) { numbers.push_back(key); }
  void add(std::string_view key);
  void add(Keys keys, size_t i) { keys.is_text() ? add(keys.text(i)) : add(keys.number(i)); }

  /// Valid until this or `views` changes.
  Keys view(std::vector<std::string_view>& views) const;
};

}  // namespace headrace
