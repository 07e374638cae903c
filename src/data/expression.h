// Expressions, checked against a table and evaluated a batch at a time.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/builders.h"
#include "data/source.h"
#include "headrace/expression.h"

namespace headrace {

struct Expression::Node {
  std::string operation;
  Value value;
  std::vector<Expression> operands;
  int depth = 1;
};

/// As Python would write it. Different expressions give different text.
std::string to_string(const Expression& expression);

/// Throws a DataError if `expression` names a column that `source` lacks.
void check_columns(const Expression& expression, Source& source);

/// An expression that is bound to the columns of a table. Thread-safe.
class Formula {
 public:
  /// Throws a DataError for operands of the wrong type. `source` must have its schema.
  Formula(const Expression& expression, Source& source);
  ~Formula();

  const std::vector<ColumnRequest>& columns() const { return columns_; }
  /// Throws a DataError unless it is true, false or missing for each row.
  void require_condition() const;
  /// Boolean, int64 or float64. Throws a DataError if it gives text.
  TypePointer type() const;
  /// What `find_rows` and `compute` hold beside their results.
  size_t memory_bytes() const;

  /// Appends the rows of `batch` for which it is true. Its `columns()` start at `first_column`.
  void find_rows(const Batch& batch, size_t first_column, std::vector<int32_t>& rows) const;

  /// `batch` has the `columns()`.
  ArrayPointer compute(const Batch& batch, arrow::MemoryPool* pool) const;

  struct Term;

 private:
  Expression expression_;
  std::vector<ColumnRequest> columns_;
  std::unique_ptr<const Term> root_;
};

}  // namespace headrace
