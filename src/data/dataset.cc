#include "headrace/dataset.h"

#include <arrow/c/bridge.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "data/arrow_status.h"
#include "data/file_source.h"
#include "data/memory_source.h"
#include "data/recycling_pool.h"
#include "data/views.h"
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
    budget.require(least_reader_bytes(*source_, columns_),
                   "read all columns of " + source_->description());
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

Dataset::Dataset(const std::string& path, const ReadOptions& options)
    : source_(open_files({path}, nullptr, options)) {}

Dataset::Dataset(const std::vector<std::string>& paths, const ReadOptions& options)
    : source_(open_files(paths, nullptr, options)) {}

Dataset Dataset::from_arrow(ArrowArrayStream* stream) {
  return Dataset(make_memory_source(stream));
}

uint64_t Dataset::num_rows(const Resources& resources) const {
  Context context(resources);
  if (source_->needs_scan()) {
    context.progress().info(
        fmt::format("Counting the rows of {}, which takes one pass. The count is kept.",
                    source_->description()));
  }
  source_->prepare(context);
  return source_->num_rows();
}

std::vector<Column> Dataset::schema(const Resources& resources) const {
  return prepared(*source_, resources).schema();
}

std::string Dataset::describe(const Resources& resources) const {
  const Source& source = prepared(*source_, resources);
  Json described = {{"kind", "data"}, {"rows", source.num_rows()}};
  source.describe(described);
  Json columns = Json::array();
  for (const Column& column : source.schema()) {
    const std::string remark = source.remark(columns.size());
    columns.push_back({{"name", column.name}, {"type", to_string(column.type)}});
    if (!remark.empty()) columns.back()["note"] = remark;
  }
  described["columns"] = std::move(columns);
  return to_text(described);
}

Dataset Dataset::select(const std::vector<std::string>& columns) const {
  return Dataset(select_columns(source_, columns));
}

Dataset Dataset::filter(const Expression& condition) const {
  return Dataset(rows_where(source_, condition));
}

Dataset Dataset::head(uint64_t rows) const { return Dataset(first_rows(source_, rows)); }

Dataset Dataset::sample(double fraction, uint64_t seed) const {
  // With the seed as it is, a sample would lie within the first part of a split.
  return split({fraction}, ~seed).front();
}

std::vector<Dataset> Dataset::split(const std::vector<double>& fractions, uint64_t seed) const {
  constexpr double kRounding = 1e-9;
  double sum = 0;
  for (const double fraction : fractions) {
    if (std::isnan(fraction) || fraction < 0 || fraction > 1) {
      fail<OptionError>("A fraction is {}, but must be from 0 to 1.", fraction);
    }
    sum += fraction;
  }
  if (fractions.empty() || sum > 1 + kRounding) {
    fail<OptionError>("The fractions add up to {}, but must add up to 1 or less, as in 0.8, 0.1.",
                      sum);
  }
  std::vector<double> shares = fractions;
  // The last part takes all that is left, so that rounding loses no row.
  if (sum >= 1 - kRounding) shares.pop_back();
  shares.push_back(1);
  std::vector<Dataset> parts;
  parts.reserve(shares.size());
  for (size_t i = 0; i < shares.size(); ++i)
    parts.emplace_back(random_part(source_, shares, i, seed));
  return parts;
}

void Dataset::to_arrow(ArrowArrayStream* out, const Resources& resources) const {
  Context context(resources);
  source_->prepare(context);
  source_->load(context);
  const auto stream = std::make_shared<TableStream>(source_, context.budget(), resources.scratch);
  check(arrow::ExportRecordBatchReader(stream, out), "stream " + source_->description());
}

}  // namespace headrace
