// Turning the fields of one CSV column into an Arrow array.
#pragma once

#include <memory>

#include "data/batch.h"
#include "data/csv_types.h"

namespace headrace {

class CsvColumnBuilder {
 public:
  /// For at most `rows` values. `column` must outlive the builder.
  static std::unique_ptr<CsvColumnBuilder> make(const CsvColumn& column, Reading reading,
                                                size_t rows, size_t expected_text_bytes,
                                                arrow::MemoryPool* pool);
  /// Whether its array holds strings.
  static bool makes_text(const CsvColumn& column, Reading reading);

  virtual ~CsvColumnBuilder() = default;

  /// Adds `fields[i * stride]` for each `i` below `rows`. Returns the first `i` whose value is not
  /// of the kind needed, or `rows`.
  virtual size_t add(const CsvField* fields, size_t stride, size_t rows) = 0;
  virtual ArrayPointer finish() = 0;
};

}  // namespace headrace
