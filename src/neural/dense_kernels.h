// The arithmetic of a network between its matrix products. Matrices are stored row after row.
#pragma once

#include <cstddef>
#include <cstdint>

namespace headrace {

/// A matrix's width is a multiple of this, and so is every count here that is not said to be free.
constexpr size_t kWidthStep = 16;

/// sums += scale * values, for any count.
void add_scaled(size_t count, float scale, const float* values, float* sums);

/// Replaces any count of values x, of a size up to 1e30, by ln(1 + |x|) with the sign of x. Keeps
/// NaN. The same bits on every instruction set.
void signed_log(size_t count, float* values);

/// Adds `bias` to each row, and with `rectifies` makes what is negative 0.
void add_bias(size_t rows, size_t width, const float* bias, bool rectifies, float* values);
/// Adds the rows of `gradients` to `bias_gradient`. Given the `outputs` of a rectifier, it first
/// clears the gradients of those that were 0.
void sum_gradient_rows(size_t rows, size_t width, const float* outputs, float* gradients,
                       float* bias_gradient);

/// out = a * b + c. `out` may be any of them, and `c` may be null for zeros.
void multiply_add(size_t count, const float* a, const float* b, const float* c, float* out);

/// Sets `sums` to the sum of `parts` arrays that lie `stride` apart, in order. Returns whether all
/// sums are finite, and their squares too, which the optimizer keeps. `sums` may be the first
/// array.
bool sum_parts(size_t count, size_t parts, size_t stride, const float* values, float* sums);

/// One step of AdamW, as PyTorch takes it with its default betas and epsilon.
struct AdamStep {
  /// `step` counts from 1. Gradients are multiplied by `scale`.
  AdamStep(double learning_rate, double weight_decay, uint64_t step, double scale);

  void apply(size_t count, const float* gradients, float* means, float* squares,
             float* weights) const;

  float gradient_scale;
  float rate;
  float square_scale;
  float kept;
};

/// Moves `means` that share of the way to `values`.
void move_toward(size_t count, float share, const float* values, float* means);

/// Rounds to the nearest bfloat16.
void to_bfloat16(size_t count, const float* values, uint16_t* out);
/// Likewise, and word [i, j] of `out` has rows 2i and 2i + 1 of column j, the first in its low
/// half.
void pair_rows(size_t rows, size_t width, const float* values, uint32_t* out);

/// Of values of four bytes, for any number of rows and columns.
void transpose(size_t rows, size_t columns, const void* values, void* out, size_t out_stride);

}  // namespace headrace
