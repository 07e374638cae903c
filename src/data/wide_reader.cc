#include "data/wide_reader.h"

#include <arrow/array/array_base.h>
#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/byte_size.h>

#include <algorithm>

#include "core/budget.h"
#include "core/math.h"
#include "data/arrow_status.h"
#include "data/convert.h"
#include "data/recycling_pool.h"

namespace headrace {
namespace {

constexpr size_t kGroupColumns = 4;
// Batches are stored in slices of about this much for each column, or of one row.
constexpr size_t kSliceBytes = 64 * kKiB;

std::span<const ColumnRequest> group_at(std::span<const ColumnRequest> columns, size_t begin) {
  return columns.subspan(begin, std::min(kGroupColumns, columns.size() - begin));
}

// Each group of columns is a run of IPC messages in the scratch file, each after its length.
class ScratchReader final : public BatchReader {
 public:
  ScratchReader(const Source& source, size_t piece, std::span<const ColumnRequest> columns,
                std::shared_ptr<File> scratch)
      : source_(source),
        piece_(piece),
        columns_(columns.begin(), columns.end()),
        scratch_(std::move(scratch)) {
    const size_t limit = scratch_reader_bytes(source, columns) / 2;
    pool_ = RecyclingPool::make(limit);
    for (size_t begin = 0; begin < columns.size(); begin += kGroupColumns) {
      store(group_at(columns, begin));
    }
    pool_ = RecyclingPool::make(limit);
  }

  std::optional<Batch> next() override {
    const Piece& piece = source_.pieces()[piece_];
    if (done_ == piece.rows) return std::nullopt;
    auto rows = static_cast<int64_t>(std::min<uint64_t>(piece.rows - done_, kMaxBatchRows));
    for (Group& group : groups_) {
      if (!group.ready) load(group);
      rows = std::min(rows, group.ready->num_rows());
    }
    std::vector<ArrayPointer> arrays;
    for (Group& group : groups_) {
      for (const ArrayPointer& array : group.ready->columns()) {
        arrays.push_back(array->Slice(0, rows));
      }
      group.ready = group.ready->num_rows() == rows ? nullptr : group.ready->Slice(rows);
    }
    const uint64_t first_row = piece.first_row + std::exchange(done_, done_ + rows);
    return make_batch(source_, columns_, std::move(arrays), piece_, first_row, rows);
  }

 private:
  struct Group {
    uint64_t offset = 0;
    std::shared_ptr<arrow::Schema> schema;
    std::shared_ptr<arrow::RecordBatch> ready;
  };

  void store(std::span<const ColumnRequest> columns) {
    Group& group = groups_.emplace_back(Group{.offset = size_});
    arrow::ipc::IpcWriteOptions options{.memory_pool = pool_.get(), .use_threads = false};
    const auto reader = source_.read_using(piece_, columns, pool_);
    while (const std::optional<Batch> batch = reader->next()) {
      group.schema = batch->data->schema();
      const auto bytes =
          static_cast<size_t>(arrow::util::ReferencedBufferSize(*batch->data).ValueOr(0));
      const size_t slices = bytes / (columns.size() * (kSliceBytes + 2 * kKiB)) + 1;
      const auto rows = static_cast<int64_t>(divide_up(batch->rows(), slices));
      for (int64_t begin = 0; begin < batch->data->num_rows(); begin += rows) {
        const auto message =
            check(arrow::ipc::SerializeRecordBatch(*batch->data->Slice(begin, rows), options),
                  "write a batch to scratch");
        const int64_t length = message->size();
        append(std::as_bytes(std::span(&length, 1)));
        append(std::as_bytes(std::span(message->data(), length)));
      }
    }
  }

  void append(std::span<const std::byte> bytes) {
    scratch_->write_at(size_, bytes);
    size_ += bytes.size();
  }

  void load(Group& group) {
    int64_t length = 0;
    scratch_->read_at(group.offset, std::as_writable_bytes(std::span(&length, 1)));
    const std::shared_ptr message =
        check(arrow::AllocateBuffer(length, pool_.get()), "hold a batch");
    scratch_->read_at(group.offset + sizeof length,
                      std::as_writable_bytes(std::span(message->mutable_data(), length)));
    group.offset += sizeof length + length;
    arrow::io::BufferReader in(message);
    const arrow::ipc::IpcReadOptions options{.memory_pool = pool_.get(), .use_threads = false};
    group.ready = check(arrow::ipc::ReadRecordBatch(group.schema, nullptr, options, &in),
                        "read a batch from scratch");
  }

  const Source& source_;
  size_t piece_;
  std::vector<ColumnRequest> columns_;
  std::shared_ptr<File> scratch_;
  std::shared_ptr<RecyclingPool> pool_;
  std::vector<Group> groups_;
  uint64_t size_ = 0;
  uint64_t done_ = 0;
};

}  // namespace

size_t scratch_reader_bytes(const Source& source, std::span<const ColumnRequest> columns) {
  size_t storing = 0;
  for (size_t begin = 0; begin < columns.size(); begin += kGroupColumns) {
    storing = std::max(storing, source.reader_bytes(group_at(columns, begin)));
  }
  const size_t slice = RecyclingPool::footprint(2 * kSliceBytes);
  return std::max(storing + kGroupColumns * slice, source.shared_bytes() + columns.size() * slice);
}

size_t least_reader_bytes(const Source& source, std::span<const ColumnRequest> columns) {
  const size_t direct = source.reader_bytes(columns);
  return source.is_columnar() ? std::min(direct, scratch_reader_bytes(source, columns)) : direct;
}

std::unique_ptr<BatchReader> read_through_scratch(const Source& source, size_t piece,
                                                  std::span<const ColumnRequest> columns,
                                                  std::shared_ptr<File> scratch) {
  return std::make_unique<ScratchReader>(source, piece, columns, std::move(scratch));
}

}  // namespace headrace
