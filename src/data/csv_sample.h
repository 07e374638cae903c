// The first records of a CSV file, and what they tell about its header.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/csv_records.h"

namespace headrace {

struct CsvCell {
  std::string text;
  bool quoted = false;
};

struct CsvRow {
  std::vector<CsvCell> cells;
  CsvPlace begin;
  CsvPlace end;

  size_t size() const { return cells.size(); }
  size_t filled() const;
};

/// As one separator splits them, without those that are empty.
struct CsvSample {
  CsvSample(CsvRecords& records, const File& file, CsvPlace begin, CsvDialect dialect);

  CsvDialect dialect;
  std::vector<CsvRow> rows;
  std::optional<CsvProblem> problem;
  size_t width = 0;  ///< The most common number of fields.
  double share = 0;  ///< Of the rows that have that many.

  /// How many rows are surely a title, with a header below.
  size_t title_rows() const;
  /// Whether words stand in row `index` where the rows below have numbers or dates.
  bool is_surely_header(size_t index) const;
  /// Whether the row holds numbers where the others do or, if none do, their very values.
  bool seems_to_be_data(size_t index) const;
};

}  // namespace headrace
