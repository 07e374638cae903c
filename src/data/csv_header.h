// The start of a CSV file: its separator and column names, or the reason why it cannot be read.
#pragma once

#include <string>
#include <vector>

#include "data/csv_records.h"
#include "data/listing.h"

namespace headrace {

constexpr size_t kLongestCsvRecord = 8 * kMiB;

struct CsvHeader {
  char separator = ',';
  std::vector<std::string> names;  ///< None if the file is blank.
  CsvPlace body;                   ///< Where the first row starts.
};

/// Throws a DataError for a file in a form that would be misread.
CsvHeader read_csv_header(const DataFile& file);

[[noreturn]] void refuse_csv(const DataFile& file, const CsvProblem& problem, size_t columns);

}  // namespace headrace
