#include "comm/reduce_kernels.h"

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "comm/reduce_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "core/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {

template <class V>
HWY_INLINE V combine_floats(Reduction reduction, V a, V b) {
  if (reduction <= Reduction::kAverage) return hn::Add(a, b);
  if (reduction == Reduction::kProduct) return hn::Mul(a, b);
  const auto is_beyond = reduction == Reduction::kMin ? hn::Lt(b, a) : hn::Gt(b, a);
  return hn::IfThenElse(hn::Or(is_beyond, hn::IsNaN(b)), b, a);
}

void reduce_floats_impl(ValueType type, Reduction reduction,
                        std::span<const std::byte* const> terms, size_t count, std::byte* out) {
  const auto ranks = static_cast<float>(terms.size());
  with_type(type, [=]<class T>(T) HWY_ATTR {
    for_lanes(count, [=](auto d, size_t i) HWY_ATTR {
      auto value = load<T::value>(d, terms[0], i);
      for (size_t rank = 1; rank < terms.size(); ++rank) {
        value = combine_floats(reduction, value, load<T::value>(d, terms[rank], i));
      }
      if (reduction == Reduction::kAverage) value = hn::Div(value, hn::Set(d, ranks));
      store<T::value>(d, value, nullptr, out, i);
    });
  });
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
namespace {

HWY_EXPORT(reduce_floats_impl);

struct TypeFacts {
  std::string_view name;
  size_t size;
};

constexpr TypeFacts kTypes[] = {
    {"bool", 1},     {"uint8", 1},   {"int8", 1},    {"uint16", 2}, {"int16", 2},
    {"uint32", 4},   {"int32", 4},   {"uint64", 8},  {"int64", 8},  {"float16", 2},
    {"bfloat16", 2}, {"float32", 4}, {"float64", 8},
};

// `Wide` is what values are combined in. Terms may lie at any address.
template <class T, class Wide, class Combine, class Finish>
void fold(std::span<const std::byte* const> terms, size_t count, std::byte* out, Combine combine,
          Finish finish) {
  const auto at = [&](size_t rank, size_t i) {
    T value;
    std::memcpy(&value, terms[rank] + i * sizeof value, sizeof value);
    return static_cast<Wide>(value);  // NOLINT(*-signed-char-misuse): int8 is a number.
  };
  for (size_t i = 0; i < count; ++i) {
    Wide value = at(0, i);
    for (size_t rank = 1; rank < terms.size(); ++rank) value = combine(value, at(rank, i));
    const auto result = static_cast<T>(finish(value));
    std::memcpy(out + i * sizeof result, &result, sizeof result);
  }
}

template <class T>
void reduce_as(Reduction reduction, std::span<const std::byte* const> terms, size_t count,
               std::byte* out) {
  constexpr bool kIsFloat = std::is_floating_point_v<T>;
  using Wrapping = std::conditional_t<kIsFloat, T, uint64_t>;
  using Exact = std::conditional_t<kIsFloat, T, __int128_t>;
  const auto average = [ranks = static_cast<Exact>(terms.size())](Exact sum) {
    return (kIsFloat || sum >= 0 ? sum : sum - (ranks - 1)) / ranks;
  };
  const auto least = [](T a, T b) { return b < a || b != b ? b : a; };
  const auto most = [](T a, T b) { return b > a || b != b ? b : a; };
  switch (reduction) {
    case Reduction::kSum:
      return fold<T, Wrapping>(terms, count, out, std::plus(), std::identity());
    case Reduction::kAverage:
      return fold<T, Exact>(terms, count, out, std::plus(), average);
    case Reduction::kMin:
      return fold<T, T>(terms, count, out, least, std::identity());
    case Reduction::kMax:
      return fold<T, T>(terms, count, out, most, std::identity());
    case Reduction::kProduct:
      return fold<T, Wrapping>(terms, count, out, std::multiplies(), std::identity());
  }
}

}  // namespace

size_t size_of(TensorType type) { return kTypes[static_cast<size_t>(type)].size; }
std::string_view name_of(TensorType type) { return kTypes[static_cast<size_t>(type)].name; }

std::string_view name_of(Reduction reduction) {
  return std::array{"sum", "average", "min", "max", "product"}[static_cast<size_t>(reduction)];
}

void reduce_terms(TensorType type, Reduction reduction, std::span<const std::byte* const> terms,
                  size_t count, std::byte* out) {
  const auto in_vectors = [&](ValueType stored) {
    HWY_DYNAMIC_DISPATCH(reduce_floats_impl)(stored, reduction, terms, count, out);
  };
  using enum TensorType;
  switch (type) {
    case kBool:
      return reduce_as<uint8_t>(reduction == Reduction::kSum ? Reduction::kMax : reduction, terms,
                                count, out);
    case kUint8:
      return reduce_as<uint8_t>(reduction, terms, count, out);
    case kInt8:
      return reduce_as<int8_t>(reduction, terms, count, out);
    case kUint16:
      return reduce_as<uint16_t>(reduction, terms, count, out);
    case kInt16:
      return reduce_as<int16_t>(reduction, terms, count, out);
    case kUint32:
      return reduce_as<uint32_t>(reduction, terms, count, out);
    case kInt32:
      return reduce_as<int32_t>(reduction, terms, count, out);
    case kUint64:
      return reduce_as<uint64_t>(reduction, terms, count, out);
    case kInt64:
      return reduce_as<int64_t>(reduction, terms, count, out);
    case kFloat16:
      return in_vectors(ValueType::kFloat16);
    case kBfloat16:
      return in_vectors(ValueType::kBfloat16);
    case kFloat32:
      return in_vectors(ValueType::kFloat32);
    case kFloat64:
      return reduce_as<double>(reduction, terms, count, out);
  }
}

}  // namespace headrace
#endif
