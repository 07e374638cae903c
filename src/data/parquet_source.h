// Parquet files as one table, with a piece for each row group.
#pragma once

#include "data/file_source.h"

namespace headrace {

std::shared_ptr<FormatSource> make_parquet_source(std::shared_ptr<const FileSet> files);

}  // namespace headrace
