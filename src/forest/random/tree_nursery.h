// Grows one rank's trees, in the quickest way that its memory allows. Every way gives the same
// ones.
#pragma once

#include <optional>

#include "forest/random/tiled_grower.h"

namespace headrace {

class TreeNursery {
 public:
  /// `table` has the rows of all ranks. Takes all the memory that is available or in `stores`, and
  /// gives what it can spare to those, the table's first. The references must outlive this.
  TreeNursery(Context& context, Tiler& tiler, const ForestRules& rules, const Bagger& bagger,
              const LabelledRows& table, size_t trees, std::span<BlockStore* const> stores);

  static size_t least_memory(size_t features, size_t candidates, size_t outputs);

  /// How many trees keep the threads busy for one call of `grow`.
  size_t trees_at_once() const;
  /// Adds trees `[first, first + count)` to the end of `file`.
  std::vector<TreeExtent> grow(size_t first, size_t count, File& file);
  /// Throws ResourceError unless there is room to map a tree of that size.
  void check_room(uint64_t tree_bytes) const;

 private:
  [[noreturn]] void refuse() const;

  Context& context_;
  const ForestRules& rules_;
  const Bagger& bagger_;
  const LabelledRows& table_;
  size_t leaf_bytes_;
  size_t possible_leaves_;
  size_t most_leaves_ = 0;
  Reservation mapped_tree_;
  std::deque<GrowingTree> trees_;
  // Each thread grows a tree of its own if the table is in memory. Otherwise they grow one
  // together.
  std::deque<SubtreeGrower> growers_;
  std::optional<TiledGrower> tiled_;
};

}  // namespace headrace
