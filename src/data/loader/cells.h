// Some rows of one stream.
#pragma once

#include <arrow/buffer_builder.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "data/arrow_status.h"

namespace headrace {

struct Cells {
  std::shared_ptr<arrow::Buffer> values;
  /// For a ragged stream: one int64 more than there are rows, counting items from 0.
  std::shared_ptr<arrow::Buffer> offsets;
};

/// One entry for each stream of a layout.
using BatchCells = std::vector<Cells>;

inline std::shared_ptr<arrow::Buffer> allocate_cells(size_t bytes, arrow::MemoryPool* pool) {
  return check(arrow::AllocateBuffer(static_cast<int64_t>(bytes), pool), "hold a batch");
}

class CellWriter {
 public:
  CellWriter(bool is_ragged, arrow::MemoryPool* pool)
      : is_ragged_(is_ragged), values_(pool), offsets_(pool) {}

  /// Drops what it holds, and makes room for `rows` rows with at least `bytes` of values.
  void begin(size_t rows, size_t bytes) {
    values_.Rewind(0);
    offsets_.Rewind(0);
    items_ = 0;
    check(values_.Reserve(static_cast<int64_t>(std::max<size_t>(bytes, 1))), "hold a batch");
    if (!is_ragged_) return;
    check(offsets_.Reserve(static_cast<int64_t>((rows + 1) * sizeof items_)), "hold a batch");
    end_row(0);
  }

  /// Valid until the next call.
  std::byte* extend(size_t bytes) {
    check(values_.Reserve(static_cast<int64_t>(bytes)), "hold a batch");
    values_.UnsafeAdvance(static_cast<int64_t>(bytes));
    return values_.mutable_data_as<std::byte>() + values_.length() - bytes;
  }

  /// For a ragged stream.
  void end_row(size_t items) {
    items_ += static_cast<int64_t>(items);
    offsets_.UnsafeAppend(&items_, sizeof items_);
  }

  std::span<const std::byte> values() const { return bytes_of(values_); }
  std::span<const std::byte> offsets() const { return bytes_of(offsets_); }

  Cells finish() {
    return {check(values_.Finish(false), "hold a batch"),
            is_ragged_ ? check(offsets_.Finish(false), "hold a batch") : nullptr};
  }

 private:
  static std::span<const std::byte> bytes_of(const arrow::BufferBuilder& builder) {
    return {builder.data_as<std::byte>(), static_cast<size_t>(builder.length())};
  }

  bool is_ragged_;
  arrow::BufferBuilder values_;
  arrow::BufferBuilder offsets_;
  int64_t items_ = 0;
};

}  // namespace headrace
