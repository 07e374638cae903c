// The one aggregation behind all that a workflow learns: rows and moments by key, in any memory.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "data/source.h"
#include "features/workflow/arrays.h"
#include "features/workflow/moments.h"
#include "runtime/context.h"

namespace headrace {

/// What a key has, valid until the next one.
class Tallied {
 public:
  Tallied(const int64_t* words, size_t folds) : words_(words), folds_(folds) {}

  int64_t rows() const { return words_[0]; }
  /// For a Tally without folds.
  const Moments& moments(size_t measure) const {
    return reinterpret_cast<const Moments*>(words_ + 1)[measure];
  }
  std::span<const Total> folds(size_t measure) const {
    return {reinterpret_cast<const Total*>(words_ + 1) + measure * folds_, folds_};
  }

 private:
  const int64_t* words_;
  size_t folds_;
};

struct Tally {
  /// Columns of keys or of lists of keys, all counted together. Without any there is one key.
  /// They may be coded if there are no measures.
  std::vector<ColumnRequest> keys;
  /// Numbers. They may be lists of numbers if there is no key.
  std::vector<ColumnRequest> measures;
  /// With folds each has a Total for each measure, and there are no Moments.
  size_t folds = 0;
  uint64_t seed = 0;

  size_t words() const;
  std::vector<ColumnRequest> columns() const;
  /// Shows each key of `run` in the order of its bytes.
  void for_each(const Blob& run,
                const std::function<void(std::string_view key, const Tallied&)>& visit) const;
};

/// The numbers in `array`, which has that column from `first_row` on. Throws a DataError for one
/// beyond kLargestMeasure.
Pooled<double> measures_of(const ArrayPointer& array, const Source& source, size_t column,
                           uint64_t first_row, arrow::MemoryPool* pool);

/// The fold of the row with that number.
size_t fold_of(uint64_t row, size_t folds, uint64_t seed);

/// What `count_rows` needs of the budget.
size_t least_counting_bytes(const Source& source, std::span<const Tally> tallies,
                            std::span<const std::vector<size_t>> bundles);

/// Counts `rows` of `source`, and returns a run for each tally. Those of a `bundle` are read
/// together. Advances the progress by the number of rows.
std::vector<Blob> count_rows(Context& context, const Source& source, Piece rows,
                             std::span<const Tally> tallies,
                             std::span<const std::vector<size_t>> bundles);

/// The run that counting the rows of all `runs` would have given.
Blob merge_runs(Context& context, const Tally& tally, std::vector<Blob> runs, size_t sorter_bytes);

/// Where part `index` of `parts` of `rows` starts. The cuts lie between pieces.
uint64_t cut_rows(const Source& source, Piece rows, size_t parts, size_t index);

}  // namespace headrace
