// Hive's partitions: columns whose values are in the names of folders, as in year=2024/part-0.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/builders.h"
#include "data/file_source.h"

namespace headrace {

struct PartitionValue {
  std::string key;
  std::optional<std::string> text;  ///< Nothing for Hive's name for null.
};

/// From the folders of `path` below its first `root_depth`.
std::vector<PartitionValue> partition_values(const std::string& path, size_t root_depth);

/// "key=value/", for a row of an array that was read as kText.
std::string partition_folder(std::string_view key, const arrow::Array& texts, int64_t row);

struct PartitionKey {
  std::string name;
  TypePointer type;
  size_t longest = 0;
  bool has_nulls = false;
};

/// In the order in which they are first seen. A key is text unless every value is written as an
/// integer, a float, a boolean or a date would be, so 007 and 7 stay apart.
std::vector<PartitionKey> find_partition_keys(const FileSet& set);

/// An array of one value, or of one null. Throws a DataError that names `file` if it does not fit.
ArrayPointer partition_array(const PartitionValue& value, const TypePointer& type,
                             const DataFile& file);

}  // namespace headrace
