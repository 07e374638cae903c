// All that a workflow learns has one shape: a note, and distinct keys with their values.
//
// The records lie in a file, the most useful first. Lookups hold as many of them in memory as they
// are allowed, and the rest in an index on scratch.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>

#include "core/json.h"
#include "features/workflow/key_coding.h"
#include "runtime/context.h"

namespace headrace {

/// Thread-safe.
class KeyTable {
 public:
  static constexpr int64_t kNoRank = -1;

  /// Without keys.
  explicit KeyTable(Json note);
  /// `header` is as `header()` gave it.
  KeyTable(Json header, Blob records) : header_(std::move(header)), records_(std::move(records)) {}

  /// {note, keys, bytes, long_key_bytes, value_bytes, xxh3}
  const Json& header() const { return header_; }
  const Json& note() const { return header_.at("note"); }
  uint64_t size() const { return header_.at("keys"); }
  const Blob& records() const { return records_; }

  /// What `load` takes to hold everything.
  size_t resident_bytes() const;
  /// Allows lookups, in no more than `bytes` unless it has been given more before. The caller
  /// reserves those, and `sorter_bytes` for the length of the call.
  void load(Context& context, size_t bytes, size_t sorter_bytes) const;
  /// No lookup may follow without another `load`.
  void unload() const { lookup_.store(nullptr); }

  /// Each key's place among the records, or kNoRank.
  void find_ranks(const KeyBatch& keys, std::span<int64_t> ranks, arrow::MemoryPool* pool) const;
  /// Calls `use` for each key in order. The value is empty if the key is not there.
  void find_values(const KeyBatch& keys, arrow::MemoryPool* pool,
                   const std::function<void(size_t index, std::string_view value)>& use) const;

 private:
  class Lookup;

  Json header_;
  Blob records_;
  mutable std::mutex loading_;
  mutable std::atomic<std::shared_ptr<const Lookup>> lookup_;
};

using TablePointer = std::shared_ptr<const KeyTable>;

class KeyTableWriter {
 public:
  /// Lookups of ranks alone leave the values on disk.
  enum class Use : uint8_t { kRanks, kValues };

  KeyTableWriter(Context& context, Use use) : writer_(context.scratch_opener()), use_(use) {}

  void add(std::string_view key, std::string_view value);
  uint64_t size() const { return keys_; }
  TablePointer finish(Json note);

 private:
  RecordWriter writer_;
  Use use_;
  uint64_t keys_ = 0;
  uint64_t long_key_bytes_ = 0;
  uint64_t value_bytes_ = 0;
};

/// Loads `tables` in a share of what the budget has available, and returns that share.
Reservation load_tables(Context& context, std::vector<TablePointer> tables);

/// Only a stored table can have one.
[[noreturn]] void refuse_short_value();

/// Values made of doubles.
inline std::string_view bytes_of(std::span<const double> numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()};
}
template <class T>
T value_at(std::string_view bytes, size_t index) {
  if ((index + 1) * sizeof(T) > bytes.size()) refuse_short_value();
  T value;
  std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

}  // namespace headrace
