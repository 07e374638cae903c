#include "data/row_codec.h"

#include <arrow/array/array_base.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "storage/sorter.h"

namespace headrace {
namespace {

using Type = arrow::Type;

enum Form : uint8_t {
  kNone,
  kNull,
  kBit,
  kUnsigned,
  kSigned,
  kFloat,
  kDecimal,
  kBytes,
  kText,
  kList,
  kFixedList,
  kStruct
};

Form form_of(const arrow::DataType& type) {
  const Type::type id = type.id();
  if (id == Type::NA) return kNull;
  if (id == Type::BOOL) return kBit;
  if (arrow::is_unsigned_integer(id)) return kUnsigned;
  if (arrow::is_floating(id)) return kFloat;
  if (arrow::is_decimal(id)) return kDecimal;
  if (arrow::is_primitive(id) && type.byte_width() <= 8) return kSigned;
  if (id == Type::FIXED_SIZE_BINARY) return kBytes;
  if (arrow::is_binary_like(id)) return kText;
  if (id == Type::LIST || id == Type::MAP) return kList;
  if (id == Type::FIXED_SIZE_LIST) return kFixedList;
  return id == Type::STRUCT ? kStruct : kNone;
}

size_t width_of(const arrow::DataType& type) {
  if (type.id() != Type::FIXED_SIZE_LIST) return std::max(type.byte_width(), 0);
  return static_cast<const arrow::FixedSizeListType&>(type).list_size();
}

// A zero byte in text is followed by 0xFF, and the one that ends it by 1.
void put_text(std::string_view text, std::string& out) {
  for (size_t zero = 0; (zero = text.find('\0')) != std::string_view::npos;) {
    out.append(text.substr(0, zero + 1)).push_back('\xFF');
    text.remove_prefix(zero + 1);
  }
  out.append(text).append("\0\1", 2);
}

std::string_view take_bytes(std::string_view& in, size_t count) {
  if (count > in.size()) fail<SnapshotError>("A stored row is not valid: it ends too soon.");
  const std::string_view taken = in.substr(0, count);
  in.remove_prefix(count);
  return taken;
}

// With a width that the compiler knows, for the usual ones.
void put_number(int form, size_t width, const char* value, std::string& out) {
  uint64_t bits = 0;
  width == 8 ? std::memcpy(&bits, value, 8) : std::memcpy(&bits, value, width);
  const uint64_t sign = uint64_t{1} << (8 * width - 1);
  if (form != kUnsigned) bits = form == kFloat && (bits & sign) != 0 ? ~bits : bits ^ sign;
  put_ordered(bits, out, width);
}

}  // namespace

bool can_encode(const arrow::DataType& type) {
  const auto can_encode_field = [](const auto& field) { return can_encode(*field->type()); };
  return form_of(type) != kNone && std::ranges::all_of(type.fields(), can_encode_field);
}

void put_int32(int32_t value, std::string& out) {
  out.push_back(kPresent);
  put_number(kSigned, sizeof value, reinterpret_cast<const char*>(&value), out);
}

void put_float32(float value, std::string& out) {
  out.push_back(kPresent);
  put_number(kFloat, sizeof value, reinterpret_cast<const char*>(&value), out);
}

ValueEncoder::ValueEncoder(const arrow::ArrayData& array)
    : array_(array),
      form_(form_of(*array.type)),
      width_(width_of(*array.type)),
      validity_(form_ != kNull && array.MayHaveNulls() ? array.buffers[0]->data() : nullptr) {
  HEADRACE_CHECK(form_ != kNone);
  for (const auto& child : array.child_data) children_.emplace_back(*child);
}

void ValueEncoder::put(int64_t row, std::string& out) const {
  row += array_.offset;
  if (form_ == kNull || (validity_ != nullptr && !arrow::bit_util::GetBit(validity_, row))) {
    return out.push_back(kAbsent);
  }
  out.push_back(kPresent);
  if (form_ == kStruct) {
    for (const ValueEncoder& child : children_) child.put(row, out);
    return;
  }
  if (form_ == kFixedList) {
    for (size_t i = 0; i < width_; ++i) children_[0].put(row * width_ + i, out);
    return;
  }
  const char* values = array_.GetValues<char>(1, 0);
  const auto* offsets = array_.GetValues<int32_t>(1, 0);
  switch (form_) {
    case kBit:
      return out.push_back(arrow::bit_util::GetBit(array_.GetValues<uint8_t>(1, 0), row) ? 1 : 0);
    case kDecimal:
      out.append(std::reverse_iterator(values + (row + 1) * width_),
                 std::reverse_iterator(values + row * width_));
      out[out.size() - width_] ^= '\x80';
      return;
    case kBytes:
      out.append(values + row * width_, width_);
      return;
    case kText:
      values = array_.GetValues<char>(2, 0);
      return put_text({values + offsets[row], values + offsets[row + 1]}, out);
    case kList:
      for (int32_t i = offsets[row]; i < offsets[row + 1]; ++i) children_[0].put(i, out);
      return out.push_back(kEndOfList);
    default:
      return put_number(form_, width_, values + row * width_, out);
  }
}

ValueDecoder::ValueDecoder(TypePointer type)
    : type_(std::move(type)), form_(form_of(*type_)), width_(width_of(*type_)) {
  HEADRACE_CHECK(form_ != kNone);
  for (const auto& field : type_->fields()) children_.emplace_back(field->type());
}

void ValueDecoder::add_bit(std::string& bits, bool value) const {
  if (rows_ % 8 == 0) bits.push_back(0);
  bits.back() = static_cast<char>(bits.back() | (value ? 1 : 0) << rows_ % 8);
}

void ValueDecoder::end_value(bool is_present) {
  add_bit(validity_, is_present);
  ++rows_;
  if (form_ != kText && form_ != kList) return;
  const size_t end = form_ == kText ? values_.size() : children_[0].rows_;
  if (std::cmp_greater(end, std::numeric_limits<int32_t>::max())) {
    fail<DataError>("A few rows of one column hold more than 2GiB. Leave that column out.");
  }
  offsets_.push_back(static_cast<int32_t>(end));
}

void ValueDecoder::add_null() {
  if (form_ == kBit) add_bit(values_, false);
  if (form_ == kFixedList || form_ == kStruct) {
    for (ValueDecoder& child : children_) {
      for (size_t i = 0; i < (form_ == kStruct ? 1 : width_); ++i) child.add_null();
    }
  } else {
    values_.append(width_, '\0');
  }
  ++nulls_;
  end_value(false);
}

void ValueDecoder::take(std::string_view& in) {
  if (take_bytes(in, 1)[0] != kPresent || form_ == kNull) return add_null();
  take_present(in);
  end_value(true);
}

void ValueDecoder::take_present(std::string_view& in) {
  if (form_ == kUnsigned || form_ == kSigned || form_ == kFloat) {
    const std::string_view bytes = take_bytes(in, width_);
    uint64_t bits = width_ == 8 ? get_ordered(bytes) : get_ordered(bytes, width_);
    const uint64_t sign = uint64_t{1} << (8 * width_ - 1);
    if (form_ != kUnsigned) bits = form_ == kFloat && (bits & sign) == 0 ? ~bits : bits ^ sign;
    values_.append(reinterpret_cast<const char*>(&bits), width_);
  } else if (form_ == kBit) {
    add_bit(values_, take_bytes(in, 1)[0] != 0);
  } else if (form_ == kDecimal) {
    const std::string_view bytes = take_bytes(in, width_);
    values_.append(bytes.rbegin(), bytes.rend()).back() ^= '\x80';
  } else if (form_ == kBytes) {
    values_.append(take_bytes(in, width_));
  } else if (form_ == kText) {
    for (bool goes_on = true; goes_on;) {
      values_.append(take_bytes(in, in.find('\0')));
      goes_on = take_bytes(in, 2)[1] != 1;
      if (goes_on) values_.push_back('\0');
    }
  } else if (form_ == kList) {
    while (!in.starts_with(kEndOfList)) children_[0].take(in);
    in.remove_prefix(1);
  } else {
    for (ValueDecoder& child : children_) {
      for (size_t i = 0; i < (form_ == kStruct ? 1 : width_); ++i) child.take(in);
    }
  }
}

ArrayPointer ValueDecoder::finish() {
  arrow::BufferVector buffers = {nullptr};
  if (nulls_ > 0 && form_ != kNull) buffers[0] = arrow::Buffer::FromString(std::move(validity_));
  if (form_ == kText || form_ == kList) {
    buffers.push_back(arrow::Buffer::FromVector(std::move(offsets_)));
  }
  const size_t last_bytes = values_.size();
  if (form_ != kNull && form_ < kList) {
    values_.reserve(32);  // On the heap, where it is aligned for any type.
    buffers.push_back(arrow::Buffer::FromString(std::move(values_)));
  }
  arrow::ArrayDataVector children;
  for (ValueDecoder& child : children_) children.push_back(child.finish()->data());
  const auto data = arrow::ArrayData::Make(type_, rows_, buffers, std::move(children), nulls_);
  *this = ValueDecoder(type_);
  values_.reserve(last_bytes);
  return arrow::MakeArray(data);
}

RowEncoder::RowEncoder(std::span<const ArrayPointer> arrays) {
  for (const ArrayPointer& array : arrays) columns_.emplace_back(*array->data());
}

void RowDecoder::add(std::string_view row) {
  ++rows_;
  bytes_ += row.size();
  for (ValueDecoder& column : columns_) column.take(row);
}

void RowDecoder::add_nulls() {
  ++rows_;
  for (ValueDecoder& column : columns_) column.add_null();
}

std::vector<ArrayPointer> RowDecoder::finish() {
  rows_ = 0;
  bytes_ = 0;
  std::vector<ArrayPointer> arrays;
  arrays.reserve(columns_.size());
  for (ValueDecoder& column : columns_) arrays.push_back(column.finish());
  return arrays;
}

}  // namespace headrace
