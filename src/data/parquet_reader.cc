#include "data/parquet_reader.h"

#include <arrow/array.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <arrow/util/config.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>

#include <algorithm>
#include <map>

#include "data/arrow_status.h"
#include "data/convert.h"
#include "data/file_source.h"
#include "data/parquet_codes.h"
#include "data/read_options.h"
#include "data/recycling_pool.h"
#include "data/types.h"

namespace headrace {
namespace {

parquet::ReaderProperties reader_properties(const DataFile& file, arrow::MemoryPool* pool) {
  parquet::ReaderProperties properties(pool);
  properties.enable_buffered_stream();
  properties.set_buffer_size(static_cast<int64_t>(parquet_buffer_bytes(file)));
  properties.set_page_checksum_verification(true);
  return properties;
}

parquet::ArrowReaderProperties arrow_properties(int64_t batch_rows = kParquetBatchRows) {
  parquet::ArrowReaderProperties properties(/*use_threads=*/false);
  properties.set_pre_buffer(false);
  properties.set_batch_size(batch_rows);
  // Nanoseconds would wrap around outside the years 1677 to 2262.
  properties.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
  return properties;
}

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const auto& child : field.children) add_leaves(child, leaves);
}

// A File for Arrow, which keeps the exception of a failed read, since a Status would lose its type.
class ArrowFile final : public arrow::io::RandomAccessFile {
 public:
  ArrowFile(const DataFile& file, arrow::MemoryPool* pool)
      : file_(file.open()), size_(static_cast<int64_t>(file.info.size)), pool_(pool) {}

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> GetSize() override { return size_; }
  arrow::Result<int64_t> Tell() const override { return position_; }

  arrow::Status Seek(int64_t position) override {
    position_ = std::clamp<int64_t>(position, 0, size_);
    return arrow::Status::OK();
  }

  arrow::Result<int64_t> Read(int64_t size, void* out) override {
    size = std::clamp<int64_t>(size, 0, size_ - position_);
    try {
      file_->read_at(position_, {static_cast<std::byte*>(out), static_cast<size_t>(size)});
    } catch (const Error& error) {
      failure_ = std::current_exception();
      return arrow::Status::IOError(error.what());
    }
    position_ += size;
    return size;
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t size) override {
    size = std::clamp<int64_t>(size, 0, size_ - position_);
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr buffer, arrow::AllocateBuffer(size, pool_));
    ARROW_RETURN_NOT_OK(Read(size, buffer->mutable_data()));
    return buffer;
  }

 private:
  std::shared_ptr<File> file_;
  int64_t size_;
  arrow::MemoryPool* pool_;
  int64_t position_ = 0;
  std::exception_ptr failure_;
};

// Strings bypass Arrow's reader, whose batches have no bound in bytes: a small dictionary can
// stand for any amount of text, and a pandas category brings all of its levels with every batch.
class StringDecoder {
 public:
  StringDecoder(std::shared_ptr<parquet::ColumnReader> column, TypePointer type,
                arrow::MemoryPool* pool)
      : column_(std::move(column)), type_(std::move(type)), pool_(pool) {
    if (column_->type() != parquet::Type::BYTE_ARRAY) {
      throw parquet::ParquetException("a column of strings is not stored as one");
    }
    levels_.fill(1);  // A required column has none of its own.
  }

  /// At least one row, and at most `rows`.
  ArrayPointer next(size_t rows) {
    TextWriter out(rows, std::min(std::bit_ceil(rows * width_), kParquetTextBytes), pool_);
    while (out.rows() < rows && out.bytes() < kParquetTextBytes) {
      if (row_ == rows_) decode(rows - out.rows());
      if (row_ == 0 && out.bytes() + bytes_ <= kParquetTextBytes) {
        out.add_many(
            rows_, bytes_, [this](size_t row) { return levels_[row] != 0; },
            [this](size_t i) { return text(i); });
        row_ = rows_;
      } else {
        levels_[row_++] != 0 ? out.add(text(value_++)) : out.add_missing();
      }
    }
    width_ = std::max(width_, out.bytes() / out.rows());
    return out.finish(type_);
  }

 private:
  static constexpr size_t kRun = 1024;

  std::string_view text(size_t i) const {
    return {reinterpret_cast<const char*>(values_[i].ptr), values_[i].len};
  }

  // The values point into the current page, so each run is used up before the next is decoded.
  void decode(size_t most) {
    int64_t values = 0;
    rows_ = static_cast<parquet::ByteArrayReader&>(*column_).ReadBatch(
        static_cast<int64_t>(std::min(most, kRun)), levels_.data(), nullptr, values_.data(),
        &values);
    if (rows_ == 0) throw parquet::ParquetException("a column has fewer rows than the footer says");
    if (values != rows_ &&
        values + std::count(levels_.begin(), levels_.begin() + rows_, 0) != rows_) {
      throw parquet::ParquetException("a page lacks some values");
    }
    size_t bytes = 0;
    for (int64_t i = 0; i < values; ++i) bytes += values_[i].len;
    bytes_ = bytes;
    row_ = 0;
    value_ = 0;
  }

