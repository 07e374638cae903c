// The tables of a run in its checkpoints. Each save writes what has changed since the last, and
// each rank its own shard.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "embedding/frozen_table.h"
#include "embedding/table_snapshot.h"
#include "neural/examples.h"

namespace headrace {

using FrozenTables = std::array<FrozenTable, kNeuralTables>;

/// Every rank makes each call. A save that is not committed must be the last.
class TableSaves {
 public:
  explicit TableSaves(Context& context) : context_(context) {}

  void save(SnapshotWriter& writer, const NeuralTables& tables);
  /// On any number of ranks. The tables must be empty.
  void restore(const Snapshot& snapshot, const NeuralTables& tables);

  /// Writes the rows once, and lists them again until `forget_frozen`.
  void save_frozen(SnapshotWriter& writer, const FrozenTables& tables);
  void forget_frozen() { frozen_.reset(); }
  /// Gives each rank some of the rows, in scratch.
  void restore_frozen(const Snapshot& snapshot, FrozenTables& tables);

 private:
  Context& context_;
  std::array<std::optional<StoredShard>, kNeuralTables> last_;
  std::optional<std::vector<StoredPart>> frozen_;
};

}  // namespace headrace
