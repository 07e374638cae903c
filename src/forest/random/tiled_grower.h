// Grows one tree on all threads, from a table of any size. Passes over the tiles settle the nodes
// that are too large for a thread's memory. One more writes the rows out node by node, and each
// thread then finishes a node at a time. The tree is the one that a SubtreeGrower alone would grow.
#pragma once

#include <deque>

#include "forest/random/bagger.h"
#include "forest/random/subtree_grower.h"

namespace headrace {

class TiledGrower {
 public:
  /// Takes at most `memory`, or the least that it needs. The references must outlive this.
  TiledGrower(Context& context, Tiler& tiler, const ForestRules& rules, const Bagger& bagger,
              const LabelledRows& table, size_t memory);

  static size_t least_memory(size_t features, size_t candidates, size_t outputs);
  /// What the tiler must allow for each row.
  static size_t tile_row_bytes(size_t features);

  /// For the rows that are written out. The caller says how much of it stays in memory.
  BlockStore& store() { return *records_; }

  void grow(size_t index, GrowingTree& tree);

 private:
  struct TopNode {
    NodePlace place;
    uint64_t rows = 0;
    size_t tried = 0;
    NodeSplit split;
    size_t left = 0;         // In `nodes_`, once it is a split.
    bool is_wanted = false;  // Whether this pass has work at it or below.
    size_t slot = 0;         // Among the nodes of this pass.
  };
  struct Tally {
    NodeSums sums;
    NodeHistograms histograms;
  };
  using Visit = std::function<void(const Tile& tile, const BinBlocks& bins, size_t slot,
                                   std::span<const BagRow> rows)>;

  void pass(size_t index, std::span<const size_t> chosen, const Visit& visit);
  void search(size_t index, std::span<const size_t> chosen, GrowingTree& tree);
  void settle(size_t node, Tally& tally, GrowingTree& tree);
  std::vector<uint64_t> write_out(size_t index);
  void finish(const TopNode& node, uint64_t first_record, int worker, GrowingTree& tree);

  Context& context_;
  Tiler& tiler_;
  const ForestRules& rules_;
  const Bagger& bagger_;
  const LabelledRows& table_;
  size_t record_bytes_;  // A BagRow, and then its bins.
  size_t at_once_;
  size_t nodes_at_once_ = 1;
  size_t most_rows_ = 0;  // Of a node that one thread finishes.
  Reservation reservation_;
  std::unique_ptr<BlockStore> records_;
  std::deque<Tally> tallies_;  // Shaped [workers, nodes_at_once_].
  std::deque<SubtreeGrower> growers_;
  std::vector<Buffer<std::byte>> rooms_;
  std::vector<uint32_t> classes_;
  FeatureDraw draw_;
  SplitSearch search_;

  std::vector<TopNode> nodes_;
  std::vector<size_t> large_;  // Those that need another pass.
  std::vector<size_t> small_;
};

}  // namespace headrace
