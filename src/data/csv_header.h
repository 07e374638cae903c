// The start of a CSV file: its form, separator and column names, or why it cannot be read.
#pragma once

#include <string>
#include <vector>

#include "data/csv_records.h"
#include "data/listing.h"
#include "data/text_form.h"
#include "headrace/read_options.h"

namespace headrace {

struct CsvHeader {
  TextForm form;
  CsvDialect dialect;
  uint64_t skipped_lines = 0;  ///< Above the header.
  bool has_title = false;      ///< Whether those were guessed, and hold something.
  bool is_present = true;
  bool is_utf8 = true;
  std::vector<std::string> names;  ///< None if the file is blank.
  CsvPlace body;                   ///< Where the first row starts, in the decoded text.
};

/// Throws a DataError for a file in a form that would be misread. `options` must outlive the
/// result.
CsvHeader read_csv_header(const DataFile& file, const ReadOptions& options);

}  // namespace headrace
