#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/byte_size.h>
#include <parquet/arrow/writer.h>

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

class ParquetEncoder final : public TableEncoder {
 public:
  ParquetEncoder(const std::shared_ptr<arrow::Schema>& schema, Output& output)
      : group_limit_(row_group_bytes(schema->num_fields())),
        pool_(RecyclingPool::make(2 * group_limit_)),
        sink_(std::make_shared<ArrowSink>(output)) {
    parquet::WriterProperties::Builder properties;
    properties.memory_pool(pool_.get())
        ->compression(arrow::Compression::SNAPPY)
        ->disable_dictionary()
        ->data_pagesize(int64_t{64} << 10)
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
    if (group_bytes_ >= group_limit_) {
      checked(writer_->NewBufferedRowGroup());
      group_bytes_ = 0;
    }
    checked(writer_->WriteRecordBatch(batch));
    group_bytes_ +=
        arrow::util::ReferencedBufferSize(batch).ValueOr(arrow::util::TotalBufferSize(batch));
  }

  void finish() override { checked(writer_->Close()); }

 private:
  void checked(const arrow::Status& status) const {
    sink_->rethrow_failure();
    check(status, "write Parquet");
  }

  size_t group_limit_;
  size_t group_bytes_ = 0;
  std::shared_ptr<RecyclingPool> pool_;
  std::shared_ptr<ArrowSink> sink_;
  std::unique_ptr<parquet::arrow::FileWriter> writer_;
};

}  // namespace

std::unique_ptr<TableEncoder> make_parquet_encoder(const std::shared_ptr<arrow::Schema>& schema,
                                                   Output& output) {
  return std::make_unique<ParquetEncoder>(schema, output);
}

}  // namespace headrace
