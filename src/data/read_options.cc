#include "data/read_options.h"

#include <algorithm>

#include "core/error.h"
#include "core/options.h"
#include "core/text.h"
#include "data/text_form.h"
#include "data/values.h"

namespace headrace {
namespace {

ColumnType type_named(const std::string& name) {
  std::vector<std::string> names;
  for (const ColumnType type : {ColumnType::kBoolean, ColumnType::kInteger, ColumnType::kFloat,
                                ColumnType::kText, ColumnType::kDate, ColumnType::kTimestamp}) {
    if (names.emplace_back(to_string(type)) == name) return type;
  }
  fail<OptionError>("column_types names type {}, but must name one of {}.{}", quote(name),
                    quote_list(names), suggest(name, names));
}

}  // namespace

ReadOptions checked_read_options(ReadOptions options) {
  check_options(options);
  std::string& separator = options.separator;
  if (separator == "tab" || separator == "\\t") separator.assign(1, '\t');
  if (separator.size() > 16 || separator.find_first_of("\"\r\n") != std::string::npos ||
      separator.starts_with('.') || separator.starts_with('\0') ||
      (!separator.empty() && is_digit(separator[0]))) {
    fail<OptionError>(
        "separator is {}, but must be at most 16 bytes without a quote or a line end, and start "
        "with neither a digit nor a point.",
        quote(separator));
  }
  if (!options.encoding.empty()) options.encoding = known_encoding(options.encoding);
  for (const std::string& entry : options.column_types) {
    type_named(split_entry("column_types", entry).second);
  }
  return options;
}

std::optional<ColumnType> stated_type(const ReadOptions& options, const std::string& column) {
  std::optional<ColumnType> found;
  for (const std::string& entry : options.column_types) {
    const auto [pattern, type] = split_entry("column_types", entry);
    if (pattern == column) return type_named(type);
    if (!found && matches(pattern, column)) found = type_named(type);
  }
  return found;
}

void check_stated_types(const ReadOptions& options, std::span<const std::string> names,
                        const std::string& description) {
  for (const std::string& entry : options.column_types) {
    const std::string pattern = split_entry("column_types", entry).first;
    const auto is_meant = [&](const std::string& name) { return matches(pattern, name); };
    if (std::ranges::any_of(names, is_meant)) continue;
    fail<DataError>("column_types names {}, but no column of {} matches it.{}", quote(pattern),
                    description, suggest(pattern, names));
  }
}

void check_column_count(size_t count, const std::string& place) {
  if (count <= kMostColumns) return;
  fail<DataError>(
      "{} has {} columns, and the limit is {}. Keep fewer, or store them together as a list.",
      place, format_count(count), format_count(kMostColumns));
}

}  // namespace headrace
