#include "data/types.h"

#include <arrow/extension_type.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"
#include "data/read_options.h"
#include "data/source.h"
#include "data/vectors.h"

namespace headrace {
namespace {

using Type = arrow::Type;

bool is_text(Type::type id) {
  return arrow::is_base_binary_like(id) || arrow::is_binary_view_like(id) ||
         id == Type::FIXED_SIZE_BINARY;
}

bool is_number(Type::type id) { return arrow::is_numeric(id) || arrow::is_decimal(id); }

// What an encoded column holds, or null if `type` is no encoding.
TypePointer encoded_type(const arrow::DataType& type) {
  switch (type.id()) {
    case Type::DICTIONARY:
      return static_cast<const arrow::DictionaryType&>(type).value_type();
    case Type::EXTENSION:
      return static_cast<const arrow::ExtensionType&>(type).storage_type();
    default:
      return nullptr;
  }
}

// The type of the items of a list of numbers or text, and null for any other type.
TypePointer item_type(const arrow::DataType& type) {
  if (!arrow::is_list(type.id())) return nullptr;
  const TypePointer& item = type.field(0)->type();
  return is_nested(column_type_of(*item)) ? nullptr : item;
}

// Spark's VectorUDT, in which a `type` of 0 marks a sparse row. SciPy's items may be of other
// sizes.
bool is_spark_vector(const arrow::DataType& type) {
  if (type.id() != Type::STRUCT || type.num_fields() != 4) return false;
  const auto id_of = [&](int i, std::string_view name, bool as_items) {
    const TypePointer& whole = type.field(i)->type();
    const TypePointer own = as_items ? item_type(*whole) : whole;
    return type.field(i)->name() == name && own ? own->id() : Type::NA;
  };
  return id_of(0, "type", false) == Type::INT8 && id_of(1, "size", false) == Type::INT32 &&
         arrow::is_integer(id_of(2, "indices", true)) &&
         arrow::is_numeric(id_of(3, "values", true));
}

bool is_deeper(const arrow::DataType& type, int levels) {
  return levels < 0 ||
         std::ranges::any_of(
             type.fields(),
             [&](const auto& field) { return is_deeper(*field->type(), levels - 1); });
}

TypePointer wider_integer(const TypePointer& a, const TypePointer& b) {
  if (arrow::is_signed_integer(a->id()) == arrow::is_signed_integer(b->id())) {
    return a->bit_width() > b->bit_width() ? a : b;
  }
  const bool huge = a->id() == Type::UINT64 || b->id() == Type::UINT64;
  return huge ? arrow::decimal128(20, 0) : arrow::int64();
}

// Integers are decimals without a fraction.
TypePointer wider_decimal(const arrow::DataType& a, const arrow::DataType& b) {
  int whole = 0;
  int scale = 0;
  for (const arrow::DataType* type : {&a, &b}) {
    const auto* decimal = dynamic_cast<const arrow::DecimalType*>(type);
    whole = std::max(whole, decimal ? decimal->precision() - decimal->scale() : 20);
    scale = std::max(scale, decimal ? decimal->scale() : 0);
  }
  if (whole + scale > arrow::Decimal256Type::kMaxPrecision) return arrow::float64();
  return whole + scale > arrow::Decimal128Type::kMaxPrecision
             ? arrow::decimal256(whole + scale, scale)
             : arrow::decimal128(whole + scale, scale);
}

TypePointer wider_timestamp(const arrow::DataType& a, const arrow::DataType& b) {
  auto unit = arrow::TimeUnit::SECOND;
  bool zoned = false;
  for (const arrow::DataType* type : {&a, &b}) {
    if (const auto* timestamp = dynamic_cast<const arrow::TimestampType*>(type)) {
      unit = std::max(unit, timestamp->unit());
      zoned = zoned || !timestamp->timezone().empty();
    }
  }
  return arrow::timestamp(unit, zoned ? "UTC" : "");
}

}  // namespace

std::string_view to_string(ColumnType type) {
  constexpr std::array kNames = {"boolean",   "integer", "float", "text",   "date",
                                 "timestamp", "null",    "list",  "vector", "unsupported"};
  return kNames.at(static_cast<size_t>(type));
}

ColumnType column_type_of(const arrow::DataType& type) {
  if (const TypePointer inner = encoded_type(type)) return column_type_of(*inner);
  const Type::type id = type.id();
  if (id == Type::NA) return ColumnType::kNull;
  if (id == Type::BOOL) return ColumnType::kBoolean;
  if (id == Type::TIMESTAMP) return ColumnType::kTimestamp;
  if (arrow::is_date(id)) return ColumnType::kDate;
  if (is_text(id)) return ColumnType::kText;
  if (arrow::is_integer(id) ||
      (arrow::is_decimal(id) && static_cast<const arrow::DecimalType&>(type).scale() == 0)) {
    return ColumnType::kInteger;
  }
  if (is_number(id) || arrow::is_time(id) || id == Type::DURATION) return ColumnType::kFloat;
  if (item_type(type)) return ColumnType::kList;
  return is_spark_vector(type) ? ColumnType::kVector : ColumnType::kUnsupported;
}

TypePointer usual_type(ColumnType type) {
  switch (type) {
    case ColumnType::kBoolean:
      return arrow::boolean();
    case ColumnType::kInteger:
      return arrow::int64();
    case ColumnType::kFloat:
      return arrow::float64();
    case ColumnType::kText:
      return arrow::utf8();
    case ColumnType::kDate:
      return arrow::date32();
    case ColumnType::kTimestamp:
      return arrow::timestamp(arrow::TimeUnit::MICRO);
    default:
      return arrow::null();
  }
}

void check_nesting(const arrow::DataType& type, const std::string& column,
                   const std::string& place) {
  if (!is_deeper(type, kMostNesting)) return;
  fail<DataError>(
      "Column {} of {} is nested more than {} levels deep, which is the limit. Remove it.",
      quote(column), place, kMostNesting);
}

TypePointer plain_type(const TypePointer& type) {
  if (const TypePointer inner = encoded_type(*type)) return plain_type(inner);
  const Type::type id = type->id();
  if (const TypePointer item = item_type(*type)) {
    const auto field = type->field(0)->WithType(plain_type(item))->WithNullable(true);
    if (id != Type::FIXED_SIZE_LIST) return arrow::list(field);
    return arrow::fixed_size_list(field,
                                  static_cast<const arrow::FixedSizeListType&>(*type).list_size());
  }
  if (is_spark_vector(*type)) return vector_type();
  if (!is_text(id) || id == Type::FIXED_SIZE_BINARY) return type;
  return arrow::is_string(id) || id == Type::STRING_VIEW ? arrow::utf8() : arrow::binary();
}

TypePointer wider_type(const TypePointer& a, const TypePointer& b) {
  if (a->Equals(*b) || b->id() == Type::NA) return a;
  if (a->id() == Type::NA) return b;
  const auto both = [&](auto is) { return is(a->id()) && is(b->id()); };
  if (both(is_text)) return arrow::binary();
  if (both([](Type::type id) { return arrow::is_integer(id); })) return wider_integer(a, b);
  if (both(is_number)) {
    const bool floating = arrow::is_floating(a->id()) || arrow::is_floating(b->id());
    return floating ? arrow::float64() : wider_decimal(*a, *b);
  }
  if (both([](Type::type id) { return arrow::is_date(id); })) return arrow::date64();
  if (both([](Type::type id) { return arrow::is_date(id) || id == Type::TIMESTAMP; })) {
    return wider_timestamp(*a, *b);
  }
  if (both([](Type::type id) { return arrow::is_time(id); })) {
    return arrow::time64(arrow::TimeUnit::NANO);
  }
  if (both([](Type::type id) { return id == Type::DURATION; })) {
    return arrow::duration(std::max(static_cast<const arrow::DurationType&>(*a).unit(),
                                    static_cast<const arrow::DurationType&>(*b).unit()));
  }
  if (item_type(*a) && item_type(*b)) {
    if (const TypePointer item = wider_type(item_type(*a), item_type(*b))) return arrow::list(item);
  }
  // Lists and structs that differ need not stop the other columns from being used.
  return both([](Type::type id) { return arrow::is_nested(id); }) ? a : nullptr;
}

int64_t ticks_per_second(arrow::TimeUnit::type unit) {
  constexpr std::array<int64_t, 4> kTicks = {1, 1'000, 1'000'000, 1'000'000'000};
  return kTicks.at(unit);
}

}  // namespace headrace
