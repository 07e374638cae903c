// One value of a row: drawn, stored and stepped. Each does what the CPU's kernels do, operation by
// operation, and a test holds the two to the same bits.
#pragma once

#include <cuda/std/bit>
#include <cuda/std/cmath>

#include "core/random.h"
#include "device/cuda/launch.h"
#include "embedding/cuda/kernels.h"

namespace headrace::device_kernels {

HEADRACE_ON_DEVICE inline float as_float(uint32_t bits) { return cuda::std::bit_cast<float>(bits); }
HEADRACE_ON_DEVICE inline uint32_t as_bits(float x) { return cuda::std::bit_cast<uint32_t>(x); }

HEADRACE_ON_DEVICE inline float widen(ValueType type, uint32_t half) {
  if (type == ValueType::kBfloat16) return as_float(half << 16);
  const uint32_t size = half & 0x7FFF;
  const uint32_t bits = size < 0x400 ? as_bits(static_cast<float>(size) * 0x1p-24F)
                                     : (size << 13) + ((size < 0x7C00 ? 112U : 224U) << 23);
  return as_float(bits | (half ^ size) << 16);
}

// To the nearest, or else up or down by `noise`.
HEADRACE_ON_DEVICE inline uint16_t narrow(ValueType type, float value, const uint32_t* noise) {
  const uint32_t sign = as_bits(value) >> 16 & 0x8000;
  const uint32_t size = as_bits(value) & 0x7FFFFFFF;
  const bool is_brain = type == ValueType::kBfloat16;
  if (size > 0x7F800000) return sign | (is_brain ? 0x7FC0 : 0x7E00);
  const uint32_t dropped = is_brain ? 16 : 13;
  const uint32_t added = noise != nullptr ? *noise & ((1U << dropped) - 1)
                                          : (size >> dropped & 1) + (1U << (dropped - 1)) - 1;
  const uint32_t rounded = (size + added) >> dropped;
  if (is_brain) return sign | rounded;
  // Beside 0.5, a float's last bit is worth as much as the smallest half.
  const uint32_t half =
      size < 113U << 23 ? as_bits(as_float(size) + 0.5F) - (126U << 23) : rounded - (112U << 10);
  return sign | (half < 0x7C00 ? half : 0x7C00);
}

HEADRACE_ON_DEVICE inline float load(ValueType type, const std::byte* row, uint32_t column) {
  if (type == ValueType::kFloat32) return reinterpret_cast<const float*>(row)[column];
  return widen(type, reinterpret_cast<const uint16_t*>(row)[column]);
}

HEADRACE_ON_DEVICE inline void store(ValueType type, float value, std::byte* row, uint32_t column,
                                     const uint32_t* noise = nullptr) {
  if (type == ValueType::kFloat32) {
    reinterpret_cast<float*>(row)[column] = value;
  } else {
    reinterpret_cast<uint16_t*>(row)[column] = narrow(type, value, noise);
  }
}

// As it would be stored.
HEADRACE_ON_DEVICE inline float initial_value(const RowLayout& layout, int64_t key,
                                              uint32_t column) {
  if (layout.draw == RecordFormat::Draw::kZeros) return 0;
  const uint64_t draws = combine(layout.draw_key, code_of(key));
  const auto first = static_cast<int32_t>(random_bits_at(draws, column));
  float unit = static_cast<float>(first >> 7 | 1) * 0x1p-24F;
  if (layout.draw == RecordFormat::Draw::kNormal) {
    const auto second = static_cast<int32_t>(random_bits_at(draws, layout.dim + column));
    const int32_t sum =
        (first >> 16) + (second >> 16) + static_cast<int16_t>(first) + static_cast<int16_t>(second);
    unit = static_cast<float>(sum + 2) * (1.7320508F / 65536);
  }
  const float value = unit * layout.draw_scale;
  if (layout.type == ValueType::kFloat32) return value;
  return widen(layout.type, narrow(layout.type, value, nullptr));
}

HEADRACE_ON_DEVICE inline float ftrl(const OptimizerStep& step, float value, float gradient,
                                     float& squares, float& linear) {
  const float old_root = cuda::std::sqrt(squares);
  squares += gradient * gradient;
  const float root = cuda::std::sqrt(squares);
  linear += gradient - (root - old_root) / step.rate * value;
  const float curvature = root / step.rate + step.damping;
  if (cuda::std::fabs(linear) <= step.l1 || curvature == 0) return 0;
  return (cuda::std::copysign(step.l1, linear) - linear) / curvature;
}

// The new value. RowwiseAdagrad's accumulator has had the gradient already.
HEADRACE_ON_DEVICE inline float stepped(const OptimizerStep& step, float value, float gradient,
                                        float* slots, uint32_t dim, uint32_t column) {
  const auto scaled = [&](float direction, float squares) {
    return value - step.rate * (direction / (cuda::std::sqrt(squares) + step.epsilon));
  };
  switch (step.kind) {
    case OptimizerStep::Kind::kAdagrad:
      return scaled(gradient, slots[column] += gradient * gradient);
    case OptimizerStep::Kind::kRowwiseAdagrad:
      return value - step.rate / (cuda::std::sqrt(*slots) + step.epsilon) * gradient;
    case OptimizerStep::Kind::kAdam: {
      float& mean = slots[column];
      float& squares = slots[dim + column];
      mean += (gradient - mean) * step.first_gain;
      squares += (gradient * gradient - squares) * step.second_gain;
      return scaled(mean, squares);
    }
    case OptimizerStep::Kind::kFtrl:
      return ftrl(step, value, gradient, slots[column], slots[dim + column]);
    default:
      return value - step.rate * gradient;
  }
}

}  // namespace headrace::device_kernels
