// A few hundred rows through a network, and their gradients back, in a core's own cache.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "neural/network.h"

namespace headrace {

/// A network's weights again, as the products of training need them.
class TrainingLayout {
 public:
  /// `network` must outlive this. Call `refresh` for all rows before it is used.
  TrainingLayout(const Network& network, bool uses_bfloat16);
  static size_t memory_bytes(const NetworkShape& shape) { return Network::memory_bytes(shape) / 3; }

  /// Takes up a change of the kWidthStep rows from `first` on. Others may do so at once.
  void refresh(size_t layer, size_t first);

 private:
  friend class NetworkPass;
  struct Products {
    bool is_bfloat16 = false;
    Product forward;
    Product backward;
  };

  // With bfloat16, the first half of a layer's room is for `forward`.
  uint32_t* room_of(const DenseLayer& layer) const {
    return reinterpret_cast<uint32_t*>(values_.data()) + layer.start;
  }

  const Network& network_;
  std::vector<Products> products_;
  Pages values_;
};

/// For one thread. Numbers of rows are multiples of kRowStep. The caller accounts for the memory.
class NetworkPass {
 public:
  /// Without a `layout` it only goes forward, in float32. Both must outlive it.
  NetworkPass(const Network& network, size_t most_rows, const TrainingLayout* layout = nullptr);
  static size_t memory_bytes(const NetworkShape& shape, size_t most_rows, bool trains);

  size_t input_width() const { return network_.layers().front().input_stride; }
  size_t output_width() const { return network_.layers().back().width; }

  /// Shaped [rows, input_width], for the caller to fill.
  float* inputs() const { return values_.front(); }
  /// Returns the scores, shaped [rows, output_width].
  float* forward(size_t rows);
  /// The caller has replaced the scores by their gradients, with zeros for all padding. Sets the
  /// weights' `gradients`, or `adds` to them, and returns those of the inputs.
  const float* backward(size_t rows, float* gradients, bool adds);

 private:
  const float* input_of(size_t layer) const;
  void multiply(const Product& product, bool is_bfloat16, size_t rows, const float* left,
                size_t left_width, const void* right, float* out, size_t out_width);
  void find_weight_gradients(size_t layer, size_t rows, const float* deltas, float* gradients,
                             bool adds);

  const Network& network_;
  const TrainingLayout* layout_;
  std::unique_ptr<float[]> memory_;
  // The inputs, and then what each layer gives.
  std::vector<float*> values_;
  // What each cross layer multiplies the inputs by.
  std::vector<float*> factors_;
  // Gradients on their way, and operands in bfloat16.
  std::vector<float*> spare_;
};

}  // namespace headrace
