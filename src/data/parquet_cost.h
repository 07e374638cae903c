// What reading a Parquet column costs in memory, judged from the footer.
//
// A footer gives the size of a column chunk and, from most writers, its number of pages, but not
// the size of each page. A page is taken to be at most twice the mean, or the usual 1 MiB. Without
// a count, the whole chunk is taken to be one page.
#pragma once

#include "data/parquet_reader.h"

namespace headrace {

/// The most memory that reading a column takes.
struct ColumnCost {
  size_t decoding = 0;    ///< Pages, dictionary and one batch as decoded.
  size_t text_bytes = 0;  ///< The strings of that batch.
  size_t rows = 0;        ///< The rows of that batch.
  bool may_hold_nulls = false;

  void cover(const ColumnCost& other);
};

ColumnCost cost_of(const parquet::RowGroupMetaData& group, const ParquetField& field,
                   size_t buffer_bytes);

}  // namespace headrace
