// A model's features in the plain form that every learner starts from. A few rows can be put into
// it at far less cost than into a Source.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/source.h"
#include "features/value_counts.h"

namespace headrace {

/// The values are stored.
enum class InputKind : uint8_t { kNumber, kCategory, kList, kVector };

/// As `inspect` shows it.
std::string_view role_name(InputKind kind);

struct InputColumn {
  std::string name;
  InputKind kind = InputKind::kNumber;
  /// False if it must be there, but decides nothing.
  bool is_read = true;
};

/// Finds the column in a prepared source. Where lists are wanted, a single value is a list of one.
/// Throws a DataError.
ColumnRequest request_for(Source& source, const InputColumn& input);

struct InputValues {
  /// NaN where one is missing. For vectors, the value that goes with each key.
  std::vector<double> numbers;
  /// Of the values' text, as Reading::kText spells it. For vectors, 1 more than each place.
  std::vector<Key> keys;
  /// Where each list or vector starts in `keys`, and where the last ends.
  std::vector<int64_t> offsets;
  /// The places of the shortest and the longest vector, of those that have any.
  uint64_t shortest = UINT64_MAX;
  uint64_t longest = 0;

  /// Replaces the values by those of a column that was read by its `request_for`.
  void read(const Batch& batch, size_t column, InputKind kind);
};

}  // namespace headrace
