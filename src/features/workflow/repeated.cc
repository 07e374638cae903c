#include "features/workflow/repeated.h"

#include <cmath>

#include "data/convert.h"
#include "data/recycling_pool.h"
#include "data/scan.h"
#include "runtime/context.h"

namespace headrace {
namespace {

Pooled<double> times_in(const Batch& batch, arrow::MemoryPool* pool) {
  Pooled<double> times = numbers_of(column_of(batch, batch.columns() - 1), pool);
  for (double& count : times) count = std::isnan(count) ? 0 : count;
  return times;
}

class Repeated final : public ForwardingSource {
 public:
  Repeated(Frame& frame, size_t times, std::optional<size_t> copy)
      : frame_(frame), times_{times}, copy_(copy) {}

  uint64_t fingerprint() override { return frame_.fingerprint(); }
  size_t least_memory() override { return 2 * frame_.least_memory(); }
  bool needs_scan() const override { return !is_prepared_; }
  const std::vector<Piece>& pieces() const override { return pieces_; }

  void prepare(Context& context) override {
    std::vector<uint64_t> counts(frame_.pieces().size());
    context.progress().begin("Counting the rows of the workflow", frame_.num_rows(), "rows");
    scan(context, frame_, {0, counts.size()}, {&times_, 1}, 1, kMaxBatchRows * 24,
         [&](const Batch& batch, int) {
           const Pooled<double> times = times_in(batch, arrow::system_memory_pool());
           for (const double count : times) counts[batch.piece] += static_cast<uint64_t>(count);
         });
    context.progress().end();
    uint64_t rows = 0;
    for (size_t i = 0; i < counts.size(); ++i) {
      if (counts[i] == 0) continue;
      pieces_.push_back({std::exchange(rows, rows + counts[i]), counts[i]});
      origins_.push_back(i);
    }
    is_prepared_ = true;
  }

  std::string locate(uint64_t row) const override {
    const size_t piece = piece_of(row);
    const auto reader = frame_.read(origins_[piece], {&times_, 1});
    auto left = static_cast<double>(row - pieces_[piece].first_row);
    while (const std::optional<Batch> batch = reader->next()) {
      const Pooled<double> times = times_in(*batch, arrow::system_memory_pool());
      for (size_t i = 0; i < times.size(); ++i) {
        left -= times[i];
        if (left < 0) return frame_.locate(batch->first_row + i);
      }
    }
    return description();
  }

  size_t reader_bytes(std::span<const ColumnRequest> columns) const override {
    const size_t bytes = frame_.reader_bytes(with_times(columns));
    return bytes + (bytes - frame_.reader_bytes({})) / 2 + kMaxBatchRows * 32;
  }

  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override {
    return std::make_unique<Reader>(*this, piece, columns, pool);
  }

 private:
  class Reader final : public BatchReader {
   public:
    Reader(const Repeated& source, size_t piece, std::span<const ColumnRequest> columns,
           std::shared_ptr<RecyclingPool> pool)
        : source_(source),
          piece_(piece),
          columns_(columns.begin(), columns.end()),
          pool_(std::move(pool)),
          reader_(source.frame_.read_using(source.origins_.at(piece), source.with_times(columns),
                                           pool_)) {}

    std::optional<Batch> next() override {
      const Piece& piece = source_.pieces_[piece_];
      rows_.clear();
      copies_.clear();
      while (rows_.empty() && (row_ < rows_in_batch() || read())) choose();
      if (rows_.empty() ? done_ < piece.rows : done_ + rows_.size() > piece.rows) {
        fail<DataError>(
            "The rows of {} have changed since they were counted. A function that filters must "
            "give the same answer each time.",
            source_.description());
      }
      if (rows_.empty()) return std::nullopt;
      Arrays arrays;
      for (size_t i = 0; i < columns_.size(); ++i) {
        arrays.push_back(columns_[i].index == source_.copy_
                             ? from_numbers(copies_, arrow::int32(), pool_.get())
                             : take_rows(column_of(*batch_, i), rows_, pool_.get()));
      }
      const uint64_t first_row = piece.first_row + std::exchange(done_, done_ + rows_.size());
      return make_batch(source_, columns_, std::move(arrays), piece_, first_row, rows_.size());
    }

   private:
    size_t rows_in_batch() const { return batch_ ? batch_->rows() : 0; }

    bool read() {
      batch_.reset();
      batch_ = reader_->next();
      row_ = 0;
      if (batch_) times_.emplace(times_in(*batch_, pool_.get()));
      return batch_.has_value();
    }

    // No more than the batch has, since a reader keeps its batches small if the values are large.
    void choose() {
      const size_t most = std::max<size_t>(batch_->rows(), 256);
      for (; row_ < batch_->rows(); ++row_, copy_ = 0) {
        for (; copy_ < (*times_)[row_]; ++copy_) {
          if (rows_.size() == most) return;
          rows_.push_back(static_cast<int32_t>(row_));
          copies_.push_back(copy_);
        }
      }
    }

    const Repeated& source_;
    size_t piece_;
    std::vector<ColumnRequest> columns_;
    std::shared_ptr<RecyclingPool> pool_;
    std::unique_ptr<BatchReader> reader_;
    std::optional<Batch> batch_;
    std::optional<Pooled<double>> times_;
    size_t row_ = 0;
    int32_t copy_ = 0;
    std::vector<int32_t> rows_;
    std::vector<double> copies_;
    uint64_t done_ = 0;
  };

  Source& inner() const override { return frame_; }

  std::vector<ColumnRequest> with_times(std::span<const ColumnRequest> columns) const {
    std::vector<ColumnRequest> all;
    for (const ColumnRequest& request : columns)
      all.push_back(request.index == copy_ ? times_ : request);
    all.push_back(times_);
    return all;
  }

  Frame& frame_;
  ColumnRequest times_;
  std::optional<size_t> copy_;
  std::atomic<bool> is_prepared_ = false;
  std::vector<Piece> pieces_;
  std::vector<size_t> origins_;
};

}  // namespace

std::shared_ptr<Source> repeat_rows(Frame& frame, size_t times, std::optional<size_t> copy) {
  return std::make_shared<Repeated>(frame, times, copy);
}

}  // namespace headrace
