// Streaming some columns of one row group, a page at a time, and what that costs.
#pragma once

#include <parquet/type_fwd.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/builders.h"
#include "data/listing.h"
#include "data/source.h"

namespace parquet {
class RowGroupMetaData;
}

namespace headrace {

/// A top-level column of one file.
struct ParquetField {
  std::string name;
  TypePointer type;
  std::vector<int> leaves;  ///< One, unless the column is nested.
};

/// Reads the footer and nothing else.
std::shared_ptr<parquet::FileMetaData> read_footer(const DataFile& file);
std::vector<ParquetField> fields_of(const parquet::FileMetaData& footer, const DataFile& file);

/// Turns the exception being handled into one of ours that names the file.
[[noreturn]] void rethrow_for_parquet(const DataFile& file);

/// The most memory that reading a column takes.
struct ColumnCost {
  size_t decoding = 0;    ///< Pages, dictionary and one batch as decoded.
  size_t text_bytes = 0;  ///< The strings of that batch.
  size_t rows = 0;        ///< The rows of that batch.

  void cover(const ColumnCost& other);
};

ColumnCost cost_of(const parquet::RowGroupMetaData& group, const ParquetField& field);

struct RowGroup {
  const DataFile* file = nullptr;
  std::shared_ptr<parquet::FileMetaData> footer;  ///< Cut down to this group.
  std::vector<const ParquetField*> fields;        ///< One for each request.
};

std::unique_ptr<BatchReader> read_row_group(const Source& source, size_t piece, RowGroup group,
                                            std::span<const ColumnRequest> columns,
                                            std::shared_ptr<RecyclingPool> pool);

}  // namespace headrace
