// From a table's columns to a batch's tensors. In between stand streams: plain values that have
// either the same number of items in every row, or offsets. Only streams are stored and shuffled.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/source.h"
#include "headrace/loader.h"

namespace headrace {

size_t size_of(ElementType type);
constexpr bool is_float(ElementType type) { return type >= ElementType::kFloat32; }

struct Stream {
  ElementType type = ElementType::kBool;
  size_t items = 1;  ///< In each row, or 0 if that varies.

  bool is_ragged() const { return items == 0; }
  size_t row_bytes() const { return items * size_of(type); }
};

/// Its streams are its values, then the indices of a sparse vector, and then any mask.
struct LoadedColumn {
  enum class Form : uint8_t { kScalar, kBytes, kList, kDenseVector, kSparseVector };

  ColumnRequest request;
  Form form = Form::kScalar;
  Stream values;
  bool is_padded = false;
  bool keeps_end = false;  ///< Of a list that is too long.
  bool has_mask = false;
  /// Without one, a null that has no mask is an error, unless it can be NaN and is no label.
  std::optional<double> fill_value;
  bool is_label = false;
  size_t first_stream = 0;

  size_t streams() const { return 1 + (form == Form::kSparseVector ? 1 : 0) + (has_mask ? 1 : 0); }
};

struct LoadedTensor {
  std::string name;
  std::vector<size_t> streams;  ///< Side by side, if there are several.
  bool is_offsets = false;
  bool is_matrix = false;
  bool is_label = false;
};

struct LoaderLayout {
  std::vector<LoadedColumn> columns;
  std::vector<Stream> streams;
  std::vector<LoadedTensor> tensors;
  double pad_value = 0;
  std::vector<std::string> warnings;

  bool is_ragged() const;
  /// Of the streams, with the offsets of ragged ones but without their values.
  size_t fixed_row_bytes() const;
};

/// Throws for options that do not suit `source`, which must be prepared. Only a look at the rows
/// tells the length of a column of vectors, so that is asked of `vector_size`.
LoaderLayout make_layout(Source& source, const LoaderOptions& options,
                         const std::function<size_t(size_t column)>& vector_size);

}  // namespace headrace
