#include "headrace/dataset.h"

#include <arrow/c/bridge.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "data/arrow_status.h"
#include "data/file_source.h"
#include "data/memory_source.h"
#include "data/recycling_pool.h"
#include "data/wide_reader.h"
#include "runtime/context.h"

namespace headrace {
namespace {

// All columns of a prepared source, piece after piece.
class TableStream final : public arrow::RecordBatchReader {
 public:
  TableStream(std::shared_ptr<const Source> source, const Budget& budget, std::string scratch)
      : source_(std::move(source)), scratch_(std::move(scratch)) {
    arrow::FieldVector fields;
    for (const Column& column : source_->schema()) {
      columns_.push_back({fields.size(), Reading::kNative});
      fields.push_back(arrow::field(column.name, source_->native_type(fields.size())));
    }
    schema_ = arrow::schema(std::move(fields));
    const size_t bytes = source_->reader_bytes(columns_);
    const size_t least =
        source_->is_columnar() ? std::min(bytes, scratch_reader_bytes(*source_, columns_)) : bytes;
    budget.require(least, "read all columns of " + source_->description());
    through_scratch_ = bytes > budget.available();
    pool_ = RecyclingPool::make(bytes / 4 * 3);
  }

  std::shared_ptr<arrow::Schema> schema() const override { return schema_; }

  arrow::Status ReadNext(std::shared_ptr<arrow::RecordBatch>* batch) override {
    // No exception may cross the C interface, and nothing may be skipped after one.
    try {
      if (status_.ok()) *batch = next();
    } catch (const IoError& error) {
      status_ = arrow::Status::IOError(error.what());
    } catch (const std::exception& error) {
      status_ = arrow::Status::Invalid(error.what());
    }
    return status_;
  }

 private:
  std::shared_ptr<arrow::RecordBatch> next() {
    while (true) {
      if (const auto batch = reader_ ? reader_->next() : std::nullopt) return batch->data;
      reader_.reset();
      if (next_piece_ == source_->pieces().size()) break;
      reader_ = through_scratch_
                    ? read_through_scratch(*source_, next_piece_, columns_,
                                           local_file_system()->create_scratch(scratch_))
                    : source_->read_using(next_piece_, columns_, pool_);
      ++next_piece_;
    }
    pool_.reset();
    source_->drop_caches();
    return nullptr;
  }

  std::shared_ptr<const Source> source_;
  std::string scratch_;
  bool through_scratch_ = false;
  std::vector<ColumnRequest> columns_;
  std::shared_ptr<arrow::Schema> schema_;
  std::shared_ptr<RecyclingPool> pool_;
  std::unique_ptr<BatchReader> reader_;
  size_t next_piece_ = 0;
  arrow::Status status_;
};

const Source& prepared(Source& source, const Resources& resources) {
  Context context(resources);
  source.prepare(context);
  return source;
}

}  // namespace

Dataset::Dataset(const std::string& path) : source_(open_files({path})) {}
Dataset::Dataset(const std::vector<std::string>& paths) : source_(open_files(paths)) {}

Dataset Dataset::from_arrow(ArrowArrayStream* stream) {
  return Dataset(make_memory_source(stream));
}

uint64_t Dataset::num_rows(const Resources& resources) const {
  return prepared(*source_, resources).num_rows();
}

std::vector<Column> Dataset::schema(const Resources& resources) const {
  return prepared(*source_, resources).schema();
}

void Dataset::to_arrow(ArrowArrayStream* out, const Resources& resources) const {
  Context context(resources);
  source_->prepare(context);
  const auto stream = std::make_shared<TableStream>(source_, context.budget(), resources.scratch);
  check(arrow::ExportRecordBatchReader(stream, out), "stream " + source_->description());
}

}  // namespace headrace
