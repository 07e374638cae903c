// The type of a CSV column, from the forms of all its values.
#pragma once

#include <cstdint>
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
  // Counts of values. Once a column is plainly text, the rest of it counts as `skipped`.
  uint64_t numbers = 0;
  uint64_t moments = 0;
  uint64_t texts = 0;
  uint64_t skipped = 0;
  uint64_t like_numbers = 0;  ///< Among `texts`: $1,200 or 15%.
  uint64_t like_dates = 0;    ///< Among `texts`: 31/12/2024.
  CsvExample first_text;
  CsvExample first_comma;    ///< 1,5 or 1,234
  CsvExample first_grouped;  ///< 1.234

  /// Looks at one column of the records last read.
  void add(const CsvRecords& records, size_t column, size_t columns, size_t rows);
  /// `later` counts its lines from `first_line` of `file`.
  void append(const CsvEvidence& later, size_t file, uint64_t first_line);
};

enum class NumberStyle : uint8_t {
  kPlain,
  kCommaGroups,   ///< 1,234.5
  kDecimalComma,  ///< 1.234,5
  kAmbiguous,     ///< Cannot be read as numbers.
};

struct CsvColumn {
  ColumnType type = ColumnType::kNull;
  TypePointer native;
  NumberStyle style = NumberStyle::kPlain;
  uint32_t longest = 0;
  /// Completes "column 'x' holds 'value', ...": an error if ambiguous, and otherwise a warning.
  std::string remark;
  CsvExample example;
};

/// `comma_separated` tells whether any file is.
std::vector<CsvColumn> settle_types(std::span<const CsvEvidence> columns, bool comma_separated);

/// `text` with a decimal point and without groups.
std::string to_plain_number(std::string_view text, NumberStyle style);

}  // namespace headrace
