#include "support/tables.h"

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/c/abi.h>
#include <arrow/c/bridge.h>
#include <arrow/io/file.h>
#include <arrow/json/from_string.h>
#include <fmt/core.h>
#include <parquet/arrow/writer.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "data/arrow_tables.h"

namespace headrace::test {
namespace {

// Arrow's default pool would keep memory, which tests of the budget would see.
arrow::MemoryPool* pool() { return arrow::system_memory_pool(); }

void make_folder_for(const std::string& path) {
  std::filesystem::create_directories(std::filesystem::absolute(path).parent_path());
}

std::shared_ptr<arrow::Array> to_array(const std::vector<double>& values) {
  arrow::DoubleBuilder builder(pool());
  for (const double value : values) {
    PARQUET_THROW_NOT_OK(std::isnan(value) ? builder.AppendNull() : builder.Append(value));
  }
  return builder.Finish().ValueOrDie();
}

std::shared_ptr<arrow::Array> to_array(const std::vector<std::string>& values) {
  arrow::StringBuilder builder(pool());
  for (const std::string& value : values) {
    PARQUET_THROW_NOT_OK(value.empty() ? builder.AppendNull() : builder.Append(value));
  }
  return builder.Finish().ValueOrDie();
}

std::string to_field(double value) { return std::isnan(value) ? "" : fmt::format("{}", value); }

std::string to_field(const std::string& value) {
  if (value.find_first_of(",\"\r\n") == std::string::npos) return value;
  std::string field = "\"";
  for (const char c : value) field.append(c == '"' ? 2 : 1, c);
  return field + '"';
}

}  // namespace

std::shared_ptr<arrow::Table> to_arrow(const TestTable& table) {
  arrow::FieldVector fields;
  arrow::ArrayVector arrays;
  for (const TestColumn& column : table) {
    arrays.push_back(
        std::visit([](const auto& values) { return to_array(values); }, column.values));
    fields.push_back(arrow::field(column.name, arrays.back()->type()));
  }
  return arrow::Table::Make(arrow::schema(fields), arrays);
}

Dataset to_dataset(const std::shared_ptr<arrow::Table>& table) {
  ArrowArrayStream stream;
  PARQUET_THROW_NOT_OK(
      arrow::ExportRecordBatchReader(std::make_shared<arrow::TableBatchReader>(table), &stream));
  return Dataset::from_arrow(&stream);
}

std::shared_ptr<arrow::Array> array_of(const std::shared_ptr<arrow::DataType>& type,
                                       std::string_view json) {
  return arrow::json::ArrayFromJSONString(type, json).ValueOrDie();
}

std::shared_ptr<arrow::Table> table_of(
    const std::vector<std::pair<std::string, std::shared_ptr<arrow::Array>>>& columns) {
  arrow::FieldVector fields;
  arrow::ArrayVector arrays;
  for (const auto& [name, array] : columns) {
    fields.push_back(arrow::field(name, array->type()));
    arrays.push_back(array);
  }
  return arrow::Table::Make(arrow::schema(fields), arrays);
}

std::shared_ptr<arrow::Table> streamed(Dataset data, const Resources& resources) {
  ArrowArrayStream stream;
  Dataset(std::move(data)).to_arrow(&stream, resources);
  PARQUET_ASSIGN_OR_THROW(const auto reader, arrow::ImportRecordBatchReader(&stream));
  PARQUET_ASSIGN_OR_THROW(auto table, reader->ToTable());
  PARQUET_THROW_NOT_OK(table->ValidateFull());
  return table;
}

Dataset to_dataset(const TestTable& table) { return to_dataset(to_arrow(table)); }

void write_parquet(const arrow::Table& table, const std::string& path, size_t group_rows,
                   const std::shared_ptr<parquet::WriterProperties>& properties,
                   const std::shared_ptr<parquet::ArrowWriterProperties>& arrow_properties) {
  make_folder_for(path);
  PARQUET_ASSIGN_OR_THROW(const auto file, arrow::io::FileOutputStream::Open(path));
  parquet::WriterProperties::Builder usual;
  usual.memory_pool(pool())
      ->compression(arrow::Compression::SNAPPY)
      ->max_row_group_length(static_cast<int64_t>(group_rows));
  PARQUET_THROW_NOT_OK(parquet::arrow::WriteTable(
      table, pool(), file, static_cast<int64_t>(group_rows),
      properties ? properties : usual.build(),
      arrow_properties ? arrow_properties
                       : parquet::ArrowWriterProperties::Builder().store_schema()->build()));
  PARQUET_THROW_NOT_OK(file->Close());
}

void write_parquet(const TestTable& table, const std::string& path, size_t begin, size_t end,
                   size_t group_rows) {
  const auto rows =
      to_arrow(table)->Slice(static_cast<int64_t>(begin), static_cast<int64_t>(end - begin));
  write_parquet(*rows, path, group_rows);
}

void write_csv(const TestTable& table, const std::string& path, size_t begin, size_t end) {
  make_folder_for(path);
  std::ofstream out(path, std::ios::binary);
  const auto write_line = [&](const auto& field_of) {
    std::string line;
    for (const TestColumn& column : table) line += field_of(column) + ',';
    line.pop_back();
    out << (line.empty() ? "\"\"" : line) << '\n';
  };
  write_line([](const TestColumn& column) { return to_field(column.name); });
  for (size_t row = begin; row < end; ++row) {
    write_line([&](const TestColumn& column) {
      return std::visit([&](const auto& values) { return to_field(values[row]); }, column.values);
    });
  }
  if (!out.flush()) throw std::runtime_error("Cannot write " + path);
}

}  // namespace headrace::test
