#include "data/csv_columns.h"

#include <arrow/array/array_base.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "data/csv_digits.h"
#include "data/text_form.h"
#include "data/values.h"

namespace headrace {
namespace {

bool is_missing(std::string_view trimmed) { return is_null_word(trimmed) || trimmed == "None"; }

// Missing values are NaN, and also null if they are to be seen by others.
class NumberBuilder final : public CsvColumnBuilder {
 public:
  NumberBuilder(NumberStyle style, bool native, size_t rows, arrow::MemoryPool* pool)
      : style_(style), native_(native), out_(rows, rows * sizeof(double), pool) {}

  size_t add(const CsvField* fields, size_t stride, size_t rows) override {
    double* numbers = out_.values<double>() + rows_;
    const bool points = style_ != NumberStyle::kDecimalComma;
    for (size_t i = 0; i < rows; ++i) {
      const CsvField& field = fields[i * stride];
      const ShortNumber quick(field);
      if (quick.is_valid() && (points || !quick.has_point()) && quick.to_double(numbers[i]))
        continue;
      const auto number = field.size == 0 ? std::nan("")
                          : style_ == NumberStyle::kPlain
                              ? parse_as_number(field.text())
                              : parse_as_number(to_plain_number(field.text(), style_));
      if (!number) return i;
      numbers[i] = *number;
      if (native_ && std::isnan(*number)) out_.set_missing(rows_ + i);
    }
    rows_ += rows;
    return rows;
  }

  ArrayPointer finish() override { return out_.finish(arrow::float64(), rows_); }

 private:
  NumberStyle style_;
  bool native_;
  ArrayWriter out_;
  size_t rows_ = 0;
};

class TextBuilder final : public CsvColumnBuilder {
 public:
  TextBuilder(const CsvColumn& column, bool native, size_t rows, size_t bytes,
              arrow::MemoryPool* pool)
      : column_(column), native_(native), out_(rows, bytes, pool) {}

  size_t add(const CsvField* fields, size_t stride, size_t rows) override {
    const bool typed = column_.type != ColumnType::kText;
    SpellBuffer buffer;
    for (size_t i = 0; i < rows; ++i) {
      const CsvField& field = fields[i * stride];
      const std::string_view text = field.text();
      if (typed) {
        add_typed(trim(text), buffer);
      } else if (text.empty() || (field.quoted == 0 && is_null_field(text))) {
        out_.add_missing();
      } else {
        out_.add_unless_empty(native_ || !may_be_respelled(text) ? text : respell(text, buffer));
      }
    }
    return rows;
  }

  ArrayPointer finish() override { return out_.finish(native_ ? column_.native : arrow::binary()); }

 private:
  static bool is_null_field(std::string_view text) {
    if (text.size() > 4 && text.front() > ' ' && text.back() > ' ') return false;
    const std::string_view word = trim(text);
    return !word.empty() && is_null_word(word);
  }

  void add_typed(std::string_view text, SpellBuffer& buffer) {
    if (is_missing(text)) return out_.add_missing();
    if (native_ || column_.style == NumberStyle::kAmbiguous) return out_.add(text);
    if (column_.type != ColumnType::kInteger && column_.type != ColumnType::kFloat) {
      return out_.add(respell(text, buffer));
    }
    if (column_.style == NumberStyle::kPlain) return add_number(text, buffer);
    add_number(to_plain_number(text, column_.style), buffer);
  }

  // Integers keep all their digits, which a double would not.
  void add_number(std::string_view text, SpellBuffer& buffer) {
    if (text[0] == '+') text.remove_prefix(1);
    while (column_.type == ColumnType::kInteger && text.size() > 1 && text[0] == '0') {
      text.remove_prefix(1);
    }
    if (text.ends_with(".0")) text = respell(text, buffer);
    const bool whole = !text.empty() && text != "-0" &&
                       std::all_of(text.begin() + (text[0] == '-' ? 1 : 0), text.end(), is_digit);
    const auto number = whole ? std::nullopt : parse_number(text);
    out_.add(number ? spell(*number, buffer) : text);
  }

  const CsvColumn& column_;
  bool native_;
  TextWriter out_;
};

// Booleans, integers, dates and timestamps in their own Arrow types.
class NativeBuilder final : public CsvColumnBuilder {
 public:
  NativeBuilder(TypePointer type, size_t rows, arrow::MemoryPool* pool)
      : type_(std::move(type)), out_(rows, rows * sizeof(int64_t), pool) {
    std::fill_n(out_.values<int64_t>(), rows, 0);
  }

