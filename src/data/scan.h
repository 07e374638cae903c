// Reading a source on all threads, inside the budget.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "data/source.h"

namespace headrace {

/// Indexes into `Source::pieces()`.
struct PieceRange {
  size_t begin = 0;
  size_t end = 0;
};

/// The pieces that this rank owns: consecutive, of about equal rows, and perhaps none.
PieceRange pieces_of_rank(const Source& source, int rank, int ranks);

/// Shows `visit` every requested value of `pieces` exactly once, from several threads and in no
/// fixed order. A columnar source is read a few columns at a time, since every open column costs
/// memory; the first `together` requests are never parted. Uses what the budget has available,
/// less `visitor_bytes` for each thread at work, and gives it back before it returns. Advances the
/// current progress by the number of rows in all, and checks for a stop at every batch.
void scan(Context& context, const Source& source, PieceRange pieces,
          std::span<const ColumnRequest> columns, size_t together, size_t visitor_bytes,
          const std::function<void(const Batch& batch, int worker)>& visit);

/// Shows `visit` all rows in order, on this thread. Advances the progress, and checks for a stop.
void scan_in_order(Context& context, const Source& source, std::span<const ColumnRequest> columns,
                   const std::function<void(const Batch& batch)>& visit);

/// Gives the rows of one range after another, and reads each piece once if the ranges ascend.
class RangeReader {
 public:
  using Open = std::function<std::unique_ptr<BatchReader>(size_t piece)>;

  RangeReader(const Source& source, Open open) : source_(source), open_(std::move(open)) {}

  /// Some rows from `first` on, and before `end`. There must be one.
  Batch read(uint64_t first, uint64_t end);

 private:
  const Source& source_;
  Open open_;
  std::unique_ptr<BatchReader> reader_;
  std::optional<Batch> batch_;
};

}  // namespace headrace
