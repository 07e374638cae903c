#include "data/loader/cursor.h"

#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "data/loader/encoder.h"
#include "runtime/context.h"

namespace headrace {

ColumnGroup::ColumnGroup(const LoaderLayout& layout, size_t first_column, size_t count)
    : columns(std::span(layout.columns).subspan(first_column, count)) {
  const size_t end = columns.back().first_stream + columns.back().streams();
  streams = std::span(layout.streams).subspan(first_stream(), end - first_stream());
  for (const LoadedColumn& column : columns) requests.push_back(column.request);
}

RowCursor::RowCursor(const Context& context, const Source& source, const LoaderLayout& layout,
                     const ColumnGroup& group, std::shared_ptr<RecyclingPool> pool)
    : context_(context), source_(source), layout_(layout), group_(group), pool_(std::move(pool)) {
  for (const Stream& stream : group.streams) writers_.emplace_back(stream.is_ragged(), pool_.get());
}

std::span<CellWriter> RowCursor::read(RowRange rows) {
  for (size_t i = 0; i < group_.columns.size(); ++i) begin(i, rows.count);
  for (uint64_t row = rows.first; row < rows.end();) {
    if (row >= held_.end()) move_to(row);
    const RowRange part{row, std::min(rows.end(), held_.end()) - row};
    for (size_t i = 0; i < arrays_.size(); ++i) encode(i, part);
    row = part.end();
  }
  return writers_;
}

void RowCursor::take(RowRange rows, std::span<Cells> out) {
  if (rows.count > 0 && rows.first >= held_.end()) move_to(rows.first);
  // A small part of a buffer would keep all of it alive.
  if (rows.count == 0 || rows.end() > held_.end() || 4 * rows.count < held_.count) {
    std::ranges::transform(read(rows), out.begin(), &CellWriter::finish);
    return;
  }
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const LoadedColumn& column = group_.columns[i];
    const auto own = out.subspan(column.first_stream - group_.first_stream());
    const size_t size = size_of(column.values.type);
    const size_t offset = (arrays_[i]->offset() + rows.first - held_.first) * size;
    if (can_lend_[i] && offset % 64 == 0) {
      own[0].values =
          arrow::SliceMutableBuffer(arrays_[i]->data()->buffers[1], static_cast<int64_t>(offset),
                                    static_cast<int64_t>(rows.count * size));
      continue;
    }
    begin(i, rows.count);
    encode(i, rows);
    std::ranges::transform(writers_of(i), own.begin(), &CellWriter::finish);
  }
}

std::span<CellWriter> RowCursor::writers_of(size_t column) {
  const LoadedColumn& loaded = group_.columns[column];
  return std::span(writers_).subspan(loaded.first_stream - group_.first_stream(), loaded.streams());
}

void RowCursor::begin(size_t column, size_t rows) {
  size_t stream = group_.columns[column].first_stream;
  for (CellWriter& writer : writers_of(column))
    writer.begin(rows, rows * layout_.streams[stream++].row_bytes());
}

void RowCursor::encode(size_t column, RowRange rows) {
  encode_column(source_, layout_, group_.columns[column], *arrays_[column], held_.first, rows,
                writers_of(column));
}

void RowCursor::move_to(uint64_t row) {
  arrays_.clear();
  if (row >= piece_end_) {
    const size_t piece = source_.piece_of(row);
    reader_.reset();
    reader_ = source_.read_using(piece, group_.requests, pool_);
    piece_end_ = source_.pieces()[piece].first_row + source_.pieces()[piece].rows;
  }
  while (row >= held_.end()) {
    context_.check_stop();
    const std::optional<Batch> batch = reader_->next();
    HEADRACE_CHECK(batch.has_value());
    held_ = {batch->first_row, batch->rows()};
    if (row < held_.end()) arrays_ = batch->data->columns();
    can_lend_.clear();
    for (size_t i = 0; i < arrays_.size(); ++i) {
      can_lend_.push_back(batch->is_own && needs_no_encoding(group_.columns[i], *arrays_[i]) &&
                          arrays_[i]->data()->buffers[1]->is_mutable());
    }
  }
}

}  // namespace headrace
