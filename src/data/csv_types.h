// The type of a CSV column, from the forms of all its values.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "data/builders.h"
#include "data/csv_records.h"
#include "headrace/dataset.h"

namespace headrace {

/// A value to show in a message.
struct CsvExample {
  size_t file = 0;
  uint64_t line = 0;
  std::string text;  ///< Empty if there is none.
};

/// What some consecutive values of a column look like.
struct CsvEvidence {
  uint32_t forms = 0;
  uint32_t longest = 0;
  bool has_gaps = false;
  DateOrders date_orders = kAnyDateOrder;  ///< Those that suit every date.
  // Counts of values. Once a column is plainly text, the rest of it counts as `skipped`.
  uint64_t numbers = 0;
  uint64_t moments = 0;
  uint64_t texts = 0;
  uint64_t skipped = 0;
  uint64_t like_numbers = 0;  ///< Among `texts`: $1,200 or 15%.
  uint64_t like_dates = 0;    ///< Among `texts`: 31/12 or 8:05.
  CsvExample first_text;
  CsvExample first_comma;    ///< 1,5 or 1,234
  CsvExample first_grouped;  ///< 1.234
  CsvExample first_date;     ///< 01/02/2024

  /// Looks at one column of the records last read.
  void add(const CsvRecords& records, size_t column, size_t columns, size_t rows);
  /// `later` counts its lines from `first_line` of `file`.
  void append(const CsvEvidence& later, size_t file, uint64_t first_line);
};

enum class NumberStyle : uint8_t {
  kPlain,
  kCommaGroups,   ///< 1,234.5
  kDecimalComma,  ///< 1.234,5
  kAmbiguous,     ///< Cannot be read as numbers. Dates may be so too.
};

struct CsvColumn {
  ColumnType type = ColumnType::kNull;
  TypePointer native;
  NumberStyle style = NumberStyle::kPlain;
  DateOrders date_order = 0;  ///< One order, if some dates are not in the standard spelling.
  bool shows_order = false;   ///< Whether another order would read them differently.
  bool is_windows_1252 = false;
  bool has_gaps = false;
  uint32_t longest = 0;
  /// Completes "column 'x' holds 'value', ...": an error if ambiguous, and otherwise a warning.
  std::string remark;
  CsvExample example;
};

/// Whether `field` is missing or can be read as `type`.
bool fits(const CsvField& field, ColumnType type, DateOrders date_order);

/// The values of a column fit its `stated` type. `separators` are those of the files.
std::vector<CsvColumn> settle_types(std::span<const CsvEvidence> columns,
                                    std::span<const std::optional<ColumnType>> stated,
                                    const ReadOptions& options,
                                    const std::set<std::string>& separators);

/// `text` with a decimal point and without groups.
std::string to_plain_number(std::string_view text, NumberStyle style);

}  // namespace headrace
