// For ranking: rows in whole groups, whatever order the data has.
#pragma once

#include <functional>
#include <optional>

#include "forest/training_data.h"
#include "model/ranking.h"

namespace headrace {

/// Fills `keys` for this rank's rows from `first` on.
using ReadRowKeys = std::function<void(uint64_t first, std::span<Key> keys)>;
/// The distinct keys of all ranks' `rows`, sorted, or nothing if there are `many` or more.
std::optional<std::vector<Key>> distinct_if_few(Context& context, uint64_t rows, size_t many,
                                                const ReadRowKeys& read);

/// Whether the training table, before it is sorted, has too few for a tenth to judge by.
bool has_few_groups(Context& context, const TrainingData& data);

/// Sorts every table by a hash of the group, across the ranks, so that a group's rows lie together
/// on one. The order of all rows does not depend on the ranks. Of a group that is partly held out,
/// each part is one. Throws a DataError for a group of more than kMostGroupRows.
void sort_by_group(Context& context, TrainingData& data);

/// What a pass over groups takes for each worker, beside its tile.
constexpr size_t kGroupPassBytes = GroupRanker::kMostBytes + kMostGroupRows * 32;

/// The groups that start in a tile of a sorted table. They may reach past its end.
class TileGroups {
 public:
  TileGroups(const LabelledRows& table, const BlockStore& scores, const Tile& tile);

  /// The rows that they cover together, counted from the tile's first.
  size_t begin() const { return begin_; }
  size_t end() const { return end_; }

  void for_each(
      const std::function<void(const ScoredRows&, size_t first, bool is_held_out)>& visit);

 private:
  Tile reach_;
  std::shared_ptr<const uint8_t> starts_;
  ScoredTile open_;
  size_t begin_;
  size_t end_;
};

}  // namespace headrace
