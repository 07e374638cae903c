// Filling Arrow arrays of a known length, at less cost per value than Arrow's own builders.
#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>

namespace headrace {

using ArrayPointer = std::shared_ptr<arrow::Array>;
using TypePointer = std::shared_ptr<arrow::DataType>;

/// Every value starts out present, and undefined.
class ArrayWriter {
 public:
  /// `value_bytes` is the size of the buffer of values or offsets.
  ArrayWriter(size_t rows, size_t value_bytes, arrow::MemoryPool* pool);

  template <class T>
  T* values() const {
    return reinterpret_cast<T*>(value_data_);
  }

  void set_missing(size_t row) {
    validity_data_[row / 8] &= static_cast<uint8_t>(~(1U << row % 8));
    ++missing_;
  }

  ArrayPointer finish(const TypePointer& type, size_t rows,
                      std::shared_ptr<arrow::Buffer> bytes = nullptr);

 private:
  std::shared_ptr<arrow::Buffer> validity_;
  std::shared_ptr<arrow::Buffer> values_;
  uint8_t* validity_data_;
  uint8_t* value_data_;
  int64_t missing_ = 0;
};

/// Takes at most `rows` strings.
class TextWriter {
 public:
  /// The buffer of text starts at `expected_bytes` and doubles.
  TextWriter(size_t rows, size_t expected_bytes, arrow::MemoryPool* pool);

  size_t rows() const { return rows_; }
  size_t bytes() const { return size_; }

  void add(std::string_view text) {
    if (size_ + text.size() > capacity_) grow(size_ + text.size());
    copy(text.data(), text.size(), data_ + size_);
    size_ += text.size();
    array_.values<int32_t>()[++rows_] = static_cast<int32_t>(size_);
  }

  void add_missing() {
    array_.set_missing(rows_);
    array_.values<int32_t>()[++rows_] = static_cast<int32_t>(size_);
  }

  /// Adds `rows` values at less cost than one by one. `present(row)` tells whether a row has one,
  /// and `get(i)` gives each that is, in order. They take `bytes` together.
  template <class Present, class Get>
  void add_many(size_t rows, size_t bytes, Present present, Get get) {
    if (size_ + bytes > capacity_) grow(size_ + bytes);
    // Stores through char* might change any member, so the loop works on locals.
    char* const data = data_;
    int32_t* const ends = array_.values<int32_t>() + rows_ + 1;
    size_t size = size_;
    for (size_t row = 0, taken = 0; row < rows; ++row) {
      if (present(row)) {
        const std::string_view text = get(taken++);
        copy(text.data(), text.size(), data + size);
        size += text.size();
      } else {
        array_.set_missing(rows_ + row);
      }
      ends[row] = static_cast<int32_t>(size);
    }
    size_ = size;
    rows_ += rows;
  }

  void add_unless_empty(std::string_view text) { text.empty() ? add_missing() : add(text); }

  /// `type` is utf8 or binary.
  ArrayPointer finish(const TypePointer& type);

 private:
  // Most categories are short, and two overlapping moves cost less than a call.
  static void copy(const char* from, size_t size, char* to) {
    if (size >= 8 && size <= 16) {
      std::memcpy(to, from, 8);
      std::memcpy(to + size - 8, from + size - 8, 8);
    } else if (size > 0) {
      std::memcpy(to, from, size);
    }
  }

  void grow(size_t needed);

  ArrayWriter array_;
  std::shared_ptr<arrow::ResizableBuffer> text_;
  char* data_;
  size_t capacity_;
  size_t size_ = 0;
  size_t rows_ = 0;
};

}  // namespace headrace
