#include "embedding/optimizer_kernels.h"

#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "embedding/optimizer_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "core/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {

HWY_INLINE void descend(size_t dim, float rate, const float* gradient, float* row) {
  for_lanes(dim, [=](auto d, size_t i) HWY_ATTR {
    const auto change = hn::Mul(hn::Set(d, rate), hn::LoadU(d, gradient + i));
    hn::StoreU(hn::Sub(hn::LoadU(d, row + i), change), d, row + i);
  });
}

template <class D>
HWY_INLINE void descend_scaled(D d, const OptimizerStep& step, hn::Vec<D> direction,
                               hn::Vec<D> squares, float* row) {
  const auto divisor = hn::Add(hn::Sqrt(squares), hn::Set(d, step.epsilon));
  const auto change = hn::Mul(hn::Set(d, step.rate), hn::Div(direction, divisor));
  hn::StoreU(hn::Sub(hn::LoadU(d, row), change), d, row);
}

HWY_INLINE void adagrad(const OptimizerStep& step, size_t dim, const float* gradient, float* row,
                        float* sums) {
  for_lanes(dim, [=](auto d, size_t i) HWY_ATTR {
    const auto g = hn::LoadU(d, gradient + i);
    const auto sum = hn::Add(hn::LoadU(d, sums + i), hn::Mul(g, g));
    hn::StoreU(sum, d, sums + i);
    descend_scaled(d, step, g, sum, row + i);
  });
}

// In four sums, however wide the vectors are.
HWY_INLINE float mean_square(size_t dim, const float* values) {
  std::array<float, 4> sums{};
  size_t i = 0;
  for (; i + 4 <= dim; i += 4) {
    for (size_t j = 0; j < 4; ++j) sums[j] += values[i + j] * values[i + j];
  }
  for (; i < dim; ++i) sums[0] += values[i] * values[i];
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])) / static_cast<float>(dim);
}

HWY_INLINE void adam(const OptimizerStep& step, size_t dim, const float* gradient, float* row,
                     float* slots) {
  for_lanes(dim, [=](auto d, size_t i) HWY_ATTR {
    const auto follow = [d](float* mean, auto value, float gain) HWY_ATTR {
      const auto old = hn::LoadU(d, mean);
      const auto now = hn::Add(old, hn::Mul(hn::Sub(value, old), hn::Set(d, gain)));
      hn::StoreU(now, d, mean);
      return now;
    };
    const auto g = hn::LoadU(d, gradient + i);
    const auto m = follow(slots + i, g, step.first_gain);
    const auto v = follow(slots + dim + i, hn::Mul(g, g), step.second_gain);
    descend_scaled(d, step, m, v, row + i);
  });
}

HWY_INLINE void ftrl(const OptimizerStep& step, size_t dim, const float* gradient, float* row,
                     float* slots) {
  for_lanes(dim, [=](auto d, size_t i) HWY_ATTR {
    const auto rate = hn::Set(d, step.rate);
    const auto g = hn::LoadU(d, gradient + i);
    const auto old_sum = hn::LoadU(d, slots + i);
    const auto sum = hn::Add(old_sum, hn::Mul(g, g));
    const auto root = hn::Sqrt(sum);
    const auto sigma = hn::Div(hn::Sub(root, hn::Sqrt(old_sum)), rate);
    const auto linear =
        hn::Add(hn::LoadU(d, slots + dim + i), hn::Sub(g, hn::Mul(sigma, hn::LoadU(d, row + i))));
    hn::StoreU(sum, d, slots + i);
    hn::StoreU(linear, d, slots + dim + i);
    const auto l1 = hn::Set(d, step.l1);
    const auto curvature = hn::Add(hn::Div(root, rate), hn::Set(d, step.damping));
    const auto value = hn::Div(hn::Sub(hn::CopySign(l1, linear), linear), curvature);
    const auto is_zero = hn::Or(hn::Le(hn::Abs(linear), l1), hn::Eq(curvature, hn::Zero(d)));
    hn::StoreU(hn::IfThenZeroElse(is_zero, value), d, row + i);
  });
}

void apply_impl(const OptimizerStep& step, size_t dim, const float* gradient, float* row,
                float* slots) {
  switch (step.kind) {
    case OptimizerStep::Kind::kSgd:
      return descend(dim, step.rate, gradient, row);
    case OptimizerStep::Kind::kAdagrad:
      return adagrad(step, dim, gradient, row, slots);
    case OptimizerStep::Kind::kRowwiseAdagrad:
      *slots += mean_square(dim, gradient);
      return descend(dim, step.rate / (std::sqrt(*slots) + step.epsilon), gradient, row);
    case OptimizerStep::Kind::kAdam:
      return adam(step, dim, gradient, row, slots);
    case OptimizerStep::Kind::kFtrl:
      return ftrl(step, dim, gradient, row, slots);
  }
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(apply_impl);

OptimizerStep::OptimizerStep(const Optimizer& optimizer, uint64_t step) {
  using namespace optimizers;
  const auto set = [&](Kind own_kind, double own_rate, double own_epsilon = 0) {
    kind = own_kind;
    rate = static_cast<float>(own_rate);
    epsilon = static_cast<float>(own_epsilon);
  };
  if (const auto* own = std::get_if<SGD>(&optimizer)) set(Kind::kSgd, own->learning_rate);
  if (const auto* own = std::get_if<Adagrad>(&optimizer)) {
    set(Kind::kAdagrad, own->learning_rate, own->epsilon);
  }
  if (const auto* own = std::get_if<RowwiseAdagrad>(&optimizer)) {
    set(Kind::kRowwiseAdagrad, own->learning_rate, own->epsilon);
  }
  if (const auto* own = std::get_if<Adam>(&optimizer)) {
    const double unbias =
        std::sqrt(1 - portable_power(own->beta2, step)) / (1 - portable_power(own->beta1, step));
    set(Kind::kAdam, own->learning_rate * unbias, own->epsilon);
    first_gain = static_cast<float>(1 - own->beta1);
    second_gain = static_cast<float>(1 - own->beta2);
  }
  if (const auto* own = std::get_if<FTRL>(&optimizer)) {
    set(Kind::kFtrl, own->learning_rate);
    l1 = static_cast<float>(own->l1);
    damping = static_cast<float>(own->beta / own->learning_rate + 2 * own->l2);
  }
}

void OptimizerStep::apply(size_t dim, const float* gradient, float* row, float* slots) const {
  HWY_DYNAMIC_DISPATCH(apply_impl)(*this, dim, gradient, row, slots);
}

}  // namespace headrace
#endif
