// CSV files as one table, in pieces of a few MiB that can be parsed side by side.
#pragma once

#include "data/csv_index.h"
#include "data/file_source.h"

namespace headrace {

std::shared_ptr<FormatSource> make_csv_source(std::shared_ptr<const FileSet> files,
                                              CsvSizes sizes = {});

}  // namespace headrace
