// Reading any rows of a few columns into their streams, forwards only.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "data/loader/cells.h"
#include "data/loader/layout.h"
#include "data/loader/order.h"
#include "data/recycling_pool.h"

namespace headrace {

/// Consecutive columns of a layout that one reader serves, and whose streams are stored together.
struct ColumnGroup {
  std::span<const LoadedColumn> columns;
  std::span<const Stream> streams;
  std::vector<ColumnRequest> requests;

  ColumnGroup(const LoaderLayout& layout, size_t first_column, size_t count);
  size_t first_stream() const { return columns[0].first_stream; }
};

class RowCursor {
 public:
  RowCursor(const Context& context, const Source& source, const LoaderLayout& layout,
            const ColumnGroup& group, std::shared_ptr<RecyclingPool> pool);

  /// A writer for each stream of the group, which holds these rows until the next call. They must
  /// lie after those of the last.
  std::span<CellWriter> read(RowRange rows);
  /// Likewise, but fills `out` with cells to keep. They are the reader's own buffers where those
  /// do.
  void take(RowRange rows, std::span<Cells> out);

 private:
  void move_to(uint64_t row);
  void begin(size_t column, size_t rows);
  void encode(size_t column, RowRange rows);
  std::span<CellWriter> writers_of(size_t column);

  const Context& context_;
  const Source& source_;
  const LoaderLayout& layout_;
  const ColumnGroup& group_;
  std::shared_ptr<RecyclingPool> pool_;
  std::vector<CellWriter> writers_;
  std::unique_ptr<BatchReader> reader_;
  uint64_t piece_end_ = 0;
  RowRange held_;
  std::vector<std::shared_ptr<arrow::Array>> arrays_;
  std::vector<bool> can_lend_;  // For each of them.
};

}  // namespace headrace
