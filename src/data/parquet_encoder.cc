#include <arrow/array/array_nested.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <parquet/arrow/writer.h>

#include <algorithm>
#include <ranges>

#include "data/arrow_status.h"
#include "data/output.h"
#include "data/recycling_pool.h"

namespace headrace {
namespace {

// An Output for Arrow, which keeps the exception of a failed write.
class ArrowSink final : public arrow::io::OutputStream {
 public:
  explicit ArrowSink(Output& output) : output_(&output) {}

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

  arrow::Status Close() override {
    output_ = nullptr;
    return arrow::Status::OK();
  }
  bool closed() const override { return output_ == nullptr; }
  arrow::Result<int64_t> Tell() const override { return position_; }

  using arrow::io::OutputStream::Write;
  arrow::Status Write(const void* data, int64_t size) override {
    // Arrow is told nothing, since it also writes from destructors.
    try {
      if (output_ != nullptr && !failure_) {
        output_->write({static_cast<const char*>(data), static_cast<size_t>(size)});
      }
    } catch (...) {
      failure_ = std::current_exception();
    }
    position_ += size;
    return arrow::Status::OK();
  }

 private:
  Output* output_;
  int64_t position_ = 0;
  std::exception_ptr failure_;
};

// Of `rows` values from `first` on. It adds up over rows, whatever buffers hold them.
size_t value_bytes(const arrow::ArrayData& array, int64_t first, int64_t rows) {
  const arrow::Type::type id = array.type->id();
  if (rows == 0) return 0;
  if (arrow::is_binary_like(id) || id == arrow::Type::LIST || id == arrow::Type::MAP) {
    const int32_t* offsets = array.GetValues<int32_t>(1) + first;
    const int32_t items = offsets[rows] - offsets[0];
    return 4 * rows + (arrow::is_binary_like(id)
                           ? items
                           : value_bytes(*array.child_data[0], offsets[0], items));
  }
  if (id != arrow::Type::STRUCT && id != arrow::Type::FIXED_SIZE_LIST)
    return rows * std::max(array.type->byte_width(), 1);
  const int64_t each = id == arrow::Type::STRUCT
                           ? 1
                           : static_cast<const arrow::FixedSizeListType&>(*array.type).list_size();
  size_t bytes = 0;
  for (const auto& child : array.child_data)
    bytes += value_bytes(*child, (array.offset + first) * each, rows * each);
  return bytes;
}

class ParquetEncoder final : public TableEncoder {
 public:
  ParquetEncoder(const std::shared_ptr<arrow::Schema>& schema, Output& output, RowGroups groups)
      : groups_(groups),
        pool_(RecyclingPool::make(2 * groups.bytes)),
        sink_(std::make_shared<ArrowSink>(output)) {
    parquet::WriterProperties::Builder properties;
    properties.memory_pool(pool_.get())
        ->compression(arrow::Compression::SNAPPY)
        ->disable_dictionary()
        // Arrow looks at a page's size only between batches, so pages are cut by rows.
        ->data_pagesize(int64_t{1} << 30)
        ->max_rows_per_page(8192)
        ->max_row_group_length(INT64_MAX)
        ->enable_page_checksum()
        ->disable_write_page_index();
    const auto arrow_properties = parquet::ArrowWriterProperties::Builder().store_schema()->build();
    writer_ = check(parquet::arrow::FileWriter::Open(*schema, pool_.get(), sink_,
                                                     properties.build(), arrow_properties),
                    "write these columns as Parquet");
  }
  ParquetEncoder(const ParquetEncoder&) = delete;
  ParquetEncoder& operator=(const ParquetEncoder&) = delete;

  // An unfinished file should not get a footer that makes it look whole.
  ~ParquetEncoder() override { std::ignore = sink_->Close(); }

  void write(const arrow::RecordBatch& batch) override {
    for (int64_t first = 0; first < batch.num_rows();) {
      if (groups_.rows > 0 ? group_rows_ == groups_.rows : group_bytes_ >= groups_.bytes) {
        checked(writer_->NewBufferedRowGroup());
        group_rows_ = 0;
        group_bytes_ = 0;
      }
      const auto bytes_with = [&](int64_t rows) {
        size_t bytes = group_bytes_;
        for (const auto& column : batch.column_data()) bytes += value_bytes(*column, first, rows);
        return bytes;
      };
      int64_t rows = batch.num_rows() - first;
      if (groups_.rows > 0) {
        rows = std::min(rows, groups_.rows - group_rows_);
        make_room(bytes_with(rows));
      } else if (bytes_with(rows) > groups_.bytes) {
        rows =
            *std::ranges::partition_point(std::views::iota(int64_t{1}, rows + 1),
                                          [&](int64_t n) { return bytes_with(n) < groups_.bytes; });
      }
      checked(writer_->WriteRecordBatch(*batch.Slice(first, rows)));
      group_bytes_ = bytes_with(rows);
      group_rows_ += rows;
      first += rows;
    }
  }

  void finish() override { checked(writer_->Close()); }

 private:
  void checked(const arrow::Status& status) const {
    sink_->rethrow_failure();
    check(status, "write Parquet");
  }

  void make_room(size_t group_bytes) {
    const size_t needed = 2 * (group_bytes - std::min(group_bytes, groups_.bytes));
    if (needed > more_.bytes())
      more_.merge(groups_.budget->reserve(needed - more_.bytes(),
                                          "hold row groups of row_group_size rows"));
  }

  RowGroups groups_;
  Reservation more_;
  int64_t group_rows_ = 0;
  size_t group_bytes_ = 0;
  std::shared_ptr<RecyclingPool> pool_;
  std::shared_ptr<ArrowSink> sink_;
  std::unique_ptr<parquet::arrow::FileWriter> writer_;
};

}  // namespace

std::unique_ptr<TableEncoder> make_parquet_encoder(const std::shared_ptr<arrow::Schema>& schema,
                                                   Output& output, RowGroups groups) {
  if (groups.bytes == 0) groups.bytes = row_group_bytes(schema->num_fields());
  return std::make_unique<ParquetEncoder>(schema, output, groups);
}

}  // namespace headrace
