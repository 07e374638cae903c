// A table's contents at one moment, in files that never change: what a model holds.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "embedding/table.h"
#include "storage/records.h"

namespace headrace {

/// For tables with integer keys and float32 rows.
struct FrozenTable {
  /// What a table without usage holds for a key even when its rows have spilled, with some slack.
  static constexpr size_t kIndexBytesForKey = 48;

  /// Those that decide how a record is stored. Without them, there is no table.
  std::optional<EmbeddingOptions> options;
  /// Of all shards. The digest does not depend on the order of the rows.
  uint64_t size = 0;
  uint64_t digest = 0;
  Counters counters;
  /// RecordBlocks of rows and of candidates.
  std::vector<Blob> blobs;

  /// This rank's shard, in scratch, without the keys that were last written at or before the clock
  /// `expired`. Every rank calls it.
  static FrozenTable of(Table& table, uint64_t expired);
  /// Gives every rank the blobs of all.
  void gather(Context& context);

  void for_each_block(const std::function<void(RecordBlock&)>& take) const;
  /// For a `format` that may lack the optimizer's state and the usage, and then takes rows alone.
  void for_each_block_as(const RecordFormat& format,
                         const std::function<void(RecordBlock&)>& take) const;
  /// Fills an empty table of such a format, or its shard. It must hold all blobs. `caller` is
  /// asked whether to stop.
  void thaw(Table& table, const Context& caller) const;
};

}  // namespace headrace