  std::shared_ptr<parquet::ColumnReader> column_;
  TypePointer type_;
  arrow::MemoryPool* pool_;
  std::array<int16_t, kRun> levels_{};
  std::array<parquet::ByteArray, kRun> values_;
  int64_t rows_ = 0;
  int64_t row_ = 0;
  size_t value_ = 0;
  size_t bytes_ = 0;  // Of the run.
  size_t width_ = 8;
};

class RowGroupReader final : public BatchReader {
 public:
  RowGroupReader(const Source& source, size_t piece, RowGroup group,
                 std::span<const ColumnRequest> columns, std::shared_ptr<RecyclingPool> pool)
      : source_(source),
        piece_(piece),
        place_(source.pieces().at(piece)),
        group_(std::move(group)),
        columns_(columns.begin(), columns.end()),
        pool_(std::move(pool)),
        file_(std::make_shared<ArrowFile>(*group_.file, pool_.get())) {}

  std::optional<Batch> next() override {
    if (done_ == place_.rows) return std::nullopt;
    try {
      if (done_ == 0) open();
      Batch batch = next_batch();
      batch.is_own = open_.size() == columns_.size();
      if (done_ == place_.rows) group_.file->check_unchanged();
      return batch;
    } catch (...) {
      group_.file->check_unchanged();
      file_->rethrow_failure();
      rethrow_for_parquet(*group_.file);
    }
  }

 private:
  // A column of the file, and its rows that are decoded but not yet handed on.
  struct Open {
    std::unique_ptr<StringDecoder> strings;
    std::unique_ptr<CodeDecoder> codes;
    ArrayPointer ready;
    bool may_be_coded = true;
  };

  void open() {
    reader_ = parquet::ParquetFileReader::Open(file_, reader_properties(*group_.file, pool_.get()),
                                               group_.footer);
    const auto group = reader_->RowGroup(0);
    std::vector<int> leaves;
    for (size_t i = 0; i < columns_.size(); ++i)
      open_[group_.fields[i]].may_be_coded &= columns_[i].may_be_coded;
    for (auto& [field, column] : open_) {
      if (field->holds_strings() && column.may_be_coded)
        column.codes = CodeDecoder::open(*group, field->leaves.at(0), pool_.get());
      if (column.codes) continue;
      if (field->holds_strings()) {
        column.strings = std::make_unique<StringDecoder>(group->Column(field->leaves.at(0)),
                                                         plain_type(field->type), pool_.get());
      } else {
        leaves.insert(leaves.end(), field->leaves.begin(), field->leaves.end());
        batch_rows_ = std::min(batch_rows_, batch_rows_for(*group->metadata(), *field));
      }
    }
    if (leaves.empty()) return;
    PARQUET_ASSIGN_OR_THROW(arrow_reader_,
                            parquet::arrow::FileReader::Make(pool_.get(), std::move(reader_),
                                                             arrow_properties(batch_rows_)));
    PARQUET_ASSIGN_OR_THROW(others_, arrow_reader_->GetRecordBatchReader({0}, leaves));
  }

  void decode_others(int64_t rows) {
    PARQUET_ASSIGN_OR_THROW(const auto batch, others_->Next());
    int index = 0;
    for (auto& [field, column] : open_) {
      if (field->holds_strings()) continue;
      if (!batch || index == batch->num_columns() || batch->column(index)->length() != rows) {
        throw parquet::ParquetException("a column has fewer rows than the footer says");
      }
      column.ready = batch->column(index++);
    }
  }

  Batch next_batch() {
    const auto offset = static_cast<int64_t>(done_ % batch_rows_);
    const int64_t most = std::min(batch_rows_ - offset, static_cast<int64_t>(place_.rows - done_));
    if (others_ && offset == 0) decode_others(most);
    int64_t rows = most;
    for (auto& [field, column] : open_) {
      if (!column.ready)
        column.ready = column.codes ? column.codes->next(most) : column.strings->next(most);
      rows = std::min(rows, column.ready->length());
    }
    const uint64_t first_row = place_.first_row + done_;
    std::vector<ArrayPointer> arrays;
    arrays.reserve(columns_.size());
    for (size_t i = 0; i < columns_.size(); ++i) {
      const auto& [strings, codes, ready, may_be_coded] = open_.at(group_.fields[i]);
      const ArrayPointer array = ready->length() == rows ? ready : ready->Slice(0, rows);
      arrays.push_back(codes ? array
                             : convert(array, source_, columns_[i], first_row, pool_.get()));
    }
    for (auto& [field, column] : open_) {
      column.ready = column.ready->length() == rows ? nullptr : column.ready->Slice(rows);
    }
    done_ += rows;
    return make_batch(source_, columns_, std::move(arrays), piece_, first_row, rows);
  }

