// Columns of lists and of vectors, row by row. Vectors have Spark's layout, whoever made them.
#pragma once

#include <arrow/array/array_nested.h>
#include <arrow/array/array_primitive.h>

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "data/builders.h"

namespace headrace {

/// Where the items of a list lie in its array of values.
struct ListItems {
  int64_t first = 0;
  size_t count = 0;
};

/// A view of lists of a plain type. A null is empty.
class ListColumn {
 public:
  explicit ListColumn(const arrow::Array& array)
      : ragged_(dynamic_cast<const arrow::ListArray*>(&array)),
        fixed_(dynamic_cast<const arrow::FixedSizeListArray*>(&array)) {}

  const arrow::Array& values() const { return ragged_ ? *ragged_->values() : *fixed_->values(); }

  ListItems operator[](int64_t row) const {
    if (ragged_ ? ragged_->IsNull(row) : fixed_->IsNull(row)) return {};
    return {start(row), static_cast<size_t>(start(row + 1) - start(row))};
  }

  /// Where a row's items would start. `row` may be one past the last.
  int64_t start(int64_t row) const {
    return ragged_ ? ragged_->value_offset(row) : fixed_->value_offset(row);
  }

 private:
  const arrow::ListArray* ragged_;
  const arrow::FixedSizeListArray* fixed_;
};

/// A view of an array of `vector_type`. Its functions are for rows that are not null.
struct VectorColumn {
  /// Completes "column X ...", for a row that is not `is_sound`.
  static constexpr std::string_view kUnsound =
      "holds a sparse vector whose indices do not suit it. Write the table again.";

  explicit VectorColumn(const arrow::Array& array)
      : all(static_cast<const arrow::StructArray&>(array)),
        kinds(static_cast<const arrow::Int8Array&>(*all.field(0))),
        sizes(static_cast<const arrow::Int32Array&>(*all.field(1))),
        indices(*all.field(2)),
        values(*all.field(3)) {}

  bool is_sparse(int64_t row) const { return kinds.Value(row) == 0; }
  size_t size(int64_t row) const {
    return is_sparse(row) ? std::max(sizes.Value(row), 0) : values[row].count;
  }

  /// Empty for a dense vector.
  std::span<const int32_t> indices_of(int64_t row) const {
    const ListItems items = is_sparse(row) ? indices[row] : ListItems();
    return {indices.values().data()->GetValues<int32_t>(1) + items.first, items.count};
  }

  /// Whether each value has a place within the size.
  bool is_sound(int64_t row) const {
    const std::span places = indices_of(row);
    const auto is_outside = [end = size(row)](int32_t i) {
      return i < 0 || std::cmp_greater_equal(i, end);
    };
    return !is_sparse(row) ||
           (places.size() == values[row].count && std::ranges::none_of(places, is_outside));
  }

  const arrow::StructArray& all;
  const arrow::Int8Array& kinds;
  const arrow::Int32Array& sizes;
  ListColumn indices;
  ListColumn values;
};

/// The tag of a source whose vectors are only as long as its highest place happens to be.
constexpr std::string_view kOpenEndedTag = "open-ended";

/// The plain type of a column of vectors.
TypePointer vector_type();

/// The same vectors as `vector_type`. Only the items of these rows are converted, where Arrow's
/// cast would convert all that the array was sliced from.
arrow::Result<ArrayPointer> to_plain_vectors(const arrow::Array& array, arrow::MemoryPool* pool);

/// Sparse vectors of one size, over the three arrays of a CSR matrix, which are not copied.
/// `offsets` holds int32 or int64.
ArrayPointer make_sparse_vectors(int32_t size, const arrow::Array& offsets,
                                 const arrow::Array& indices, const arrow::Array& values,
                                 arrow::MemoryPool* pool);

}  // namespace headrace
