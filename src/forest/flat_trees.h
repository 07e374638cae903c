// Prediction with one byte lane for each row.
//
// Following a row's own path takes several dependent loads for each level. Here every split is
// tried on a whole vector of rows instead, and its outcome kept for the rows that are at it. For up
// to 256 leaves that is several times less work.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "forest/binned_rows.h"
#include "forest/tree.h"

namespace headrace {

/// A run of trees, laid out for that. Thread-safe once built.
struct FlatTrees {
  static constexpr int kMaxDepth = 8;
  static constexpr size_t kBlockRows = 256;
  static constexpr uint32_t kNoColumn = UINT32_MAX;

  // Bytes are repeated four times, since a word can be broadcast by a plain load.
  struct ThresholdSplit {
    uint32_t column;    ///< Where its bins start in the block.
    uint32_t position;  ///< Within the level, as if the tree were complete.
    uint32_t lift;      ///< Added to a bin, reaches 255 if the row goes right.
  };
  struct SetSplit {
    uint32_t column;
    uint32_t position;
    /// Bin b is bit b / 16 % 8 of byte b % 16, in the half b / 128.
    std::array<uint8_t, 32> right;
  };
  struct Level {
    uint32_t thresholds = 0;
    uint32_t sets = 0;
  };

  /// Whether the CPU has the vectors for it.
  static bool is_supported();

  /// Unless the tree is too deep, or this is as large as it should get.
  bool try_add(const Tree& tree);

  /// Adds the trees, in order, to the scores of a tile's rows. `room` needs kBlockRows for each
  /// column: two for each feature, at most.
  void add_to(const BinBlocks& bins, size_t rows, std::span<std::byte> room, float* scores) const;

  /// At twice a feature plus a `Threshold::turn`: where its column starts in the block.
  std::vector<uint32_t> column_of;
  size_t columns = 0;
  std::vector<uint8_t> depths;
  std::vector<Level> levels;
  std::vector<ThresholdSplit> thresholds;
  std::vector<SetSplit> sets;
  /// For each tree, 2^depth of them.
  std::vector<float> values;

 private:
  uint32_t column_for(uint32_t feature, uint32_t turn);
};

}  // namespace headrace
