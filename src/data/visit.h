// One way into the values of an Arrow array, whatever its type.
#pragma once

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/util/decimal.h>
#include <arrow/util/float16.h>

#include "core/error.h"
#include "data/types.h"
#include "data/values.h"

namespace headrace {

/// A decimal, as its exact digits without trailing zeros in the fraction.
struct DecimalText {
  std::string digits;
};

namespace detail {

DecimalText decimal_text(const arrow::Array& array, int64_t row);

template <class Stored, class Value, class Visit>
auto visit_stored(const arrow::Array& array, Visit& visit) {
  const Stored* values = array.data()->GetValues<Stored>(1);
  return visit([values](int64_t row) { return static_cast<Value>(values[row]); });
}

template <class Array, class Visit>
auto visit_text(const arrow::Array& array, Visit& visit) {
  return visit([&text = static_cast<const Array&>(array)](int64_t row) {
    return std::string_view(text.GetView(row));
  });
}

// Dates, times and durations are all a count of ticks.
struct Ticks {
  explicit Ticks(const arrow::Array& array);
  Moment operator()(int64_t row) const {
    return Moment::from_ticks((wide ? wide[row] : narrow[row]) * factor, per_second);
  }

  const int32_t* narrow = nullptr;
  const int64_t* wide = nullptr;
  int64_t factor = 1;
  int64_t per_second = 1;
};

}  // namespace detail

/// Calls `visit(get)` once. For a row that is present, `get(row)` gives a bool, int64_t, uint64_t,
/// float, double, DecimalText, Moment or std::string_view. Times and durations give seconds.
/// The array must be of a supported type, and neither null, a dictionary nor an extension.
template <class Visit>
auto visit_values(const arrow::Array& array, Visit visit) {
  using Type = arrow::Type;
  using namespace detail;
  // clang-format off
  switch (array.type_id()) {
    case Type::INT8: return visit_stored<int8_t, int64_t>(array, visit);
    case Type::INT16: return visit_stored<int16_t, int64_t>(array, visit);
    case Type::INT32: return visit_stored<int32_t, int64_t>(array, visit);
    case Type::INT64: return visit_stored<int64_t, int64_t>(array, visit);
    case Type::UINT8: return visit_stored<uint8_t, int64_t>(array, visit);
    case Type::UINT16: return visit_stored<uint16_t, int64_t>(array, visit);
    case Type::UINT32: return visit_stored<uint32_t, int64_t>(array, visit);
    case Type::UINT64: return visit_stored<uint64_t, uint64_t>(array, visit);
    case Type::FLOAT: return visit_stored<float, float>(array, visit);
    case Type::DOUBLE: return visit_stored<double, double>(array, visit);
    case Type::STRING: case Type::BINARY: return visit_text<arrow::BinaryArray>(array, visit);
    case Type::LARGE_STRING: case Type::LARGE_BINARY:
      return visit_text<arrow::LargeBinaryArray>(array, visit);
    case Type::STRING_VIEW: case Type::BINARY_VIEW:
      return visit_text<arrow::BinaryViewArray>(array, visit);
    case Type::FIXED_SIZE_BINARY: return visit_text<arrow::FixedSizeBinaryArray>(array, visit);
    case Type::DATE32: case Type::DATE64: case Type::TIMESTAMP: return visit(Ticks(array));
    case Type::TIME32: case Type::TIME64: case Type::DURATION:
      return visit([ticks = Ticks(array)](int64_t row) { return ticks(row).to_number(); });
    case Type::BOOL:
      return visit([&](int64_t row) {
        return static_cast<const arrow::BooleanArray&>(array).Value(row);
      });
    case Type::HALF_FLOAT:
      return visit([bits = array.data()->GetValues<uint16_t>(1)](int64_t row) {
        return arrow::util::Float16::FromBits(bits[row]).ToFloat();
      });
    default:
      HEADRACE_CHECK(arrow::is_decimal(array.type_id()));
      return visit([&](int64_t row) { return decimal_text(array, row); });
  }
  // clang-format on
}

/// Tells which rows of an array are present, at less cost than the array itself does.
class Presence {
 public:
  explicit Presence(const arrow::Array& array)
      : bits_(array.null_count() > 0 ? array.null_bitmap_data() : nullptr),
        first_(array.offset()) {}

  bool operator()(int64_t row) const {
    return bits_ == nullptr || arrow::bit_util::GetBit(bits_, first_ + row);
  }

 private:
  const uint8_t* bits_;
  int64_t first_;
};

}  // namespace headrace
