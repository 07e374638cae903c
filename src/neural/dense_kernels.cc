#include "neural/dense_kernels.h"

#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "neural/dense_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "core/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {

using Floats = hn::CappedTag<float, kWidthStep>;
using Words = hn::RebindToUnsigned<Floats>;

void add_scaled_impl(size_t count, float scale, const float* values, float* sums) {
  for_lanes(count, [=](auto d, size_t i) HWY_ATTR {
    const auto term = hn::Mul(hn::Set(d, scale), hn::LoadU(d, values + i));
    hn::StoreU(hn::Add(hn::LoadU(d, sums + i), term), d, sums + i);
  });
}

void signed_log_impl(size_t count, float* values) {
  for_lanes(count, [=](auto d, size_t i) HWY_ATTR {
    const Bits<decltype(d)> di;
    const auto one = hn::Set(d, 1.0F);
    const auto x = hn::LoadU(d, values + i);
    // 1 + |x| is 2^power times a number between the roots of 1/2 and of 2.
    const auto bits = hn::BitCast(di, hn::Add(one, hn::Abs(x)));
    const auto power = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(di, 0x3F3504F3)));
    const auto near = hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(power)));
    const auto ratio = hn::Div(hn::Sub(near, one), hn::Add(near, one));
    auto series = hn::Set(d, 2.0F / 7);
    for (const float term : {2.0F / 5, 2.0F / 3, 2.0F})
      series = hn::Add(hn::Mul(series, hn::Mul(ratio, ratio)), hn::Set(d, term));
    const auto log =
        hn::Add(hn::Mul(hn::ConvertTo(d, power), hn::Set(d, 0.69314718F)), hn::Mul(series, ratio));
    hn::StoreU(hn::IfThenElse(hn::Eq(x, x), hn::CopySign(log, x), x), d, values + i);
  });
}

void add_bias_impl(size_t rows, size_t width, const float* bias, bool rectifies, float* values) {
  const Floats d;
  // A comparison keeps NaN, which Max would hide.
  const auto least = hn::Set(d, rectifies ? 0 : -HUGE_VALF);
  for (float* row = values; row < values + rows * width; row += width) {
    for (size_t i = 0; i < width; i += hn::Lanes(d)) {
      const auto sum = hn::Add(hn::LoadU(d, row + i), hn::LoadU(d, bias + i));
      hn::StoreU(hn::IfThenZeroElse(hn::Lt(sum, least), sum), d, row + i);
    }
  }
}

void sum_gradient_rows_impl(size_t rows, size_t width, const float* outputs, float* gradients,
                            float* bias_gradient) {
  const Floats d;
  for (size_t start = 0; start < rows * width; start += width) {
    for (size_t i = 0; i < width; i += hn::Lanes(d)) {
      auto gradient = hn::LoadU(d, gradients + start + i);
      if (outputs != nullptr) {
        gradient =
            hn::IfThenElseZero(hn::Gt(hn::LoadU(d, outputs + start + i), hn::Zero(d)), gradient);
        hn::StoreU(gradient, d, gradients + start + i);
      }
      hn::StoreU(hn::Add(hn::LoadU(d, bias_gradient + i), gradient), d, bias_gradient + i);
    }
  }
}

void multiply_add_impl(size_t count, const float* a, const float* b, const float* c, float* out) {
  const Floats d;
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto product = hn::Mul(hn::LoadU(d, a + i), hn::LoadU(d, b + i));
    hn::StoreU(c != nullptr ? hn::Add(product, hn::LoadU(d, c + i)) : product, d, out + i);
  }
}

bool sum_parts_impl(size_t count, size_t parts, size_t stride, const float* values, float* sums) {
  const Floats d;
  auto zeros = hn::Zero(d);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    auto sum = hn::LoadU(d, values + i);
    for (size_t part = 1; part < parts; ++part)
      sum = hn::Add(sum, hn::LoadU(d, values + part * stride + i));
    hn::StoreU(sum, d, sums + i);
    zeros = hn::Add(zeros, hn::Mul(hn::Mul(sum, sum), hn::Zero(d)));
  }
  return hn::AllTrue(d, hn::Eq(zeros, hn::Zero(d)));
}

