// One rank's share of a table, ready to learn from or to validate on.
#pragma once

#include <memory>
#include <vector>

#include "forest/binned_rows.h"
#include "model/loss.h"

namespace headrace {

/// A tile of LabelledRows with its scores, open for reading.
class ScoredTile {
 public:
  /// A view of some of its rows, valid until the next call.
  ScoredRows rows(size_t first, size_t count);
  /// Null if no row is held out.
  const uint8_t* held_out() const { return held_out_.get(); }

 private:
  friend struct LabelledRows;

  std::vector<std::shared_ptr<const float>> scores_;
  std::vector<const float*> view_;
  std::shared_ptr<const float> targets_;
  std::shared_ptr<const float> weights_;
  std::shared_ptr<const uint8_t> held_out_;
};

/// A value's place in the vocabulary of its column, or the size of that.
using CategoryCode = uint16_t;

struct LabelledRows {
  uint64_t first_row = 0;  ///< In the whole table.
  BinnedRows bins;
  std::unique_ptr<BlockStore> targets;   ///< A float a row.
  std::unique_ptr<BlockStore> weights;   ///< A float a row, or null.
  std::unique_ptr<BlockStore> held_out;  ///< A byte a row, or null.

  /// The scores that boosting starts from, shaped [outputs, rows], or null.
  std::unique_ptr<BlockStore> base_scores;
  /// For ranking: a Key a row until the rows are sorted by it, and then a byte a row that is 1
  /// where a group starts.
  std::unique_ptr<BlockStore> groups;
  /// Until the statistics are made: CategoryCodes, shaped [vocabularies, rows].
  std::unique_ptr<BlockStore> codes;

  uint64_t rows() const { return bins.rows; }
  /// Those that there are. The ones that training reads most come first.
  std::vector<BlockStore*> stores() const;

  /// `scores` is shaped [outputs, rows]. With no outputs it is not read.
  ScoredTile read(const Tile& tile, const BlockStore& scores, size_t outputs) const;
  static size_t scored_row_bytes(size_t outputs) { return (outputs + 2) * sizeof(float) + 1; }
};

}  // namespace headrace
