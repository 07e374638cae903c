// Streaming some columns of one row group, a page at a time.
#pragma once

#include <parquet/type_fwd.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/budget.h"
#include "data/builders.h"
#include "data/listing.h"
#include "data/source.h"

namespace parquet {
class RowGroupMetaData;
}

namespace headrace {

constexpr int64_t kParquetBatchRows = kMaxBatchRows;
/// A batch ends early once one of its columns holds this much text.
constexpr size_t kParquetTextBytes = 256 * kKiB;
/// For page headers and small pages.
constexpr size_t kParquetBufferBytes = 32 * kKiB;

/// A top-level column of one file.
struct ParquetField {
  std::string name;
  TypePointer type;
  std::vector<int> leaves;  ///< One, unless the column is nested.

  bool holds_strings() const;
};

/// How much each column reads ahead.
size_t parquet_buffer_bytes(const DataFile& file);
/// At most kParquetBatchRows, and fewer for a column of long lists.
int64_t batch_rows_for(const parquet::RowGroupMetaData& group, const ParquetField& field);

/// Reads the footer and nothing else.
std::shared_ptr<parquet::FileMetaData> read_footer(const DataFile& file);
std::vector<ParquetField> fields_of(const parquet::FileMetaData& footer, const DataFile& file);

/// Turns the exception being handled into one of ours that names the file.
[[noreturn]] void rethrow_for_parquet(const DataFile& file);

struct RowGroup {
  const DataFile* file = nullptr;
  std::shared_ptr<parquet::FileMetaData> footer;  ///< Cut down to this group.
  std::vector<const ParquetField*> fields;        ///< One for each request.
};

std::unique_ptr<BatchReader> read_row_group(const Source& source, size_t piece, RowGroup group,
                                            std::span<const ColumnRequest> columns,
                                            std::shared_ptr<RecyclingPool> pool);

}  // namespace headrace
