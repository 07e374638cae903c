// How rows move: a few thousand at a time, as Arrow columns. This header spares its users Arrow's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

namespace arrow {
class RecordBatch;
}

namespace headrace {

constexpr size_t kMaxBatchRows = 16384;

/// What a reader wants a column's values to be, whatever type the file gives them.
enum class Reading : uint8_t {
  /// For `Batch::numbers`. Booleans are 0 and 1; dates and timestamps are seconds since 1970, UTC.
  /// Text is parsed, and text that is no number, boolean or date is a DataError that names its row.
  kNumber,
  /// For `Batch::text`. Equal values give equal text in any type: 7, 7.0 and "7" are all "7".
  /// Booleans are "true" and "false", and NaN is missing.
  kText,
  /// In the Arrow type that the source declares for the column, the same in every batch.
  kNative,
};

struct ColumnRequest {
  size_t index = 0;  ///< Into `Source::names()`.
  Reading reading = Reading::kNative;
  /// With kText: batches may be dictionary arrays without null codes. Many share one dictionary,
  /// whose entries may be unused or equal. The taker may keep 8 bytes for each entry.
  bool may_be_coded = false;
};

/// A view of an Arrow string array, valid while its batch is.
struct TextColumn {
  const int32_t* offsets = nullptr;
  const char* bytes = nullptr;
  const uint8_t* validity = nullptr;  ///< Null if nothing is missing.
  size_t first_bit = 0;

  bool is_missing(size_t row) const {
    const size_t bit = first_bit + row;
    return validity != nullptr && (validity[bit / 8] >> bit % 8 & 1) == 0;
  }
  std::string_view operator[](size_t row) const {
    return {bytes + offsets[row], static_cast<size_t>(offsets[row + 1] - offsets[row])};
  }
};

/// Between 1 and kMaxBatchRows consecutive rows, of consecutive requested columns.
struct Batch {
  std::shared_ptr<arrow::RecordBatch> data;
  uint64_t first_row = 0;   ///< In the whole table.
  size_t piece = 0;         ///< Index into `Source::pieces()`.
  size_t first_column = 0;  ///< Index into the requests.
  /// Whether its values were decoded for it alone, so that its taker may change them.
  bool is_own = false;

  size_t rows() const;
  size_t columns() const;
  /// Rows `[first, first + count)` of this batch, without a copy.
  Batch slice(size_t first, size_t count) const;

  /// Fills `out[0, rows())`. A missing value is NaN, and -0 is 0. `column` counts within the batch.
  void numbers(size_t column, std::span<double> out) const;
  /// The same values in place, if they are held as floats and none is null. Otherwise empty.
  std::span<const float> floats(size_t column) const;
  TextColumn text(size_t column) const;
};

}  // namespace headrace
