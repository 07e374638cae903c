// Reads a chunk of strings as codes into its dictionary, for `ColumnRequest::may_be_coded`.
#pragma once

#include <memory>

#include "core/budget.h"
#include "data/builders.h"

namespace parquet {
class ColumnReader;
class RowGroupReader;
}  // namespace parquet

namespace headrace {

class CodeDecoder {
 public:
  /// For the dictionary, and what its taker may keep for each entry.
  static constexpr size_t kMostBytes = 1536 * kKiB;

  /// Null unless all pages of the chunk use a dictionary that is small enough.
  static std::unique_ptr<CodeDecoder> open(parquet::RowGroupReader& group, int leaf,
                                           arrow::MemoryPool* pool);

  ArrayPointer next(size_t rows);

 private:
  std::shared_ptr<parquet::ColumnReader> column_;
  ArrayPointer dictionary_;
  arrow::MemoryPool* pool_ = nullptr;
};

}  // namespace headrace
