// One step of an optimizer on one row. Every instruction set gives the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "headrace/embedding_options.h"

namespace headrace {

/// What is the same for every row of a step.
struct OptimizerStep {
  /// `step` counts from 1.
  OptimizerStep(const Optimizer& optimizer, uint64_t step);

  /// `slots` are those of a RecordFormat, one after the other.
  void apply(size_t dim, const float* gradient, float* row, float* slots) const;

  enum class Kind : uint8_t { kSgd, kAdagrad, kRowwiseAdagrad, kAdam, kFtrl };
  Kind kind = Kind::kSgd;
  float rate = 0;
  float epsilon = 0;
  float first_gain = 0;   ///< Adam's 1 - beta1.
  float second_gain = 0;  ///< Adam's 1 - beta2.
  float l1 = 0;
  float damping = 0;  ///< FTRL's beta / rate + 2 * l2.
};

}  // namespace headrace
