// Small tables for tests, as a Dataset or as files. Arrow's headers stay out of this one.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "headrace/dataset.h"

namespace headrace::test {

/// NaN and "" are missing.
struct TestColumn {
  std::string name;
  std::variant<std::vector<double>, std::vector<std::string>> values;
};

using TestTable = std::vector<TestColumn>;

Dataset to_dataset(const TestTable& table);

/// Both write the rows from `begin` up to `end`, and make the file's folder if it is missing.
void write_parquet(const TestTable& table, const std::string& path, size_t begin, size_t end,
                   size_t group_rows);
void write_csv(const TestTable& table, const std::string& path, size_t begin, size_t end);

}  // namespace headrace::test
