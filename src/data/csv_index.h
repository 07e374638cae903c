// The one pass over CSV files that finds their pieces and types and checks every line.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/csv_header.h"
#include "data/csv_types.h"
#include "data/source.h"
#include "data/text_file.h"

namespace headrace {

/// Tests make these tiny.
struct CsvSizes {
  size_t piece = 4 * kMiB;
  size_t window = CsvRecords::kWindow;
};

struct CsvFile : TextFile {
  CsvHeader header;  ///< Without its names.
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
  std::vector<CsvSpan> spans;  ///< One for each piece. Bad rows lie between them.
  std::vector<CsvColumn> columns;
  size_t window = 0;  ///< Holds any record.
  uint64_t empty_rows = 0;
  uint64_t bad_rows = 0;
  std::string first_bad_row;  ///< Where it is, and what is wrong with it.
};

/// The result, and the error if there is one, do not depend on the threads. Ranks share the work,
/// and each gets the whole result.
CsvIndex index_csv(Context& context, const std::string& description, std::span<const CsvFile> files,
                   std::span<const std::string> names, const ReadOptions& options, CsvSizes sizes);

/// Enough for that or for decoding, on one thread, even with the longest record.
size_t least_indexing_bytes(size_t columns);

}  // namespace headrace
