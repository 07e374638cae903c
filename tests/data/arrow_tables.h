// Arrow tables of any type, for the tests of the data layer itself.
#pragma once

#include <arrow/table.h>
#include <parquet/properties.h>

#include <string>

#include "support/tables.h"

namespace headrace::test {

std::shared_ptr<arrow::Table> to_arrow(const TestTable& table);
Dataset to_dataset(const std::shared_ptr<arrow::Table>& table);

void write_parquet(const arrow::Table& table, const std::string& path, size_t group_rows,
                   const std::shared_ptr<parquet::WriterProperties>& properties = nullptr,
                   const std::shared_ptr<parquet::ArrowWriterProperties>& arrow_properties = nullptr);

}  // namespace headrace::test