// What has no gradient would decay into denormals, which some CPUs are very slow at.
HWY_INLINE hn::Vec<Floats> flushed(hn::Vec<Floats> value) {
  return hn::IfThenZeroElse(hn::Lt(hn::Abs(value), hn::Set(Floats(), 1e-30F)), value);
}

HWY_INLINE hn::Vec<Floats> follow(float* mean, hn::Vec<Floats> value, float gain) {
  const Floats d;
  const auto old = hn::LoadU(d, mean);
  const auto now = flushed(hn::Add(old, hn::Mul(hn::Sub(value, old), hn::Set(d, gain))));
  hn::StoreU(now, d, mean);
  return now;
}

void adam_impl(const AdamStep& step, size_t count, const float* gradients, float* means,
               float* squares, float* weights) {
  const Floats d;
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto g = hn::Mul(hn::LoadU(d, gradients + i), hn::Set(d, step.gradient_scale));
    const auto mean = follow(means + i, g, 0.1F);
    const auto square = follow(squares + i, hn::Mul(g, g), 0.001F);
    const auto divisor =
        hn::Add(hn::Sqrt(hn::Mul(square, hn::Set(d, step.square_scale))), hn::Set(d, 1e-8F));
    const auto change = hn::Mul(hn::Set(d, step.rate), hn::Div(mean, divisor));
    const auto decayed = hn::Mul(hn::LoadU(d, weights + i), hn::Set(d, step.kept));
    hn::StoreU(flushed(hn::Sub(decayed, change)), d, weights + i);
  }
}

void move_toward_impl(size_t count, float share, const float* values, float* means) {
  for (size_t i = 0; i < count; i += hn::Lanes(Floats()))
    follow(means + i, hn::LoadU(Floats(), values + i), share);
}

// In the high half. Ties go away from zero.
HWY_INLINE hn::Vec<Words> rounded(const float* values) {
  return hn::Add(hn::BitCast(Words(), hn::LoadU(Floats(), values)), hn::Set(Words(), 0x8000));
}

void to_bfloat16_impl(size_t count, const float* values, uint16_t* out) {
  const hn::Rebind<uint16_t, Floats> narrow;
  for (size_t i = 0; i < count; i += hn::Lanes(Floats())) {
    const auto half = hn::BitCast(Bits<Floats>(), hn::ShiftRight<16>(rounded(values + i)));
    hn::StoreU(hn::DemoteTo(narrow, half), narrow, out + i);
  }
}

void pair_rows_impl(size_t rows, size_t width, const float* values, uint32_t* out) {
  const Words d;
  for (size_t row = 0; row < rows; row += 2, values += 2 * width, out += width) {
    for (size_t i = 0; i < width; i += hn::Lanes(d)) {
      const auto high = hn::And(rounded(values + width + i), hn::Set(d, 0xFFFF0000));
      hn::StoreU(hn::Or(high, hn::ShiftRight<16>(rounded(values + i))), d, out + i);
    }
  }
}

#if HWY_TARGET == HWY_SCALAR
constexpr size_t kSquare = 1;
HWY_INLINE void transpose_square(const float* in, size_t, float* out, size_t) {
  std::memcpy(out, in, sizeof(float));
}
#else
constexpr size_t kSquare = 4;
HWY_INLINE void transpose_square(const float* in, size_t stride, float* out, size_t out_stride) {
  const hn::FixedTag<float, 4> d;
  const auto row = [=](size_t i) HWY_ATTR { return hn::LoadU(d, in + i * stride); };
  const auto even_low = hn::InterleaveLower(d, row(0), row(2));
  const auto odd_low = hn::InterleaveLower(d, row(1), row(3));
  const auto even_high = hn::InterleaveUpper(d, row(0), row(2));
  const auto odd_high = hn::InterleaveUpper(d, row(1), row(3));
  hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, out);
  hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, out + out_stride);
  hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, out + 2 * out_stride);
  hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, out + 3 * out_stride);
}
#endif