  size_t add(const CsvField* fields, size_t stride, size_t rows) override {
    const bool integers = type_->id() == arrow::Type::INT64;
    for (size_t i = 0; i < rows; ++i, ++rows_) {
      if (integers && store_quickly(fields[i * stride])) continue;
      const std::string_view text = trim(fields[i * stride].text());
      if (is_missing(text)) {
        out_.set_missing(rows_);
      } else if (!store(text)) {
        return i;
      }
    }
    return rows;
  }

  ArrayPointer finish() override {
    if (type_->id() != arrow::Type::NA) return out_.finish(type_, rows_);
    return std::make_shared<arrow::NullArray>(rows_);
  }

 private:
  template <class T>
  bool store_integer(std::string_view text) {
    const char* end = text.data() + text.size();
    const auto result =
        std::from_chars(text.data() + (text[0] == '+' ? 1 : 0), end, out_.values<T>()[rows_]);
    return result.ec == std::errc() && result.ptr == end;
  }

  // Most integers are short.
  bool store_quickly(const CsvField& field) {
    const ShortNumber number(field);
    double value = 0;
    if (!number.is_valid() || number.has_point() || !number.to_double(value)) return false;
    out_.values<int64_t>()[rows_] = static_cast<int64_t>(value);
    return true;
  }

  bool store(std::string_view text) {
    if (type_->id() == arrow::Type::INT64) return store_integer<int64_t>(text);
    if (type_->id() == arrow::Type::UINT64) return store_integer<uint64_t>(text);
    if (type_->id() == arrow::Type::BOOL) {
      const auto flag = parse_boolean(text);
      if (flag == true) out_.values<uint8_t>()[rows_ / 8] |= 1U << rows_ % 8;
      return flag.has_value();
    }
    const auto moment = parse_moment(text);
    if (moment && type_->id() == arrow::Type::DATE32) {
      out_.values<int32_t>()[rows_] = static_cast<int32_t>(moment->seconds / kSecondsPerDay);
    } else if (moment) {
      out_.values<int64_t>()[rows_] = moment->seconds * 1'000'000 + moment->nanoseconds / 1000;
    }
    return moment.has_value();
  }

  TypePointer type_;
  ArrayWriter out_;
  size_t rows_ = 0;
};

// Gives another builder dates in the standard spelling, or text in UTF-8.
class RewritingBuilder final : public CsvColumnBuilder {
 public:
  RewritingBuilder(DateOrders date_order, std::unique_ptr<CsvColumnBuilder> next)
      : date_order_(date_order), next_(std::move(next)) {}

  size_t add(const CsvField* fields, size_t stride, size_t rows) override {
    for (size_t i = 0; i < rows; ++i) {
      const CsvField& field = fields[i * stride];
      text_.clear();
      const auto date =
          date_order_ != 0 ? parse_spelled_date(trim(field.text()), date_order_) : std::nullopt;
      SpellBuffer buffer;
      append_as_utf8(date ? spell(date->moment, buffer) : field.text(), text_);
      const auto size = static_cast<uint32_t>(text_.size());
      text_.append(32, '\0');
      const CsvField rewritten{text_.data(), size, field.quoted};
      if (next_->add(&rewritten, 1, 1) == 0) return i;
    }
    return rows;
  }

  ArrayPointer finish() override { return next_->finish(); }

 private:
  DateOrders date_order_;
  std::unique_ptr<CsvColumnBuilder> next_;
  std::string text_;
};

}  // namespace

bool CsvColumnBuilder::makes_text(const CsvColumn& column, Reading reading) {
  return reading == Reading::kText ||
         (reading == Reading::kNative && arrow::is_binary_like(column.native->id()));
}

std::unique_ptr<CsvColumnBuilder> CsvColumnBuilder::make(const CsvColumn& column, Reading reading,
                                                         size_t rows, size_t expected_text_bytes,
                                                         arrow::MemoryPool* pool) {
  const bool native = reading == Reading::kNative;
  std::unique_ptr<CsvColumnBuilder> builder;
  if (makes_text(column, reading)) {
    builder = std::make_unique<TextBuilder>(column, native, rows, expected_text_bytes, pool);
  } else if (!native || column.type == ColumnType::kFloat) {
    builder = std::make_unique<NumberBuilder>(column.style, native, rows, pool);
  } else {
    builder = std::make_unique<NativeBuilder>(column.native, rows, pool);
  }
  if (column.date_order == 0 && !column.is_windows_1252) return builder;
  return std::make_unique<RewritingBuilder>(column.date_order, std::move(builder));
}

}  // namespace headrace
