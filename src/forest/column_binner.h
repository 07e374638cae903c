// From one column's values to the bins of all the features that are made from it.
#pragma once

#include <span>
#include <vector>

#include "features/feature.h"
#include "model/input_values.h"

namespace headrace {

/// Lists and vectors are read at most this many rows at a time, in about that much memory.
constexpr size_t kItemRows = 256;
constexpr size_t kItemBytes = size_t{4} << 20;

/// The rows from `first` on that are read together: fewer than kItemRows if their lists are long.
Batch item_slice(const Batch& batch, size_t first);

InputColumn input_of(const Feature& feature);
/// Throws a DataError if vectors are longer or shorter than those that `feature` was learned from.
void check_size(const Feature& feature, const InputValues& values);
/// The runs of features that share a name.
std::vector<std::span<const Feature>> by_column(std::span<const Feature> features);

/// The items of some rows, ordered by what they are and then by row.
struct ItemsBySlot {
  std::vector<uint32_t> starts;
  std::vector<uint32_t> rows;
  std::vector<double> numbers;
  std::vector<uint32_t> slots;  // Room to work in.
};

/// Thread-safe.
class ColumnBinner {
 public:
  /// `features` must outlive this.
  explicit ColumnBinner(std::span<const Feature> features);

  size_t size() const { return binners_.size(); }
  const Binner& operator[](size_t feature) const { return binners_[feature]; }

  /// Must precede `bin`. Does nothing unless the column holds lists or vectors.
  void sort_items(const InputValues& values, ItemsBySlot& items) const;
  /// `bins` has a byte for each row.
  void bin(size_t feature, const InputValues& values, const ItemsBySlot& items,
           std::span<uint8_t> bins) const;

 private:
  std::span<const Feature> features_;
  std::vector<Binner> binners_;
  KeyPlaces slots_;  // Of the features' items, each once.
};

}  // namespace headrace
