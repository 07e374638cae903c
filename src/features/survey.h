// One pass that learns enough about columns to cut them into bins: a sample of each, and all of
// its distinct values if they are few.
//
// A row is in the sample by a hash of its number, so the summaries do not depend on threads,
// workers or files. Sketches such as KLL and t-digest depend on the order in which they merge.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/scan.h"
#include "features/value_counts.h"
#include "runtime/context.h"

namespace headrace {

Key key_of(std::string_view text, uint64_t seed = 0);

/// Fills `keys[0, batch.rows())`. `numbers` is room to work in, as long as the batch.
void read_keys(const Batch& batch, size_t column, Reading reading, uint64_t seed,
               std::span<double> numbers, std::span<Key> keys);

constexpr size_t kMostDistinct = 1000;
/// Of a distinct value that is longer, only this much text is kept.
constexpr size_t kLongestDistinct = 1025;

struct SurveyRequest {
  ColumnRequest column;
  /// Distinct values are listed up to this many, at most kMostDistinct.
  size_t distinct_limit = 0;
  bool keeps_text = false;
  bool finds_largest = false;
  uint64_t seed = 0;  ///< For the keys of text.
  /// If it is set, only that rank gets the summary.
  std::optional<int> owner;
};

/// Missing values are left out of everything.
struct ColumnSummary {
  /// Sorted. About 131,072 rows, or every row of a smaller table.
  std::span<const Key> sample;
  /// With those where the value is missing.
  uint64_t sampled_rows = 0;
  /// Each key, with its text if that was asked for. Nothing if there are more than the limit.
  std::optional<std::map<Key, std::string>> distinct;
  /// Of all rows, if it was asked for.
  Key largest = kMissingKey;
};

/// Memory that `survey` needs on one thread, beside the source's own.
size_t survey_least_memory();

/// Reads this rank's `pieces`, and shows `use` the summary of each column over all ranks. `use`
/// runs on several threads. If the samples do not fit in memory together, it takes several passes.
void survey(Context& context, Source& source, PieceRange pieces,
            std::span<const SurveyRequest> requests,
            const std::function<void(size_t request, const ColumnSummary&)>& use);

/// Those that this rank reads.
PieceRange own_pieces(Context& context, const Source& source);
/// How many rows `pieces` hold, and the number of the first.
Piece rows_of(const Source& source, PieceRange pieces);

}  // namespace headrace
