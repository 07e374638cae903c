// Values as bytes that sort as the values do, so that rows can pass through the external sort.
//
// A value starts with kPresent or kAbsent, so nulls sort last. No value's bytes begin another's.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/builders.h"

namespace headrace {

constexpr char kPresent = 1;
constexpr char kAbsent = 2;
/// A list is kPresent, its items, and this.
constexpr char kEndOfList = 0;

/// Plain values, and lists and structs of them.
bool can_encode(const arrow::DataType& type);

/// What a ValueEncoder gives for a number of that type.
void put_int32(int32_t value, std::string& out);
void put_float32(float value, std::string& out);

class ValueEncoder {
 public:
  /// `array` must outlive this.
  explicit ValueEncoder(const arrow::ArrayData& array);

  void put(int64_t row, std::string& out) const;

 private:
  const arrow::ArrayData& array_;
  int form_;
  size_t width_;
  const uint8_t* validity_;
  std::vector<ValueEncoder> children_;
};

/// Collects values into an array.
class ValueDecoder {
 public:
  explicit ValueDecoder(TypePointer type);

  /// Takes a value off the front of `in`. Throws SnapshotError if none is there.
  void take(std::string_view& in);
  void add_null();
  /// Starts again afterwards.
  ArrayPointer finish();

 private:
  void add_bit(std::string& bits, bool value) const;
  void take_present(std::string_view& in);
  void end_value(bool is_present);

  TypePointer type_;
  int form_;
  size_t width_;
  int64_t rows_ = 0;
  int64_t nulls_ = 0;
  std::string validity_;
  std::string values_;
  std::vector<int32_t> offsets_ = {0};
  std::vector<ValueDecoder> children_;
};

/// The values of one row after another.
class RowEncoder {
 public:
  explicit RowEncoder(std::span<const ArrayPointer> arrays);

  void put(int64_t row, std::string& out) const {
    for (const ValueEncoder& column : columns_) column.put(row, out);
  }

 private:
  std::vector<ValueEncoder> columns_;
};

class RowDecoder {
 public:
  explicit RowDecoder(std::span<const TypePointer> types) : columns_(types.begin(), types.end()) {}

  void add(std::string_view row);
  void add_nulls();
  size_t rows() const { return rows_; }
  /// Of the encoded rows.
  size_t bytes() const { return bytes_; }
  /// Starts again afterwards.
  std::vector<ArrayPointer> finish();

 private:
  std::vector<ValueDecoder> columns_;
  size_t rows_ = 0;
  size_t bytes_ = 0;
};

}  // namespace headrace
