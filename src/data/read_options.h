// What ReadOptions mean, and the limits of what is read.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "core/budget.h"
#include "headrace/dataset.h"

namespace headrace {

constexpr size_t kMostColumns = 100'000;
constexpr int kMostNesting = 32;
constexpr size_t kLongestCsvRecord = 8 * kMiB;

/// Throws an OptionError. Gives the separator and the encoding their one spelling.
ReadOptions checked_read_options(ReadOptions options);

/// The type that `column_types` gives a column, if any. Its own name counts before a pattern.
std::optional<ColumnType> stated_type(const ReadOptions& options, const std::string& column);

/// Throws a DataError if an entry of `column_types` matches none of `names`.
void check_stated_types(const ReadOptions& options, std::span<const std::string> names,
                        const std::string& description);

/// Throws a DataError if `count` is past the limit. `place` names the file or the table.
void check_column_count(size_t count, const std::string& place);

}  // namespace headrace
