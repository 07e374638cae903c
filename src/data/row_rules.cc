#include <algorithm>
#include <bit>
#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "core/text.h"
#include "data/expression.h"
#include "data/row_view.h"
#include "data/scan.h"
#include "data/views.h"
#include "runtime/context.h"

namespace headrace {
namespace {

class FirstRows final : public RowRule {
 public:
  explicit FirstRows(uint64_t rows) : rows_(rows) {}

  std::string description() const override { return "first " + format_count(rows_); }
  uint64_t fingerprint() const override { return hash_bytes(description()); }

  std::vector<uint64_t> prepare(Context& /*context*/, Source& source) override {
    std::vector<uint64_t> counts;
    for (const Piece& piece : source.pieces()) {
      if (piece.first_row < rows_) counts.push_back(std::min(piece.rows, rows_ - piece.first_row));
    }
    return counts;
  }

  void choose(const Batch& batch, size_t /*first_column*/,
              std::vector<int32_t>& rows) const override {
    for (size_t row = 0; row < batch.rows() && batch.first_row + row < rows_; ++row) {
      rows.push_back(static_cast<int32_t>(row));
    }
  }

 private:
  uint64_t rows_;
};

class RowsWhere final : public RowRule {
 public:
  explicit RowsWhere(Expression expression) : expression_(std::move(expression)) {}

  std::string description() const override { return "filtered"; }
  uint64_t fingerprint() const override { return hash_bytes(to_string(expression_)); }
  bool needs_scan() const override { return true; }
  std::span<const ColumnRequest> columns() const override { return condition_->columns(); }
  size_t memory_bytes() const override { return condition_->memory_bytes(); }

  std::vector<uint64_t> prepare(Context& context, Source& source) override {
    condition_ = std::make_unique<Formula>(expression_, source);
    condition_->require_condition();
    std::vector<uint64_t> counts(source.pieces().size());
    context.progress().begin("Filtering " + source.description(), source.num_rows(), "rows");
    // All columns are read together, so one thread at a time counts for a piece.
    scan(context, source, {0, counts.size()}, columns(), columns().size(),
         memory_bytes() + kMaxBatchRows * 8, [&](const Batch& batch, int) {
           std::vector<int32_t> rows;
           choose(batch, 0, rows);
           counts[batch.piece] += rows.size();
         });
    context.progress().end();
    return counts;
  }

  void choose(const Batch& batch, size_t first_column, std::vector<int32_t>& rows) const override {
    condition_->find_rows(batch, first_column, rows);
  }

 private:
  Expression expression_;
  std::unique_ptr<Formula> condition_;
};

// Each block of rows gives each part its due, so sizes are known without drawing for every row.
// Within a block the rows are dealt at random.
class RandomPart final : public RowRule {
 public:
  RandomPart(std::vector<double> shares, size_t index, uint64_t seed)
      : shares_(std::move(shares)), seed_(seed) {
    shares_.resize(index + 1);
  }

  std::string description() const override { return "a random part"; }

  uint64_t fingerprint() const override {
    uint64_t hash = seed_;
    for (const double share : shares_) hash = combine(hash, std::bit_cast<uint64_t>(share));
    return hash;
  }

  std::vector<uint64_t> prepare(Context& context, Source& source) override {
    rows_ = source.num_rows();
    sizes_.clear();
    double sum = 0;
    uint64_t taken = 0;
    for (const double share : shares_) {
      sum += share;
      const auto end = std::min<uint64_t>(rows_, std::llround(sum * static_cast<double>(rows_)));
      sizes_.push_back(end - std::exchange(taken, end));
    }
    std::vector<uint64_t> counts;
    uint64_t before = 0;
    for (const Piece& piece : source.pieces()) {
      context.check_stop();
      const uint64_t end = piece.first_row + piece.rows;
      const uint64_t block = (end - 1) / kBlockRows;
      const std::vector<uint8_t> chosen = deal(block);
      const uint64_t so_far =
          dues(block * kBlockRows).own +
          std::count(chosen.data(), chosen.data() + (end - block * kBlockRows), 1);
      counts.push_back(so_far - std::exchange(before, so_far));
    }
    return counts;
  }

  void choose(const Batch& batch, size_t /*first_column*/,
              std::vector<int32_t>& rows) const override {
    std::vector<uint8_t> chosen;
    for (size_t i = 0; i < batch.rows(); ++i) {
      const uint64_t row = batch.first_row + i;
      if (i == 0 || row % kBlockRows == 0) chosen = deal(row / kBlockRows);
      if (chosen[row % kBlockRows] != 0) rows.push_back(static_cast<int32_t>(i));
    }
  }

 private:
  static constexpr uint64_t kBlockRows = 4096;

  struct Dues {
    uint64_t earlier = 0;  // Of the parts before this one.
    uint64_t own = 0;
  };

  // How many of the first `rows` go where. Each part takes its share of what the earlier left.
  Dues dues(uint64_t rows) const {
    Dues found;
    uint64_t all_left = rows_;
    for (size_t part = 0; part < sizes_.size(); ++part) {
      found.earlier += std::exchange(found.own, 0);
      if (all_left == 0) continue;
      const uint64_t phase = random_below(random_key(seed_, Purpose::kRowSubset), part, all_left);
      found.own = (__uint128_t{rows - found.earlier} * sizes_[part] + phase) / all_left;
      all_left -= sizes_[part];
    }
    return found;
  }

  std::vector<uint8_t> deal(uint64_t block) const {
    const uint64_t first = block * kBlockRows;
    std::vector<uint8_t> chosen(std::min(kBlockRows, rows_ - first));
    const Dues before = dues(first);
    const Dues after = dues(first + chosen.size());
    std::fill_n(chosen.data() + (after.earlier - before.earlier), after.own - before.own, 1);
    shuffle(random_key(seed_, Purpose::kRowSubset, block + 1), std::span(chosen));
    return chosen;
  }

  std::vector<double> shares_;  // Up to this part's.
  uint64_t seed_;
  uint64_t rows_ = 0;
  std::vector<uint64_t> sizes_;
};

}  // namespace

SourcePointer first_rows(SourcePointer source, uint64_t rows) {
  return make_row_view(std::move(source), std::make_unique<FirstRows>(rows));
}

SourcePointer rows_where(SourcePointer source, const Expression& condition) {
  check_columns(condition, *source);
  return make_row_view(std::move(source), std::make_unique<RowsWhere>(condition));
}

SourcePointer random_part(SourcePointer source, std::vector<double> shares, size_t index,
                          uint64_t seed) {
  return make_row_view(std::move(source),
                       std::make_unique<RandomPart>(std::move(shares), index, seed));
}

}  // namespace headrace
