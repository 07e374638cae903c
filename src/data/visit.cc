#include "data/visit.h"

namespace headrace::detail {
namespace {

template <class Decimal>
std::string unscaled(const uint8_t* bytes) {
  return Decimal(bytes).ToIntegerString();
}

}  // namespace

DecimalText decimal_text(const arrow::Array& array, int64_t row) {
  const auto& type = static_cast<const arrow::DecimalType&>(*array.type());
  const uint8_t* bytes = static_cast<const arrow::FixedSizeBinaryArray&>(array).GetValue(row);
  std::string digits = type.byte_width() == 4    ? unscaled<arrow::Decimal32>(bytes)
                       : type.byte_width() == 8  ? unscaled<arrow::Decimal64>(bytes)
                       : type.byte_width() == 16 ? unscaled<arrow::Decimal128>(bytes)
                                                 : unscaled<arrow::Decimal256>(bytes);
  if (digits == "0") return {digits};
  if (type.scale() <= 0) return {digits.append(-type.scale(), '0')};
  const auto scale = static_cast<size_t>(type.scale());
  const size_t sign = digits[0] == '-' ? 1 : 0;
  if (digits.size() - sign <= scale) digits.insert(sign, scale + 1 - (digits.size() - sign), '0');
  digits.insert(digits.size() - scale, 1, '.');
  digits.resize(digits.find_last_not_of('0') + 1);
  if (digits.back() == '.') digits.pop_back();
  return {digits};
}

Ticks::Ticks(const arrow::Array& array) {
  const arrow::DataType& type = *array.type();
  if (type.byte_width() == 4) {
    narrow = array.data()->GetValues<int32_t>(1);
  } else {
    wide = array.data()->GetValues<int64_t>(1);
  }
  if (type.id() == arrow::Type::DATE32) {
    factor = kSecondsPerDay;
  } else if (type.id() == arrow::Type::DATE64) {
    per_second = 1000;
  } else if (type.id() == arrow::Type::TIMESTAMP) {
    per_second = ticks_per_second(static_cast<const arrow::TimestampType&>(type).unit());
  } else if (type.id() == arrow::Type::DURATION) {
    per_second = ticks_per_second(static_cast<const arrow::DurationType&>(type).unit());
  } else {
    per_second = ticks_per_second(static_cast<const arrow::TimeType&>(type).unit());
  }
}

}  // namespace headrace::detail
