// The one external sort: records in the order of their keys' bytes, within a given memory.
#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#include "core/budget.h"
#include "storage/records.h"

namespace headrace {

/// Records with equal keys keep the order in which they came. For one thread at a time.
class Sorter {
 public:
  static constexpr size_t kLeastBytes = kMiB;
  /// More gains little, and would make a stop wait.
  static constexpr size_t kMostBytes = 128 * kMiB;

  /// The caller reserves `bytes`, which lie within the limits above. `poll` is called every few
  /// milliseconds, and may throw.
  Sorter(size_t bytes, OpenScratch open, std::function<void()> poll);

  void add(std::string_view key, std::string_view value);
  /// For records that are sorted already.
  void add_run(Blob run);
  /// Shows `visit` every record in order, and leaves the sorter empty.
  void drain(const std::function<void(const KeyValue&)>& visit);

 private:
  void drain_held(const std::function<void(const KeyValue&)>& visit);
  void spill();
  void merge(std::span<const Blob> runs, const std::function<void(const KeyValue&)>& visit) const;

  size_t bytes_;
  OpenScratch open_;
  std::function<void()> poll_;
  Pages records_;
  Pages entries_;
  size_t used_ = 0;
  size_t count_ = 0;
  std::shared_ptr<SpillFile> file_;
  std::vector<Blob> runs_;
};

/// Appends the low `bytes` of `number`, the highest first, so that bytes sort as numbers do.
inline void put_ordered(uint64_t number, std::string& out, size_t bytes = 8) {
  const uint64_t swapped = __builtin_bswap64(number << (64 - 8 * bytes));
  out.append(reinterpret_cast<const char*>(&swapped), bytes);
}

/// The number that starts `in`.
inline uint64_t get_ordered(std::string_view in, size_t bytes = 8) {
  uint64_t swapped = 0;
  std::memcpy(&swapped, in.data(), bytes);
  return __builtin_bswap64(swapped) >> (64 - 8 * bytes);
}

}  // namespace headrace
