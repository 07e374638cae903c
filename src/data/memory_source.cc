#include "data/memory_source.h"

#include <arrow/array.h>
#include <arrow/array/concatenate.h>
#include <arrow/c/bridge.h>
#include <arrow/record_batch.h>
#include <arrow/util/byte_size.h>

#include <algorithm>
#include <mutex>
#include <unordered_set>

#include "core/hash.h"
#include "data/arrow_status.h"
#include "data/convert.h"
#include "data/file_source.h"
#include "data/read_options.h"
#include "data/recycling_pool.h"
#include "data/row_codec.h"
#include "data/types.h"
#include "data/visit.h"

namespace headrace {
namespace {

// No batch crosses a multiple of this, so the largest block of a column bounds its batches.
constexpr uint64_t kBlockRows = 8192;
constexpr uint64_t kPieceRows = 4 * kBlockRows;
// Shorter runs of rows are copied together.
constexpr uint64_t kLeastRun = 1024;

// Consecutive rows of one chunk.
struct Run {
  const arrow::RecordBatch* chunk = nullptr;
  uint64_t offset = 0;
  uint64_t rows = 0;

  ArrayPointer column(size_t index) const {
    ArrayPointer array = chunk->column(static_cast<int>(index));
    if (std::cmp_equal(rows, array->length())) return array;
    return array->Slice(static_cast<int64_t>(offset), static_cast<int64_t>(rows));
  }
};

// Hashes each value with its row, so that the sum does not depend on how the rows are chunked.
uint64_t hash_values(const arrow::Array& array, uint64_t first_row) {
  if (array.type_id() == arrow::Type::NA) return 0;
  if (arrow::is_nested(array.type_id())) {
    const ValueEncoder encoder(*array.data());
    uint64_t sum = 0;
    std::string bytes;
    for (int64_t row = 0; row < array.length(); ++row) {
      bytes.clear();
      encoder.put(row, bytes);
      sum += combine(first_row + row, hash_bytes(bytes));
    }
    return sum;
  }
  const Presence present(array);
  return visit_values(array, [&](auto get) {
    uint64_t sum = 0;
    for (int64_t row = 0; row < array.length(); ++row) {
      if (!present(row)) continue;
      const auto value = get(row);
      using Value = std::decay_t<decltype(value)>;
      uint64_t bits = 0;
      if constexpr (std::is_same_v<Value, std::string_view>) {
        bits = hash_bytes(value);
      } else if constexpr (std::is_same_v<Value, DecimalText>) {
        bits = hash_bytes(value.digits);
      } else if constexpr (std::is_same_v<Value, Moment>) {
        bits = combine(value.seconds, value.nanoseconds);
      } else {
        std::memcpy(&bits, &value, sizeof value);
      }
      sum += combine(first_row + row, bits);
    }
    return sum;
  });
}

class MemorySource final : public Source {
 public:
  explicit MemorySource(arrow::RecordBatchReader& stream) {
    check_column_count(stream.schema()->num_fields(), "The table");
    std::unordered_set<std::string> seen;
    for (const auto& field : stream.schema()->fields()) {
      names_.push_back(valid_name(field->name()));
      if (!seen.insert(names_.back()).second) {
        fail<DataError>("The table has two columns named {}. Rename or remove one.",
                        quote(names_.back()));
      }
      check_nesting(*field->type(), names_.back(), "the table");
      schema_.push_back({names_.back(), column_type_of(*field->type())});
      types_.push_back(plain_type(field->type()));
    }
    uint64_t rows = 0;
    while (auto chunk = check(stream.Next(), "read the table")) {
      if (chunk->num_rows() == 0) continue;
      check(chunk->Validate(), "use the table");
      first_rows_.push_back(rows);
      rows += chunk->num_rows();
      chunks_.push_back(std::move(chunk));
    }
    for (uint64_t row = 0; row < rows; row += kPieceRows) {
      pieces_.push_back({row, std::min(kPieceRows, rows - row)});
    }
    block_bytes_.resize(names_.size());
  }

  std::string description() const override { return "the table"; }
  const std::vector<std::string>& names() override { return names_; }
  bool is_in_memory() const override { return true; }
  void prepare(Context&) override {}
  const std::vector<Column>& schema() const override { return schema_; }
  const std::vector<Piece>& pieces() const override { return pieces_; }
  bool is_columnar() const override { return true; }
  TypePointer native_type(size_t index) const override { return types_.at(index); }

  std::string locate(uint64_t row) const override {
    return fmt::format("The table, row {}", row + 1);
  }

  size_t least_memory() override {
    size_t most = 0;
    for (size_t i = 0; i < names_.size(); ++i) {
      if (is_nested(schema_[i].type)) continue;
      most = std::max(most, column_bytes({i, Reading::kText}));
    }
    return kLeastOpenColumns * most;
  }

  uint64_t fingerprint() override {
    const std::scoped_lock lock(mutex_);
    if (!fingerprint_) {
      uint64_t hash = num_rows();
      for (size_t i = 0; i < names_.size(); ++i) {
        hash = combine(hash, hash_bytes(types_[i]->ToString(), hash_bytes(names_[i])));
        if (!is_nested(schema_[i].type) || can_encode(*types_[i]))
          hash = combine(hash, hash_column(i));
      }
      fingerprint_ = hash;
    }
    return *fingerprint_;
  }

  size_t reader_bytes(std::span<const ColumnRequest> columns) const override {
    size_t bytes = 0;
    for (const ColumnRequest& request : columns) bytes += column_bytes(request);
    return bytes;
  }

