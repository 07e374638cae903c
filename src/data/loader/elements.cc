#include "data/loader/elements.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>

#include "core/hash.h"
#include "data/loader/layout.h"
#include "data/visit.h"

namespace headrace {
namespace {

constexpr size_t kAtOnce = 256;

template <class Out, class Wide>
bool can_hold(Wide value) {
  if constexpr (std::is_floating_point_v<Out>) {
    return true;
  } else if constexpr (std::is_same_v<Out, bool>) {
    return value == 0 || value == 1;
  } else if constexpr (std::is_integral_v<Wide>) {
    return std::in_range<Out>(value);
  } else {
    const long double exact = value;
    return exact >= std::numeric_limits<Out>::min() && exact <= std::numeric_limits<Out>::max() &&
           std::trunc(value) == value;
  }
}

template <class Out, class Wide>
size_t store_as(std::span<const Wide> values, std::byte* out) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (!can_hold<Out>(values[i])) return i;
    reinterpret_cast<Out*>(out)[i] = static_cast<Out>(values[i]);
  }
  return values.size();
}

template <class Wide>
size_t store(std::span<const Wide> values, ElementType type, std::byte* out) {
  static constexpr std::array kStores = {
      store_as<bool, Wide>,     store_as<int8_t, Wide>,  store_as<int16_t, Wide>,
      store_as<int32_t, Wide>,  store_as<int64_t, Wide>, store_as<uint8_t, Wide>,
      store_as<uint64_t, Wide>, store_as<float, Wide>,   store_as<double, Wide>};
  return kStores[static_cast<size_t>(type)](values, out);
}

// Each kind of value in a type that holds it exactly.
int64_t widen(bool value, ElementType /*type*/) { return value ? 1 : 0; }
int64_t widen(int64_t value, ElementType /*type*/) { return value; }
uint64_t widen(uint64_t value, ElementType /*type*/) { return value; }
double widen(double value, ElementType /*type*/) { return value; }

double widen(Moment value, ElementType type) {
  return is_float(type) ? value.to_number() : static_cast<double>(value.seconds);
}

long double widen(const DecimalText& value, ElementType type) {
  return is_float(type) ? parse_number(value.digits).value_or(0) : std::stold(value.digits);
}

// Never negative, so that any language's remainder makes a bucket of it.
int64_t widen(std::string_view text, ElementType type) {
  SpellBuffer buffer;
  if (may_be_respelled(text)) text = respell(text, buffer);
  if (text.empty()) return 0;
  return std::max<int64_t>(
      static_cast<int64_t>(hash_bytes(text) >> (type == ElementType::kInt32 ? 33 : 1)), 1);
}

}  // namespace

bool is_stored_as(const arrow::Array& array, ElementType type) {
  using Type = arrow::Type;
  // Arrow's booleans are bits.
  static constexpr std::array kIds = {Type::MAX_ID, Type::INT8,  Type::INT16,
                                      Type::INT32,  Type::INT64, Type::UINT8,
                                      Type::UINT64, Type::FLOAT, Type::DOUBLE};
  return kIds[static_cast<size_t>(type)] == array.type_id();
}

size_t put_elements(const arrow::Array& array, int64_t first, size_t count, ElementType type,
                    std::byte* out) {
  const size_t size = size_of(type);
  if (count == 0 || array.type_id() == arrow::Type::NA) return count;
  if (is_stored_as(array, type)) {
    std::memcpy(out, array.data()->buffers[1]->data() + (array.offset() + first) * size,
                count * size);
    return count;
  }
  const Presence present(array);
  return visit_values(array, [&](auto get) {
    using Wide = decltype(widen(get(0), type));
    std::array<Wide, kAtOnce> values;
    for (size_t begin = 0; begin < count; begin += kAtOnce) {
      const size_t length = std::min(kAtOnce, count - begin);
      for (size_t i = 0; i < length; ++i) {
        const int64_t row = first + static_cast<int64_t>(begin + i);
        values[i] = present(row) ? widen(get(row), type) : 0;
      }
      const size_t stored = store<Wide>({values.data(), length}, type, out + begin * size);
      if (stored < length) return begin + stored;
    }
    return count;
  });
}

bool fill_elements(double value, size_t count, ElementType type, std::byte* out) {
  if (count == 0) return true;
  if (store<double>({&value, 1}, type, out) == 0) return false;
  const size_t bytes = count * size_of(type);
  for (size_t done = size_of(type); done < bytes; done *= 2) {
    std::memcpy(out + done, out, std::min(done, bytes - done));
  }
  return true;
}

}  // namespace headrace
