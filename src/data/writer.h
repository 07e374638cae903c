// Writing a table for other tools to read.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/source.h"

namespace headrace {

/// A computed column: one double a row or, if it has `levels`, one index into them.
struct OutputColumn {
  std::string name;
  std::vector<std::string> levels;
  /// What the levels are written as: kText, or kBoolean, kInteger or kFloat parsed from them.
  ColumnType level_type = ColumnType::kText;
};

/// Row `i` is at `numbers[i * stride]`, or at `indexes[i]` for a column with levels.
struct OutputValues {
  const double* numbers = nullptr;
  size_t stride = 1;
  const int32_t* indexes = nullptr;
};

/// Writes columns copied from a source, followed by computed ones. Reserves its own memory.
class TableWriter {
 public:
  /// `path` ends in .csv or .parquet, or is empty for CSV on stdout. `source` must be prepared.
  static std::unique_ptr<TableWriter> open(Context& context, const std::string& path,
                                           const Source& source,
                                           std::span<const ColumnRequest> copied,
                                           std::vector<OutputColumn> computed);
  /// Throws OptionError for a path that `open` would not take.
  static void check_path(const std::string& path);
  /// What `open` reserves for a table of that many columns.
  static size_t memory_bytes(const std::string& path, size_t columns);

  /// Without `finish`, leaves no file, and an older one at the path stays as it was.
  virtual ~TableWriter() = default;

  /// `copied` is null if no column is copied, and otherwise has `rows` rows.
  virtual void write(size_t rows, const Batch* copied, std::span<const OutputValues> computed) = 0;
  virtual void finish() = 0;
};

}  // namespace headrace