  bool may_hold_nulls(size_t index) const override {
    return std::ranges::any_of(chunks_, [&](const auto& chunk) {
      return chunk->column(static_cast<int>(index))->ComputeLogicalNullCount() > 0;
    });
  }

  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override;

  /// The rows from `row` on that are in the same chunk and block.
  Run run_at(uint64_t row) const {
    const size_t index = std::ranges::upper_bound(first_rows_, row) - first_rows_.begin() - 1;
    const uint64_t offset = row - first_rows_[index];
    return {chunks_[index].get(), offset,
            std::min(chunks_[index]->num_rows() - offset, kBlockRows - row % kBlockRows)};
  }

 private:
  uint64_t hash_column(size_t index) const {
    const auto pool = RecyclingPool::make(size_t{1} << 20);
    uint64_t sum = 0;
    for (uint64_t row = 0; row < num_rows();) {
      const Run run = run_at(row);
      sum += hash_values(*convert(run.column(index), *this, {index}, row, pool.get()), row);
      row += run.rows;
    }
    return sum;
  }

  // The most bytes of text or nested values in one block of a column.
  size_t block_bytes(size_t index) const {
    const bool nested = is_nested(schema_[index].type);
    if (!nested && schema_[index].type != ColumnType::kText) return 0;
    const std::scoped_lock lock(mutex_);
    if (!block_bytes_[index]) {
      size_t most = 0;
      size_t bytes = 0;
      for (uint64_t row = 0; row < num_rows();) {
        const Run run = run_at(row);
        if (row % kBlockRows == 0) bytes = 0;
        if (!nested) {
          bytes += text_bytes(run.column(index));
        } else if (run.rows < kLeastRun || !run.column(index)->type()->Equals(*types_[index])) {
          bytes += arrow::util::ReferencedBufferSize(*run.column(index)).ValueOr(0);
        }
        most = std::max(most, bytes);
        row += run.rows;
      }
      block_bytes_[index] = most;
    }
    return *block_bytes_[index];
  }

  size_t column_bytes(ColumnRequest request) const {
    const size_t bytes =
        conversion_bytes(*types_.at(request.index), request.reading,
                         std::min(kBlockRows, num_rows()), block_bytes(request.index));
    // Small chunks are converted one by one and then joined.
    return chunks_.size() > 1 ? 2 * bytes + std::min(chunks_.size(), kLeastRun) * 1024 : bytes;
  }

  std::vector<std::string> names_;
  std::vector<Column> schema_;
  std::vector<TypePointer> types_;
  std::vector<std::shared_ptr<arrow::RecordBatch>> chunks_;
  std::vector<uint64_t> first_rows_;
  std::vector<Piece> pieces_;

  mutable std::mutex mutex_;
  std::optional<uint64_t> fingerprint_;
  mutable std::vector<std::optional<size_t>> block_bytes_;
};

class MemoryReader final : public BatchReader {
 public:
  MemoryReader(const MemorySource& source, size_t piece, std::span<const ColumnRequest> columns,
               std::shared_ptr<RecyclingPool> pool)
      : source_(source),
        piece_(piece),
        columns_(columns.begin(), columns.end()),
        pool_(std::move(pool)),
        row_(source.pieces().at(piece).first_row),
        end_(row_ + source.pieces()[piece].rows) {}

  std::optional<Batch> next() override {
    if (row_ == end_) return std::nullopt;
    const uint64_t first_row = row_;
    std::vector<Run> runs{source_.run_at(row_)};
    row_ += runs[0].rows;
    while (runs[0].rows < kLeastRun && runs.size() < kLeastRun && row_ < end_ &&
           row_ % kBlockRows != 0) {
      const Run run = source_.run_at(row_);
      if (run.rows >= kLeastRun) break;
      runs.push_back(run);
      row_ += run.rows;
    }
    std::vector<ArrayPointer> arrays;
    arrays.reserve(columns_.size());
    for (const ColumnRequest& request : columns_) arrays.push_back(join(runs, request, first_row));
    return make_batch(source_, columns_, std::move(arrays), piece_, first_row, row_ - first_row);
  }

 private:
  ArrayPointer join(std::span<const Run> runs, ColumnRequest request, uint64_t row) const {
    arrow::ArrayVector parts;
    for (const Run& run : runs) {
      parts.push_back(convert(run.column(request.index), source_, request, row, pool_.get()));
      row += run.rows;
    }
    if (parts.size() == 1) return parts[0];
    if (request.reading == Reading::kText) {
      for (auto& part : parts) part = check(part->View(arrow::binary()), "join the table's chunks");
    }
    return check(arrow::Concatenate(parts, pool_.get()), "join the table's chunks");
  }

  const MemorySource& source_;
  size_t piece_;
  std::vector<ColumnRequest> columns_;
  std::shared_ptr<RecyclingPool> pool_;
  uint64_t row_;
  uint64_t end_;
};

std::unique_ptr<BatchReader> MemorySource::read_using(
    size_t piece, std::span<const ColumnRequest> columns,
    const std::shared_ptr<RecyclingPool>& pool) const {
  check_readable(*this, columns);
  return std::make_unique<MemoryReader>(*this, piece, columns, pool);
}

}  // namespace

std::shared_ptr<Source> make_memory_source(ArrowArrayStream* stream) {
  if (stream == nullptr) fail<OptionError>("The Arrow stream is null. Pass one that is open.");
  const auto reader = check(arrow::ImportRecordBatchReader(stream), "read the table");
  return std::make_shared<MemorySource>(*reader);
}

}  // namespace headrace
