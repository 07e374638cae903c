// Which rows a tree learns from. How often it draws a row is a function of the seed, the tree and
// the row's number in the whole table, so nothing about it is stored.
#pragma once

#include <array>

#include "forest/random/rules.h"
#include "forest/training_data.h"

namespace headrace {

/// Thread-safe.
class Bagger {
 public:
  static constexpr size_t kRunRows = 1024;

  /// Completes `rules` from a pass of all ranks over their rows. Throws DataError if no row can be
  /// learned from.
  Bagger(Context& context, Tiler& tiler, const TrainingData& data,
         const RandomForestOptions& options, ForestRules& rules);

  static bool leaves_rows_out(const RandomForestOptions& options) {
    return !options.without_replacement || options.subsample < 1;
  }

  /// Sets `draws` for up to kRunRows rows, from `first_row` of the whole table on.
  void count(size_t tree, uint64_t first_row, std::span<uint32_t> draws) const;
  /// The drawn ones among some rows of `table`, numbered from the first of those. `room` must have
  /// a place for each row.
  std::span<BagRow> fill(size_t tree, const LabelledRows& table, uint64_t first, size_t rows,
                         BagRow* room) const;

 private:
  const ForestRules& rules_;
  // A row is drawn once for each of these that its random bits exceed. More draws are too rare for
  // 32 bits.
  std::array<uint32_t, 12> limits_{};
};

}  // namespace headrace
