// Where a written table goes, and the two formats that it can take.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/budget.h"
#include "data/builders.h"
#include "storage/file_system.h"

namespace headrace {

class Output {
 public:
  /// Bytes appear at `path` all at once, or never. An empty `path` is stdout.
  static std::unique_ptr<Output> open(FileSystem& files, const std::string& path);

  virtual ~Output() = default;
  virtual void write(std::string_view bytes) = 0;
  /// Does the slow part of `commit` ahead of it, where that can be done without the bytes showing.
  virtual void prepare() {}
  /// Removes, for good, the file that `commit` would replace.
  virtual void remove_earlier() {}
  virtual void commit() = 0;
};

[[noreturn]] void refuse_second_run(const std::string& path);

/// Several files cannot change at once. The first goes first and returns last, so that a crash in
/// between leaves a gap that readers notice, and never old files beside new ones.
void commit_together(std::span<Output* const> outputs);

class TableEncoder {
 public:
  virtual ~TableEncoder() = default;
  virtual void write(const arrow::RecordBatch& batch) = 0;
  virtual void finish() = 0;
};

struct RowGroups {
  /// A group ends with the row that brings its values to this size. 0 means `row_group_bytes`.
  size_t bytes = 0;
  /// Unless this is set, and it ends after that many rows. Then twice what it has beyond `bytes`
  /// comes from `budget`.
  int64_t rows = 0;
  Budget* budget = nullptr;
};

/// `output` must outlive the encoder.
std::unique_ptr<TableEncoder> make_csv_encoder(const arrow::Schema& schema, Output& output);
/// The bytes do not depend on how the rows are cut into batches.
std::unique_ptr<TableEncoder> make_parquet_encoder(const std::shared_ptr<arrow::Schema>& schema,
                                                   Output& output, RowGroups groups = {});

/// The values that a Parquet row group of that many columns holds, in bytes.
constexpr size_t row_group_bytes(size_t columns) { return (size_t{3} << 20) + (columns << 16); }

}  // namespace headrace
