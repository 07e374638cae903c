// Keys for the operators that sort rows: values in the row codec, which sort in their own order.
#pragma once

#include "data/row_codec.h"
#include "data/types.h"
#include "features/workflow/scope.h"

namespace headrace {

/// Text is read in the spelling that all keys have.
inline std::vector<ColumnRequest> key_requests(const OpScope& scope, const NamedColumns& columns) {
  std::vector<ColumnRequest> requests;
  for (const NamedColumn& column : columns) {
    scope.require(column, Wanted::kValues);
    requests.push_back({column.index, arrow::is_binary_like(scope.type(column)->id())
                                          ? Reading::kText
                                          : Reading::kNative});
  }
  return requests;
}

/// Some columns of a batch, in which all that is missing is null, and -0 is 0.
inline Arrays comparable(const Batch& batch, size_t first, size_t count) {
  arrow::MemoryPool* const pool = arrow::system_memory_pool();
  Arrays arrays = columns_of(batch, first, count);
  for (ArrayPointer& array : arrays) {
    const bool is_float =
        array->type_id() == arrow::Type::FLOAT || array->type_id() == arrow::Type::DOUBLE;
    array = is_float ? from_numbers(numbers_of(array, pool), array->type(), pool)
                     : with_nulls(array, pool);
  }
  return arrays;
}

}  // namespace headrace