void transpose_impl(size_t rows, size_t columns, const float* in, float* out, size_t out_stride) {
  const size_t whole_rows = rows / kSquare * kSquare;
  const size_t whole_columns = columns / kSquare * kSquare;
  for (size_t column = 0; column < whole_columns; column += kSquare) {
    for (size_t row = 0; row < whole_rows; row += kSquare) {
      transpose_square(in + row * columns + column, columns, out + column * out_stride + row,
                       out_stride);
    }
  }
  for (size_t column = 0; column < columns; ++column) {
    for (size_t row = column < whole_columns ? whole_rows : 0; row < rows; ++row)
      std::memcpy(out + column * out_stride + row, in + row * columns + column, sizeof(float));
  }
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(add_scaled_impl);
HWY_EXPORT(signed_log_impl);
HWY_EXPORT(add_bias_impl);
HWY_EXPORT(sum_gradient_rows_impl);
HWY_EXPORT(multiply_add_impl);
HWY_EXPORT(sum_parts_impl);
HWY_EXPORT(adam_impl);
HWY_EXPORT(move_toward_impl);
HWY_EXPORT(to_bfloat16_impl);
HWY_EXPORT(pair_rows_impl);
HWY_EXPORT(transpose_impl);

void add_scaled(size_t count, float scale, const float* values, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_scaled_impl)(count, scale, values, sums);
}

void signed_log(size_t count, float* values) {
  HWY_DYNAMIC_DISPATCH(signed_log_impl)(count, values);
}

void add_bias(size_t rows, size_t width, const float* bias, bool rectifies, float* values) {
  HWY_DYNAMIC_DISPATCH(add_bias_impl)(rows, width, bias, rectifies, values);
}

void sum_gradient_rows(size_t rows, size_t width, const float* outputs, float* gradients,
                       float* bias_gradient) {
  HWY_DYNAMIC_DISPATCH(sum_gradient_rows_impl)(rows, width, outputs, gradients, bias_gradient);
}

void multiply_add(size_t count, const float* a, const float* b, const float* c, float* out) {
  HWY_DYNAMIC_DISPATCH(multiply_add_impl)(count, a, b, c, out);
}

bool sum_parts(size_t count, size_t parts, size_t stride, const float* values, float* sums) {
  return HWY_DYNAMIC_DISPATCH(sum_parts_impl)(count, parts, stride, values, sums);
}

AdamStep::AdamStep(double learning_rate, double weight_decay, uint64_t step, double scale)
    : gradient_scale(static_cast<float>(scale)),
      rate(static_cast<float>(learning_rate / (1 - portable_power(0.9, step)))),
      square_scale(static_cast<float>(1 / (1 - portable_power(0.999, step)))),
      kept(static_cast<float>(1 - learning_rate * weight_decay)) {}

void AdamStep::apply(size_t count, const float* gradients, float* means, float* squares,
                     float* weights) const {
  HWY_DYNAMIC_DISPATCH(adam_impl)(*this, count, gradients, means, squares, weights);
}

void move_toward(size_t count, float share, const float* values, float* means) {
  HWY_DYNAMIC_DISPATCH(move_toward_impl)(count, share, values, means);
}

void to_bfloat16(size_t count, const float* values, uint16_t* out) {
  HWY_DYNAMIC_DISPATCH(to_bfloat16_impl)(count, values, out);
}

void pair_rows(size_t rows, size_t width, const float* values, uint32_t* out) {
  HWY_DYNAMIC_DISPATCH(pair_rows_impl)(rows, width, values, out);
}

void transpose(size_t rows, size_t columns, const void* values, void* out, size_t out_stride) {
  HWY_DYNAMIC_DISPATCH(transpose_impl)(rows, columns, static_cast<const float*>(values),
                                       static_cast<float*>(out), out_stride);
}

}  // namespace headrace
#endif
