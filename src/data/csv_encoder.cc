#include <arrow/record_batch.h>

#include <functional>

#include "core/text.h"
#include "data/output.h"
#include "data/source.h"
#include "data/visit.h"

namespace headrace {
namespace {

constexpr size_t kFlushBytes = size_t{256} << 10;

// Quotes also keep empty text, and words such as NA, from being read back as missing.
void append_text(std::string_view text, std::string& out) {
  const auto is_special = [](char c) { return c == ',' || c == '"' || c == '\n' || c == '\r'; };
  if (!is_null_word(trim(text)) && std::ranges::none_of(text, is_special)) {
    out += text;
    return;
  }
  out += '"';
  for (const char c : text) out.append(c == '"' ? 2 : 1, c);
  out += '"';
}

using FieldWriter = std::function<void(int64_t row, std::string& out)>;

FieldWriter field_writer(const arrow::Array& array) {
  const arrow::DataType& type = *array.type();
  if (type.id() == arrow::Type::NA) return [](int64_t, std::string&) {};
  const Presence present(array);
  if (arrow::is_time(type.id())) {
    return [present, ticks = detail::Ticks(array)](int64_t row, std::string& out) {
      SpellBuffer buffer;
      if (!present(row)) return;
      const std::string_view text = spell(ticks(row), buffer, /*always_time=*/true);
      out += text.substr(text.find(' ') + 1);
    };
  }
  const auto* timestamp = dynamic_cast<const arrow::TimestampType*>(&type);
  const char* zone = timestamp != nullptr && !timestamp->timezone().empty() ? "Z" : "";
  return visit_values(array, [&](auto get) -> FieldWriter {
    return [=](int64_t row, std::string& out) {
      if (!present(row)) return;
      SpellBuffer buffer;
      using Value = decltype(get(row));
      if constexpr (std::is_same_v<Value, std::string_view>) {
        append_text(get(row), out);
      } else if constexpr (std::is_same_v<Value, DecimalText>) {
        out += get(row).digits;
      } else if constexpr (std::is_same_v<Value, Moment>) {
        out.append(spell(get(row), buffer, timestamp != nullptr)).append(zone);
      } else if constexpr (std::is_same_v<Value, bool>) {
        out += spell(get(row));
      } else {
        out += spell(get(row), buffer);
      }
    };
  });
}

class CsvEncoder final : public TableEncoder {
 public:
  CsvEncoder(const arrow::Schema& schema, Output& output) : output_(output) {
    for (const auto& field : schema.fields()) {
      if (is_nested(column_type_of(*field->type()))) {
        fail<DataError>("Column {} has type {}, which CSV cannot hold. Write Parquet instead.",
                        quote(field->name()), quote(field->type()->ToString()));
      }
      if (!text_.empty()) text_ += ',';
      append_text(field->name(), text_);
    }
    text_ += '\n';
  }

  void write(const arrow::RecordBatch& batch) override {
    std::vector<FieldWriter> fields;
    for (const ArrayPointer& column : batch.columns()) fields.push_back(field_writer(*column));
    for (int64_t row = 0; row < batch.num_rows(); ++row) {
      const size_t begin = text_.size();
      for (size_t i = 0; i < fields.size(); ++i) {
        if (i > 0) text_ += ',';
        fields[i](row, text_);
      }
      if (text_.size() == begin) text_ += "\"\"";  // Readers skip blank lines.
      text_ += '\n';
      if (text_.size() >= kFlushBytes) finish();
    }
  }

  void finish() override {
    output_.write(text_);
    text_.clear();
  }

 private:
  Output& output_;
  std::string text_;
};

}  // namespace

std::unique_ptr<TableEncoder> make_csv_encoder(const arrow::Schema& schema, Output& output) {
  return std::make_unique<CsvEncoder>(schema, output);
}

}  // namespace headrace