  const Source& source_;
  size_t piece_;
  Piece place_;
  RowGroup group_;
  std::vector<ColumnRequest> columns_;
  std::shared_ptr<RecyclingPool> pool_;
  std::shared_ptr<ArrowFile> file_;
  std::unique_ptr<parquet::ParquetFileReader> reader_;
  std::unique_ptr<parquet::arrow::FileReader> arrow_reader_;
  std::unique_ptr<arrow::RecordBatchReader> others_;  // All columns but those of strings.
  std::map<const ParquetField*, Open> open_;          // In the file's order.
  int64_t batch_rows_ = kParquetBatchRows;
  uint64_t done_ = 0;
};

}  // namespace

bool ParquetField::holds_strings() const { return arrow::is_binary_like(plain_type(type)->id()); }

size_t parquet_buffer_bytes(const DataFile& file) {
  return file.files->is_remote() ? kRemoteReadBytes : kParquetBufferBytes;
}

int64_t batch_rows_for(const parquet::RowGroupMetaData& group, const ParquetField& field) {
  constexpr double kBatchValues = 8 * kParquetBatchRows;
  if (!arrow::is_nested(field.type->id()) && field.type->id() != arrow::Type::EXTENSION) {
    return kParquetBatchRows;
  }
  double values = 1;
  for (const int leaf : field.leaves)
    values += static_cast<double>(group.ColumnChunk(leaf)->num_values());
  const double rows = kBatchValues * static_cast<double>(group.num_rows()) / std::max(values, 1.0);
  return static_cast<int64_t>(std::clamp<double>(rows, 1, kParquetBatchRows));
}

void rethrow_for_parquet(const DataFile& file) {
  std::string reason;
  try {
    throw;
  } catch (const parquet::ParquetStatusException& error) {
    if (error.status().IsOutOfMemory()) check(error.status(), "read " + quote(file.path));
    reason = error.status().message();
  } catch (const parquet::ParquetException& error) {
    reason = error.what();
  }
  fail<DataError>(
      "{} is damaged or uses a part of Parquet that is not supported: {}. Write or "
      "copy it again.",
      quote(file.path), quote(reason));
}

std::shared_ptr<parquet::FileMetaData> read_footer(const DataFile& file) try {
  const auto opened = file.open();
  const std::optional<uint32_t> size = parquet_footer_size(*opened);
  if (!size) {
    fail<DataError>(
        "{} is not Parquet or is cut short, but other files of the table are "
        "Parquet. Move it away, or choose the files with a glob such as '*.parquet'.",
        quote(file.path));
  }
  std::vector<std::byte> bytes(*size);
  opened->read_at(file.info.size - 8 - *size, bytes);
  file.check_unchanged();
#if ARROW_VERSION_MAJOR < 26  // Python 3.10 has no later pyarrow.
  uint32_t length_in_and_out = *size;
  uint32_t* const length = &length_in_and_out;
#else
  const int64_t length = *size;
#endif
  return parquet::FileMetaData::Make(bytes.data(), length,
                                     reader_properties(file, arrow::system_memory_pool()));
} catch (...) {
  rethrow_for_parquet(file);
}

std::vector<ParquetField> fields_of(const parquet::FileMetaData& footer, const DataFile& file) try {
  check_column_count(footer.num_columns(), quote(file.path));
  parquet::arrow::SchemaManifest manifest;
  PARQUET_THROW_NOT_OK(parquet::arrow::SchemaManifest::Make(
      footer.schema(), footer.key_value_metadata(), arrow_properties(), &manifest));
  std::vector<ParquetField> fields;
  for (const parquet::arrow::SchemaField& field : manifest.schema_fields) {
    fields.push_back({valid_name(field.field->name()), field.field->type()});
    check_nesting(*fields.back().type, fields.back().name, quote(file.path));
    add_leaves(field, fields.back().leaves);
  }
  return fields;
} catch (...) {
  rethrow_for_parquet(file);
}

std::unique_ptr<BatchReader> read_row_group(const Source& source, size_t piece, RowGroup group,
                                            std::span<const ColumnRequest> columns,
                                            std::shared_ptr<RecyclingPool> pool) {
  return std::make_unique<RowGroupReader>(source, piece, std::move(group), columns,
                                          std::move(pool));
}

}  // namespace headrace
