// Where a table's records are kept. A back end finds and stores them, and knows nothing of their
// arithmetic.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/budget.h"
#include "embedding/call.h"
#include "embedding/key_groups.h"
#include "embedding/keys.h"
#include "headrace/error.h"

namespace headrace {

/// What admission and eviction know of a key.
struct Usage {
  uint32_t count = 0;  ///< How often it was written.
  uint32_t last = 0;   ///< The clock when it last was.
};

constexpr uint32_t saturated(uint64_t value) {
  return static_cast<uint32_t>(std::min<uint64_t>(value, UINT32_MAX));
}

inline bool tracks_usage(const EmbeddingOptions& options) {
  return options.min_count > 1 || options.max_age || options.max_size;
}

/// Some of a table's contents, on their way to or from a snapshot or another table.
struct RecordBlock {
  /// Candidates are keys that await admission. The values are stored.
  enum class Kind : uint8_t { kRows, kCandidates, kRemovedRows, kRemovedCandidates };
  /// A block ends with the key that takes it past this.
  static constexpr size_t kMostBytes = 2 * kMiB;

  Kind kind = Kind::kRows;
  KeyColumn keys;
  std::vector<Usage> usage;  ///< Empty if it is not tracked.
  std::vector<std::byte> records;
};

struct Scan {
  RecordBlock::Kind kind = RecordBlock::Kind::kRows;
  bool only_changes = false;  ///< Since `mark_saved`.
  size_t most_keys = kKeysAtOnce;
  uint64_t cursor = 0;
  bool has_ended = false;
  uint64_t edition = 0;  ///< Of a table that others can replace.
};

struct Counters {
  uint64_t step = 0;
  uint64_t clock = 0;  ///< The calls that wrote.
};

/// Another process has published a table in place of this one. Nothing of the call has reached that
/// table, so it can be made again.
class Republished : public Error {
 public:
  using Error::Error;
};

/// Calls that are const may run concurrently. The others need it alone.
class Backend {
 public:
  /// Gives the records of at most kRecordsAtOnce keys from `first` on, or null. Thread-safe.
  using Find = std::function<void(size_t first, std::span<const std::byte*> records)>;
  /// Is given consecutive ranges of the keys, and may use `find` within each.
  using Reader = std::function<void(size_t first, size_t count, const Find& find)>;
  /// Changes the records of the groups from `first` on. It passes over those that are null, and
  /// fills the whole of those that are new. Thread-safe.
  using Editor = std::function<void(size_t first, std::span<std::byte* const> records,
                                    std::span<const uint8_t> is_new)>;

  /// What a write does for a key that has no record. kSkip also leaves usage as it is.
  enum class Absent : uint8_t { kInsert, kAdmit, kSkip };

  virtual ~Backend() = default;

  virtual uint64_t size() const = 0;
  virtual void read(Call& call, Keys keys, const Reader& reader) const = 0;
  /// Fills `block` with the next keys, which may be none, and moves `scan` on.
  virtual void scan(Call& call, Scan& scan, RecordBlock& block) const = 0;
  virtual Counters counters() const = 0;
  /// Whether other processes may change it, so that a snapshot cannot replace its contents.
  virtual bool is_shared() const { return false; }

  /// Too little memory or disk changes no record.
  virtual void write(Call& call, const KeyGroups& groups, Absent absent, const Editor& editor) = 0;
  virtual void remove(Call& call, const KeyGroups& groups) = 0;
  virtual void clear() = 0;
  /// Applies what `scan` gave. `groups` are those of the block's keys.
  virtual void restore(Call& call, const KeyGroups& groups, const RecordBlock& block) = 0;
  virtual void set_counters(Counters counters) = 0;

  /// The number of a step that is about to be taken.
  virtual uint64_t begin_step() = 0;
  /// Ends a call that wrote: moves the counters on, and evicts.
  virtual void end_write(Call& call, bool was_step) = 0;

  /// Memory for a call's own use, for which rows give way.
  virtual Reservation reserve(size_t bytes, std::string_view purpose) = 0;
  /// A hint that the table will soon have this many rows.
  virtual void expect(uint64_t /*rows*/) {}

  /// After Republished, takes up the new table and gives its options.
  virtual std::optional<EmbeddingOptions> refresh() { return {}; }

  /// Notes that the contents are those of the snapshot with this token.
  virtual void mark_saved(uint64_t /*token*/) {}
  /// That token, or 0 if `scan` cannot tell the changes since.
  virtual uint64_t saved_token() const { return 0; }
};

}  // namespace headrace
