// A source that shows some rows of another, in their order. A rule says which.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/source.h"

namespace headrace {

/// Thread-safe once it is prepared.
class RowRule {
 public:
  virtual ~RowRule() = default;

  /// Completes "'a.csv' (...)" in messages.
  virtual std::string description() const = 0;
  /// Differs between rules that may choose differently.
  virtual uint64_t fingerprint() const = 0;
  virtual bool needs_scan() const { return false; }

  /// How many rows it keeps of each piece of `source`, which is prepared.
  virtual std::vector<uint64_t> prepare(Context& context, Source& source) = 0;

  /// What it needs to see of each row, and the memory that looking takes.
  virtual std::span<const ColumnRequest> columns() const { return {}; }
  virtual size_t memory_bytes() const { return 0; }
  /// Appends the rows of `batch` that it keeps. Its `columns()` start at `first_column`.
  virtual void choose(const Batch& batch, size_t first_column,
                      std::vector<int32_t>& rows) const = 0;
};

std::shared_ptr<Source> make_row_view(std::shared_ptr<Source> source,
                                      std::unique_ptr<RowRule> rule);

}  // namespace headrace
