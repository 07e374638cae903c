#include "neural/network.h"

#include <cmath>
#include <cstring>

#include "core/math.h"
#include "core/random.h"
#include "neural/dense_kernels.h"

namespace headrace {
namespace {

using Kind = DenseLayer::Kind;

constexpr size_t kArrays = 3;

std::vector<DenseLayer> lay_out(const NetworkShape& shape) {
  std::vector<DenseLayer> layers;
  const auto add = [&](Kind kind, size_t inputs, size_t outputs) {
    const bool is_wide = kind == Kind::kWide;
    layers.push_back({.kind = kind,
                      .inputs = inputs,
                      .outputs = outputs,
                      .height = is_wide ? inputs : round_up(inputs, kWidthStep),
                      .width = round_up(outputs, kWidthStep),
                      .input_stride = round_up(is_wide ? shape.inputs : inputs, kWidthStep),
                      .start = layers.empty() ? 0 : layers.back().end()});
  };
  size_t inputs = shape.inputs;
  for (size_t i = 0; i < shape.cross_layers; ++i) add(Kind::kCross, inputs, inputs);
  for (const size_t units : shape.hidden_units)
    add(Kind::kHidden, std::exchange(inputs, units), units);
  add(Kind::kHead, inputs, shape.outputs);
  if (shape.numbers > 0) add(Kind::kWide, shape.numbers, shape.outputs);
  return layers;
}

size_t count_parameters(std::span<const DenseLayer> layers) {
  size_t count = 0;
  for (const DenseLayer& layer : layers) count += (layer.inputs + 1) * layer.outputs;
  return count;
}

}  // namespace

Network::Network(NetworkShape shape)
    : shape_(std::move(shape)), layers_(lay_out(shape_)), values_(memory_bytes(shape_)) {
  for (DenseLayer& layer : layers_)
    layer.forward = Product({kRowStep, layer.height, layer.width, layer.input_stride});
}

size_t Network::memory_bytes(const NetworkShape& shape) {
  return kArrays * lay_out(shape).back().end() * sizeof(float);
}

size_t Network::parameters() const { return count_parameters(layers_); }

void Network::initialize(uint64_t seed, std::span<const float> scores) {
  std::vector<uint32_t> bits;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const DenseLayer& layer = layers_[i];
    if (layer.kind == Kind::kWide) continue;
    const double bound = 1 / std::sqrt(static_cast<double>(layer.inputs));
    bits.resize(layer.outputs);
    for (size_t input = 0; input <= layer.inputs; ++input) {
      random_bits(random_key(seed, Purpose::kInitialWeights, i), input * layer.outputs, bits);
      const size_t row = input < layer.inputs ? input : layer.height;
      std::ranges::transform(bits, weights() + layer.start + row * layer.width, [&](uint32_t draw) {
        return static_cast<float>((draw * 0x1p-31 - 1) * bound);
      });
    }
    if (layer.kind == Kind::kHead) std::ranges::copy(scores, weights() + layer.bias_start());
  }
}

void Network::assign(const Network& other) {
  HEADRACE_CHECK(other.size() == size());
  std::memcpy(weights(), other.weights(), memory_bytes(shape_));
  steps_ = other.steps_;
}

// In the stored order, without the padding.
template <class Visit>
void Network::for_each_row(Visit visit) const {
  for (float* array : {weights(), means(), squares()}) {
    for (const DenseLayer& layer : layers_) {
      for (size_t row = 0; row < layer.inputs; ++row)
        visit(std::span(array + layer.start + row * layer.width, layer.outputs));
      visit(std::span(array + layer.bias_start(), layer.outputs));
    }
  }
}

void Network::write(const std::function<void(std::string_view)>& append) const {
  ByteWriter out;
  for (const uint64_t size : {shape_.numbers, shape_.inputs, shape_.cross_layers, shape_.outputs})
    out.put(size);
  out.put(shape_.hidden_units);
  out.put(steps_);
  for_each_row([&](std::span<const float> row) {
    for (const float value : row) out.put(value);
    if (out.bytes().size() >= 64 * kKiB) append(std::exchange(out, {}).bytes());
  });
  append(out.bytes());
}

Network Network::read(ByteReader& in, const std::function<void(size_t)>& require) {
  NetworkShape shape{.numbers = in.get<uint64_t>(),
                     .inputs = in.get<uint64_t>(),
                     .cross_layers = in.get<uint64_t>(),
                     .outputs = in.get<uint64_t>()};
  shape.hidden_units = in.get_vector<uint64_t>();
  const auto steps = in.get<uint64_t>();
  const auto is_size = [](size_t size) { return size > 0 && size < size_t{1} << 24; };
  in.expect(is_size(shape.inputs) && shape.numbers <= shape.inputs && is_size(shape.outputs) &&
                shape.cross_layers + shape.hidden_units.size() < 1024 &&
                shape.cross_layers < 1024 && std::ranges::all_of(shape.hidden_units, is_size) &&
                kArrays * count_parameters(lay_out(shape)) * sizeof(float) == in.left(),
            "its weights do not match its layers");
  require(memory_bytes(shape));
  Network network(std::move(shape));
  network.steps_ = steps;
  network.for_each_row([&](std::span<float> row) {
    for (float& value : row) {
      value = in.get<float>();
      in.expect(std::isfinite(value), "a weight is not finite");
    }
  });
  return network;
}

}  // namespace headrace
