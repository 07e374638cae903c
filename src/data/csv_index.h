// The one pass over CSV files that finds their pieces and types and checks every line.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/csv_header.h"
#include "data/csv_types.h"
#include "data/source.h"

namespace headrace {

/// Tests make these tiny.
struct CsvSizes {
  size_t piece = 4 * kMiB;
  size_t window = CsvRecords::kWindow;
};

struct CsvFile {
  const DataFile* data = nullptr;
  char separator = ',';
  CsvPlace body;
  /// The table's index for each field. Files with the same header share it.
  std::shared_ptr<const std::vector<size_t>> columns;
};

struct CsvSpan {
  size_t file = 0;
  CsvPlace begin;
  uint64_t end = 0;
};

struct CsvIndex {
  std::vector<Piece> pieces;
  std::vector<CsvSpan> spans;  ///< One for each piece.
  std::vector<CsvColumn> columns;
  size_t window = 0;  ///< Holds any record.
};

/// The result, and the error if there is one, do not depend on the threads.
CsvIndex index_csv(Context& context, const std::string& description, std::span<const CsvFile> files,
                   size_t columns, CsvSizes sizes);

/// Enough for `index_csv` on one thread, even with the longest record.
size_t least_indexing_bytes(size_t columns);

}  // namespace headrace
