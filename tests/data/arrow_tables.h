// Arrow tables of any type, for the tests of the data layer itself.
#pragma once

#include <arrow/array/array_base.h>
#include <arrow/table.h>
#include <parquet/properties.h>

#include <string>

#include "support/tables.h"

namespace headrace::test {

std::shared_ptr<arrow::Table> to_arrow(const TestTable& table);
Dataset to_dataset(const std::shared_ptr<arrow::Table>& table);

/// From values in JSON, such as "[1, null]".
std::shared_ptr<arrow::Array> array_of(const std::shared_ptr<arrow::DataType>& type,
                                       std::string_view json);
std::shared_ptr<arrow::Table> table_of(
    const std::vector<std::pair<std::string, std::shared_ptr<arrow::Array>>>& columns);

/// Reads all that `Dataset::to_arrow` streams, once the Dataset is gone. Throws its error.
std::shared_ptr<arrow::Table> streamed(Dataset data, const Resources& resources = {.quiet = true});

void write_parquet(
    const arrow::Table& table, const std::string& path, size_t group_rows,
    const std::shared_ptr<parquet::WriterProperties>& properties = nullptr,
    const std::shared_ptr<parquet::ArrowWriterProperties>& arrow_properties = nullptr);

}  // namespace headrace::test
