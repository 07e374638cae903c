#include "model/input_values.h"

#include <arrow/array/array_nested.h>

#include "data/convert.h"
#include "features/survey.h"
#include "features/workflow/arrays.h"

namespace headrace {

ColumnRequest request_for(Source& source, const InputColumn& input) {
  const size_t index = source.index_of(input.name, "feature");
  const bool is_list =
      input.kind == InputKind::kList && source.schema()[index].type == ColumnType::kList;
  const ColumnRequest request{index, is_list                            ? Reading::kNative
                                     : input.kind == InputKind::kNumber ? Reading::kNumber
                                                                        : Reading::kText};
  check_readable(source, {&request, 1});
  return request;
}

void InputValues::read(const Batch& batch, size_t column, InputKind kind) {
  const size_t rows = batch.rows();
  if (kind == InputKind::kNumber) {
    numbers.resize(rows);
    return batch.numbers(column, numbers);
  }
  if (kind == InputKind::kCategory) {
    keys.resize(rows);
    return read_keys(batch, column, Reading::kText, 0, {}, keys);
  }
  arrow::MemoryPool* pool = arrow::system_memory_pool();
  const ArrayPointer array = column_of(batch, column);
  const ArrayPointer items = as_text(items_of(array, pool), pool);
  keys.resize(items->length());
  read_keys(batch_of({items}, keys.size()), 0, Reading::kText, 0, {}, keys);
  const auto* lists = dynamic_cast<const arrow::ListArray*>(array.get());
  const auto* fixed = dynamic_cast<const arrow::FixedSizeListArray*>(array.get());
  if (lists == nullptr && fixed == nullptr) std::erase(keys, kMissingKey);
  offsets.assign(1, 0);
  for (int64_t row = 0; row < array->length(); ++row) {
    offsets.push_back(offsets.back() + (array->IsNull(row) ? 0
                                        : lists != nullptr ? lists->value_length(row)
                                        : fixed != nullptr ? fixed->value_length()
                                                           : 1));
  }
}

}  // namespace headrace
