#include "data/parquet_codes.h"

#include <arrow/array/array_dict.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>

#include <algorithm>
#include <array>
#include <span>

#include "data/convert.h"

namespace headrace {

std::unique_ptr<CodeDecoder> CodeDecoder::open(parquet::RowGroupReader& group, int leaf,
                                               arrow::MemoryPool* pool) {
  auto column = group.ColumnWithExposeEncoding(leaf, parquet::ExposedEncoding::DICTIONARY);
  if (column->type() != parquet::Type::BYTE_ARRAY ||
      column->GetExposedEncoding() != parquet::ExposedEncoding::DICTIONARY)
    return nullptr;
  const parquet::ByteArray* first = nullptr;
  int32_t count = 0;
  int64_t none = 0;
  static_cast<parquet::ByteArrayReader&>(*column).ReadBatchWithDictionary(
      0, nullptr, nullptr, nullptr, &none, &first, &count);
  const std::span<const parquet::ByteArray> entries(first, count);
  size_t bytes = 0;
  for (const parquet::ByteArray& entry : entries) bytes += entry.len;
  if (entries.empty() || bytes + entries.size() * (sizeof(int32_t) + sizeof(int64_t)) > kMostBytes)
    return nullptr;
  TextWriter out(entries.size() + 1, bytes, pool);
  for (const parquet::ByteArray& entry : entries)
    out.add({reinterpret_cast<const char*>(entry.ptr), entry.len});
  out.add_missing();
  auto decoder = std::make_unique<CodeDecoder>();
  decoder->column_ = std::move(column);
  decoder->dictionary_ = as_text(out.finish(arrow::binary()), pool);
  decoder->pool_ = pool;
  return decoder;
}

ArrayPointer CodeDecoder::next(size_t rows) {
  constexpr size_t kRun = 1024;
  const auto missing = static_cast<uint32_t>(dictionary_->length() - 1);
  ArrayWriter out(rows, rows * sizeof(int32_t), pool_);
  std::array<int16_t, kRun> levels{};
  std::array<int32_t, kRun> codes{};
  levels.fill(1);  // A required column has none of its own.
  for (size_t row = 0; row < rows;) {
    int64_t values = 0;
    const int64_t read = static_cast<parquet::ByteArrayReader&>(*column_).ReadBatchWithDictionary(
        static_cast<int64_t>(std::min(rows - row, kRun)), levels.data(), nullptr, codes.data(),
        &values, nullptr, nullptr);
    int32_t* const to = out.values<int32_t>() + row;
    int64_t taken = 0;
    bool is_wrong = false;
    for (int64_t i = 0; i < read; ++i) {
      const bool is_present = levels[i] != 0;
      const auto code = static_cast<uint32_t>(codes[taken]);
      is_wrong |= is_present & (code >= missing);
      to[i] = static_cast<int32_t>(is_present ? code : missing);
      taken += is_present ? 1 : 0;
    }
    if (read == 0 || is_wrong || taken != values)
      throw parquet::ParquetException("a page lacks some values");
    row += read;
  }
  return std::make_shared<arrow::DictionaryArray>(
      arrow::dictionary(arrow::int32(), dictionary_->type()), out.finish(arrow::int32(), rows),
      dictionary_);
}

}  // namespace headrace
