// The distinct keys of a batch, each with the places where it stands.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "embedding/call.h"
#include "embedding/keys.h"

namespace headrace {

/// Groups are sorted by part, and then by first place. Filling one again reuses its memory.
struct KeyGroups {
  static constexpr uint32_t kEnd = UINT32_MAX;
  /// The most that it holds for each key.
  static constexpr size_t kBytesForKey = 48;

  struct Group {
    uint32_t first = 0;  ///< Place in `keys`.
    uint32_t last = 0;
    uint32_t count = 0;
  };

  /// `batch` must outlive the use of this, and have fewer than kEnd keys.
  void fill(Call& call, Keys batch);

  size_t size() const { return part_starts.back(); }

  Keys keys;
  std::vector<uint64_t> codes;  ///< For each group.
  std::vector<Group> groups;
  std::vector<uint32_t> next;  ///< For each place, the next with the same key, or kEnd.
  std::array<size_t, kParts + 1> part_starts{};

 private:
  size_t merge_repeats(size_t begin, size_t end);

  std::vector<uint64_t> codes_by_place_;
};

}  // namespace headrace
