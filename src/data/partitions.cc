#include "data/partitions.h"

#include <arrow/array.h>
#include <arrow/memory_pool.h>
#include <arrow/scalar.h>

#include <algorithm>
#include <charconv>

#include "data/arrow_status.h"
#include "data/read_options.h"
#include "data/types.h"
#include "data/values.h"

namespace headrace {
namespace {

constexpr std::string_view kNullValue = "__HIVE_DEFAULT_PARTITION__";

std::string percent_encoded(std::string_view text) {
  const bool keeps_high_bytes = is_utf8(text);
  std::string encoded;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_plain = byte >= 0x80 ? keeps_high_bytes
                                       : is_digit(c) || is_letter(c) || c == '-' || c == '_' ||
                                             (c == '.' && !encoded.empty());
    encoded += is_plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

ColumnType type_of_value(std::string_view text) {
  SpellBuffer buffer;
  int64_t whole = 0;
  std::from_chars(text.data(), text.data() + text.size(), whole);
  if (spell(whole, buffer) == text) return ColumnType::kInteger;
  if (parse_boolean(text)) return ColumnType::kBoolean;
  if (const auto moment = parse_moment(text)) {
    return moment->has_time ? ColumnType::kTimestamp : ColumnType::kDate;
  }
  const auto number = text.find('.') != std::string_view::npos ? parse_number(text) : std::nullopt;
  SpellBuffer other;
  return number && spell(*number, buffer) == respell(text, other) ? ColumnType::kFloat
                                                                  : ColumnType::kText;
}

ColumnType common_type(ColumnType a, ColumnType b) {
  if (a == b || a == ColumnType::kNull) return b;
  const auto [low, high] = std::minmax(a, b);
  const bool widens = (low == ColumnType::kInteger && high == ColumnType::kFloat) ||
                      (low == ColumnType::kDate && high == ColumnType::kTimestamp);
  return widens ? high : ColumnType::kText;
}

}  // namespace

std::vector<PartitionValue> partition_values(const std::string& path, size_t root_depth) {
  std::vector<PartitionValue> values;
  if (path.find('=') == std::string::npos) return values;
  const std::vector<std::string> parts = path_parts(path);
  for (size_t i = root_depth; i + 1 < parts.size(); ++i) {
    if (!is_partition_name(parts[i])) continue;
    const size_t equals = parts[i].find('=');
    PartitionValue value{valid_name(percent_decoded(parts[i].substr(0, equals))),
                         valid_name(percent_decoded(parts[i].substr(equals + 1)))};
    if (value.text == kNullValue || value.text == "") value.text.reset();
    std::erase_if(values, [&](const PartitionValue& outer) { return outer.key == value.key; });
    values.push_back(std::move(value));
  }
  return values;
}

std::string partition_folder(std::string_view key, const arrow::Array& texts, int64_t row) {
  const std::string_view value =
      texts.IsNull(row) ? kNullValue : static_cast<const arrow::BinaryArray&>(texts).GetView(row);
  return percent_encoded(key) + '=' + percent_encoded(value) + '/';
}

std::vector<PartitionKey> find_partition_keys(const FileSet& set) {
  std::vector<PartitionKey> keys;
  std::vector<ColumnType> types;
  for (const DataFile& file : set.files) {
    for (const PartitionValue& value : partition_values(file.path, set.root_depth)) {
      const size_t i = std::ranges::find(keys, value.key, &PartitionKey::name) - keys.begin();
      if (i == keys.size()) {
        keys.push_back({value.key});
        types.push_back(ColumnType::kNull);
      }
      keys[i].has_nulls = keys[i].has_nulls || !value.text;
      if (!value.text) continue;
      keys[i].longest = std::max(keys[i].longest, value.text->size());
      types[i] = common_type(types[i], type_of_value(*value.text));
    }
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    keys[i].type = usual_type(stated_type(set.options, keys[i].name).value_or(types[i]));
  }
  return keys;
}

ArrayPointer partition_array(const PartitionValue& value, const TypePointer& type,
                             const DataFile& file) {
  arrow::MemoryPool* pool = arrow::system_memory_pool();
  if (!value.text) return check(arrow::MakeArrayOfNull(type, 1, pool), "hold a batch");
  std::string text = *value.text;
  SpellBuffer buffer;
  const ColumnType kind = column_type_of(*type);
  if (const auto moment = kind != ColumnType::kText ? parse_moment(text) : std::nullopt) {
    const auto* timestamp = dynamic_cast<const arrow::TimestampType*>(type.get());
    text = spell(*moment, buffer, timestamp != nullptr);
    if (timestamp != nullptr && !timestamp->timezone().empty()) text += 'Z';
  }
  const auto scalar = arrow::Scalar::Parse(type, text);
  if (!scalar.ok()) {
    fail<DataError>(
        "The path of {} gives column {} the value {}, but its type is {}. Rename the folder.",
        quote(file.path), quote(value.key), quote(*value.text), to_string(kind));
  }
  return check(arrow::MakeArrayFromScalar(**scalar, 1, pool), "hold a batch");
}

}  // namespace headrace
