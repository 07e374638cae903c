#include "data/builders.h"

#include <arrow/array/data.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>

#include <algorithm>
#include <limits>

#include "data/arrow_status.h"

namespace headrace {
namespace {

constexpr size_t kMostTextBytes = std::numeric_limits<int32_t>::max();

std::shared_ptr<arrow::ResizableBuffer> allocate(size_t bytes, arrow::MemoryPool* pool) {
  return check(arrow::AllocateResizableBuffer(static_cast<int64_t>(bytes), pool), "hold a batch");
}

}  // namespace

ArrayWriter::ArrayWriter(size_t rows, size_t value_bytes, arrow::MemoryPool* pool)
    : validity_(allocate(rows / 8 + 1, pool)),
      values_(allocate(value_bytes, pool)),
      validity_data_(validity_->mutable_data()),
      value_data_(values_->mutable_data()) {
  std::memset(validity_data_, 0xFF, rows / 8 + 1);
}

ArrayPointer ArrayWriter::finish(const TypePointer& type, size_t rows,
                                 std::shared_ptr<arrow::Buffer> bytes) {
  arrow::BufferVector buffers{missing_ > 0 ? std::move(validity_) : nullptr, std::move(values_)};
  if (bytes) buffers.push_back(std::move(bytes));
  return arrow::MakeArray(
      arrow::ArrayData::Make(type, static_cast<int64_t>(rows), std::move(buffers), missing_));
}

TextWriter::TextWriter(size_t rows, size_t expected_bytes, arrow::MemoryPool* pool)
    : array_(rows, (rows + 1) * sizeof(int32_t), pool),
      text_(allocate(std::clamp<size_t>(expected_bytes, 64, kMostTextBytes), pool)),
      data_(text_->mutable_data_as<char>()),
      capacity_(text_->size()) {
  array_.values<int32_t>()[0] = 0;
}

void TextWriter::grow(size_t needed) {
  if (needed > kMostTextBytes) {
    fail<DataError>("{} rows of one column hold more than 2GiB of text. Leave that column out.",
                    format_count(rows_ + 1));
  }
  capacity_ = std::clamp(2 * capacity_, needed, kMostTextBytes);
  check(text_->Resize(static_cast<int64_t>(capacity_)), "hold a batch");
  data_ = text_->mutable_data_as<char>();
}

ArrayPointer TextWriter::finish(const TypePointer& type) {
  check(text_->Resize(static_cast<int64_t>(size_), /*shrink_to_fit=*/false), "hold a batch");
  return array_.finish(type, rows_, std::move(text_));
}

}  // namespace headrace
