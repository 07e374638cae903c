#include "data/row_view.h"

#include <arrow/array/array_primitive.h>
#include <arrow/compute/exec.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "core/hash.h"
#include "data/arrow_status.h"
#include "data/convert.h"
#include "data/forwarding_source.h"
#include "data/recycling_pool.h"

namespace headrace {
namespace {

class RowView final : public ForwardingSource {
 public:
  RowView(std::shared_ptr<Source> source, std::unique_ptr<RowRule> rule)
      : source_(std::move(source)), rule_(std::move(rule)) {}

  std::string description() const override {
    return fmt::format("{} ({})", source_->description(), rule_->description());
  }
  uint64_t fingerprint() override { return combine(source_->fingerprint(), rule_->fingerprint()); }
  size_t least_memory() override { return 2 * source_->least_memory() + kMaxBatchRows * 8; }

  bool needs_scan() const override {
    return !prepared_ && (rule_->needs_scan() || source_->needs_scan());
  }

  void prepare(Context& context) override {
    source_->prepare(context);
    const std::scoped_lock lock(mutex_);
    if (prepared_) return;
    const std::vector<uint64_t> counts = rule_->prepare(context, *source_);
    uint64_t rows = 0;
    for (size_t i = 0; i < counts.size(); ++i) {
      if (counts[i] == 0) continue;
      pieces_.push_back({std::exchange(rows, rows + counts[i]), counts[i]});
      origins_.push_back(i);
    }
    prepared_ = true;
  }

  const std::vector<Piece>& pieces() const override { return pieces_; }

  std::string locate(uint64_t row) const override {
    const size_t piece = piece_of(row);
    const auto reader = source_->read(origins_[piece], rule_->columns());
    row -= pieces_[piece].first_row;
    while (const std::optional<Batch> batch = reader->next()) {
      std::vector<int32_t> rows;
      rule_->choose(*batch, 0, rows);
      if (row < rows.size()) return source_->locate(batch->first_row + rows[row]);
      row -= rows.size();
    }
    return description();
  }

  // The chosen rows are a copy, which is never larger than what a reader holds for its columns.
  size_t reader_bytes(std::span<const ColumnRequest> columns) const override {
    const size_t copy = source_->reader_bytes(columns) - source_->reader_bytes({});
    return source_->reader_bytes(with_rule(columns)) + copy / 2 + rule_->memory_bytes() +
           kMaxBatchRows * 8;
  }

  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override {
    return std::make_unique<Reader>(*this, piece, columns, pool);
  }

 private:
  class Reader final : public BatchReader {
   public:
    Reader(const RowView& view, size_t piece, std::span<const ColumnRequest> columns,
           std::shared_ptr<RecyclingPool> pool)
        : view_(view),
          piece_(piece),
          columns_(columns.begin(), columns.end()),
          pool_(std::move(pool)),
          reader_(
              view.source_->read_using(view.origins_.at(piece), view.with_rule(columns), pool_)) {}

    std::optional<Batch> next() override {
      const Piece& piece = view_.pieces_[piece_];
      while (done_ < piece.rows) {
        const std::optional<Batch> batch = reader_->next();
        if (!batch) {
          fail<IoError>("The rows of {} have changed since they were counted. Open it again.",
                        view_.description());
        }
        rows_.clear();
        view_.rule_->choose(*batch, columns_.size(), rows_);
        rows_.resize(std::min<uint64_t>(rows_.size(), piece.rows - done_));
        if (rows_.empty()) continue;
        std::vector<ArrayPointer> arrays;
        arrays.reserve(columns_.size());
        for (size_t i = 0; i < columns_.size(); ++i)
          arrays.push_back(take(batch->data->columns()[i]));
        const uint64_t first_row = piece.first_row + std::exchange(done_, done_ + rows_.size());
        return make_batch(view_, columns_, std::move(arrays), piece_, first_row, rows_.size());
      }
      return std::nullopt;
    }

   private:
    ArrayPointer take(const ArrayPointer& array) const {
      const int64_t count = std::ssize(rows_);
      if (rows_.back() - rows_.front() + 1 == count) return array->Slice(rows_.front(), count);
      const arrow::Int32Array indexes(count, arrow::Buffer::Wrap(rows_));
      arrow::compute::ExecContext context(pool_.get());
      return check(arrow::compute::CallFunction("array_take", {array, indexes.data()}, &context),
                   "choose rows of " + view_.description())
          .make_array();
    }

    const RowView& view_;
    size_t piece_;
    std::vector<ColumnRequest> columns_;
    std::shared_ptr<RecyclingPool> pool_;
    std::unique_ptr<BatchReader> reader_;
    std::vector<int32_t> rows_;
    uint64_t done_ = 0;
  };

  Source& inner() const override { return *source_; }

  std::vector<ColumnRequest> with_rule(std::span<const ColumnRequest> columns) const {
    std::vector<ColumnRequest> all(columns.begin(), columns.end());
    std::ranges::copy(rule_->columns(), std::back_inserter(all));
    return all;
  }

  std::shared_ptr<Source> source_;
  std::unique_ptr<RowRule> rule_;
  std::mutex mutex_;
  std::atomic<bool> prepared_ = false;
  std::vector<Piece> pieces_;
  std::vector<size_t> origins_;  // For each piece, that of `source_`.
};

}  // namespace

std::shared_ptr<Source> make_row_view(std::shared_ptr<Source> source,
                                      std::unique_ptr<RowRule> rule) {
  return std::make_shared<RowView>(std::move(source), std::move(rule));
}

}  // namespace headrace
