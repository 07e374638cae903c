#include "neural/pass.h"

#include <algorithm>
#include <numeric>

#include "core/math.h"
#include "neural/dense_kernels.h"

namespace headrace {
namespace {

using Kind = DenseLayer::Kind;

enum Spare : uint8_t { kDeltas, kNextDeltas, kInputDeltas, kLeft, kRight, kSpares };

// The floats in a row of each array: the values, the factors, and then the spare ones.
std::vector<size_t> array_widths(const NetworkShape& shape, bool trains) {
  std::vector<size_t> widths(1 + shape.cross_layers, shape.inputs);
  widths.insert(widths.end(), shape.hidden_units.begin(), shape.hidden_units.end());
  widths.insert(widths.end(), shape.numbers > 0 ? 2 : 1, shape.outputs);
  widths.insert(widths.end(), shape.cross_layers, shape.inputs);
  widths.insert(widths.end(), trains ? kSpares : 0, std::ranges::max(widths));
  for (size_t& width : widths) width = round_up(width, kWidthStep);
  return widths;
}

}  // namespace

TrainingLayout::TrainingLayout(const Network& network, bool uses_bfloat16)
    : network_(network), values_(memory_bytes(network.shape())) {
  for (const DenseLayer& layer : network.layers()) {
    const bool halves = uses_bfloat16 && layer.kind <= Kind::kHidden;
    Products& own = products_.emplace_back(halves, layer.forward);
    if (halves)
      own.forward =
          Product({kRowStep, layer.height, layer.width, layer.height, false, false, true});
    if (layer.kind == Kind::kWide) continue;
    own.backward = Product({kRowStep, layer.width, layer.height, layer.width, false,
                            layer.kind == Kind::kCross, halves});
  }
}

void TrainingLayout::refresh(size_t index, size_t first) {
  const DenseLayer& layer = network_.layers()[index];
  if (layer.kind == Kind::kWide) return;
  const float* rows = network_.weights() + layer.start + first * layer.width;
  uint32_t* room = room_of(layer);
  if (!products_[index].is_bfloat16)
    return transpose(kWidthStep, layer.width, rows, room + first, layer.height);
  // The rows' own room holds them as halves, until they have been turned.
  uint32_t* pairs = room + first / 2 * layer.width;
  to_bfloat16(kWidthStep * layer.width, rows, reinterpret_cast<uint16_t*>(pairs));
  transpose(kWidthStep, layer.width / 2, pairs, room + layer.height / 2 * layer.width + first,
            layer.height);
  pair_rows(kWidthStep, layer.width, rows, pairs);
}

size_t NetworkPass::memory_bytes(const NetworkShape& shape, size_t most_rows, bool trains) {
  const std::vector<size_t> widths = array_widths(shape, trains);
  return (std::reduce(widths.begin(), widths.end()) * most_rows + kWidthStep) * sizeof(float);
}

NetworkPass::NetworkPass(const Network& network, size_t most_rows, const TrainingLayout* layout)
    : network_(network), layout_(layout) {
  const NetworkShape& shape = network.shape();
  size_t bytes = memory_bytes(shape, most_rows, layout != nullptr);
  memory_ = std::make_unique_for_overwrite<float[]>(bytes / sizeof(float));
  void* start = memory_.get();
  auto* next = static_cast<float*>(std::align(kWidthStep * sizeof(float), 1, start, bytes));
  for (const size_t width : array_widths(shape, layout != nullptr)) {
    (values_.size() <= network.layers().size() ? values_
     : factors_.size() < shape.cross_layers    ? factors_
                                               : spare_)
        .push_back(std::exchange(next, next + width * most_rows));
  }
}

const float* NetworkPass::input_of(size_t layer) const {
  return values_[network_.layers()[layer].kind == Kind::kWide ? 0 : layer];
}

void NetworkPass::multiply(const Product& product, bool is_bfloat16, size_t rows, const float* left,
                           size_t left_width, const void* right, float* out, size_t out_width) {
  for (size_t row = 0; row < rows; row += kRowStep) {
    const void* some = left + row * left_width;
    if (is_bfloat16) {
      to_bfloat16(kRowStep * left_width, left + row * left_width,
                  reinterpret_cast<uint16_t*>(spare_[kLeft]));
      some = spare_[kLeft];
    }
    product(some, right, out + row * out_width);
  }
}

float* NetworkPass::forward(size_t rows) {
  const auto layers = network_.layers();
  for (size_t i = 0; i < layers.size(); ++i) {
    const DenseLayer& layer = layers[i];
    const bool halves = layout_ != nullptr && layout_->products_[i].is_bfloat16;
    const void* weights = network_.weights() + layer.start;
    float* out = layer.kind == Kind::kCross ? factors_[i] : values_[i + 1];
    multiply(halves ? layout_->products_[i].forward : layer.forward, halves, rows, input_of(i),
             layer.input_stride, halves ? layout_->room_of(layer) : weights, out, layer.width);
    add_bias(rows, layer.width, network_.weights() + layer.bias_start(),
             layer.kind == Kind::kHidden, out);
    if (layer.kind == Kind::kCross)
      multiply_add(rows * layer.width, inputs(), out, values_[i], values_[i + 1]);
    if (layer.kind == Kind::kWide) add_scaled(rows * layer.width, 1, values_[i], out);
  }
  return values_.back();
}

void NetworkPass::find_weight_gradients(size_t index, size_t rows, const float* deltas,
                                        float* gradients, bool adds) {
  const DenseLayer& layer = network_.layers()[index];
  float* out = gradients + layer.start;
  if (!layout_->products_[index].is_bfloat16) {
    const Product product({layer.height, rows, layer.width, layer.input_stride, true, adds});
    return product(input_of(index), deltas, out);
  }
  auto* pairs = reinterpret_cast<uint32_t*>(spare_[kRight]);
  pair_rows(rows, layer.height, input_of(index), pairs);
  transpose(rows / 2, layer.height, pairs, spare_[kLeft], rows / 2);
  pair_rows(rows, layer.width, deltas, pairs);
  Product({layer.height, rows, layer.width, rows, false, adds, true})(spare_[kLeft], pairs, out);
}

const float* NetworkPass::backward(size_t rows, float* gradients, bool adds) {
  const auto layers = network_.layers();
  const bool has_crosses = !factors_.empty();
  // By what the layer in hand gives, and room for those by what it takes.
  float* deltas = values_.back();
  float* other = spare_[kDeltas];
  for (size_t i = layers.size(); i-- > 0;) {
    const DenseLayer& layer = layers[i];
    const size_t count = rows * layer.width;
    if (layer.kind == Kind::kCross) {
      const float* so_far = i + 1 < factors_.size() ? spare_[kInputDeltas] : nullptr;
      multiply_add(count, deltas, factors_[i], so_far, spare_[kInputDeltas]);
      multiply_add(count, deltas, inputs(), nullptr, other);
      std::swap(deltas, other);  // The product adds to those that bypass the layer.
    }
    if (!adds) std::fill_n(gradients + layer.bias_start(), layer.width, 0.0F);
    sum_gradient_rows(rows, layer.width, layer.kind == Kind::kHidden ? values_[i + 1] : nullptr,
                      deltas, gradients + layer.bias_start());
    find_weight_gradients(i, rows, deltas, gradients, adds);
    if (layer.kind == Kind::kWide) continue;
    const TrainingLayout::Products& own = layout_->products_[i];
    const size_t skipped = own.is_bfloat16 ? layer.height / 2 * layer.width : 0;
    multiply(own.backward, own.is_bfloat16, rows, deltas, layer.width,
             layout_->room_of(layer) + skipped, other, layer.height);
    deltas = other;
    other = spare_[deltas == spare_[kDeltas] ? kNextDeltas : kDeltas];
  }
  if (has_crosses) add_scaled(rows * input_width(), 1, spare_[kInputDeltas], deltas);
  return deltas;
}

}  // namespace headrace
