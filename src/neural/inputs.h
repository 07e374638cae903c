// How the columns of a table become a network's inputs and the keys of its tables.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "features/value_counts.h"
#include "model/input_values.h"

namespace headrace {

struct NeuralFeature : InputColumn {
  /// Of a number.
  double center = 0;
  double scale = 1;
  bool has_flag = false;  ///< A second input, which is 1 where it is missing.

  /// From a sorted sample of the column.
  void fit_scale(std::span<const Key> sample, bool is_ever_missing);
  /// Near its distance from the center while that is small, and then its logarithm. Keeps NaN.
  void scale_numbers(std::span<const double> numbers, float* out) const;
  /// A category's key in the table is its own, with these bits flipped.
  uint64_t salt() const;
};

struct NeuralInputs {
  /// Sorted by name.
  std::vector<NeuralFeature> features;
  /// Indexes of features, none of which is a list.
  std::vector<std::vector<uint32_t>> crosses;
  size_t embedding_dim = 0;
  size_t outputs = 0;

  /// The inputs that numbers and their flags take. Those of the embeddings follow them.
  size_t numbers() const;
  size_t embeddings() const;
  size_t width() const { return numbers() + embeddings() * embedding_dim; }
  /// A row of the table of ids holds an embedding, and then the wide part's weights.
  size_t row_width() const { return embedding_dim + outputs; }
  /// What a stored weight of an id or a cross adds to a score. It makes their steps long where
  /// they are few, and each has much to explain.
  float wide_scale() const;

  /// Sets `crosses` from entries such as "user:item". Throws an OptionError.
  void find_crosses(const std::vector<std::string>& entries);
  std::vector<std::string> cross_names() const;

  void write(ByteWriter& out) const;
  static NeuralInputs read(ByteReader& in);
};

}  // namespace headrace
