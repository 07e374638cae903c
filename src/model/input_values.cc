#include "model/input_values.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "data/convert.h"
#include "data/types.h"
#include "data/vectors.h"
#include "features/survey.h"
#include "features/workflow/arrays.h"

namespace headrace {
namespace {

void check_holds_vectors(const Source& source, size_t index) {
  const Column& column = source.schema()[index];
  if (column.type == ColumnType::kVector || column.type == ColumnType::kNull) return;
  std::string found(to_string(column.type));
  if (column.type == ColumnType::kList) {
    const ColumnType item = column_type_of(*item_type_of(source.native_type(index)));
    if (item <= ColumnType::kFloat || item == ColumnType::kNull) return;
    found += fmt::format(" of {}", to_string(item));
  }
  fail<DataError>(
      "Column {} of {} has type {}, but must hold a vector in each row. Pass a sparse matrix, "
      "Spark's vectors or lists of numbers.",
      quote(column.name), source.description(), found);
}

// What a column of lists becomes in a CSV file. Each would count as one item that was never seen.
void refuse_spelled_lists(const Batch& batch, size_t column) {
  if (!arrow::is_binary_like(column_of(batch, column)->type_id())) return;
  const TextColumn text = batch.text(column);
  for (size_t row = 0; row < batch.rows(); ++row) {
    if (text.is_missing(row) || !text[row].starts_with('[') || !text[row].ends_with(']')) continue;
    fail<DataError>(
        "Row {} of the data: column {} holds the text {}, where a list is needed. Pass real lists, "
        "in Parquet or a frame.",
        batch.first_row + row + 1, quote(batch.data->column_name(static_cast<int>(column))),
        quote(text[row]));
  }
}

// Fills InputValues with the vectors, or the lists of numbers, of one column of a batch.
class VectorReader {
 public:
  VectorReader(const Batch& batch, size_t column, InputValues& out)
      : batch_(batch), column_(column), array_(column_of(batch, column)), out_(out) {}

  void read() {
    out_.keys.clear();
    out_.numbers.clear();
    out_.offsets.assign(batch_.rows() + 1, 0);
    out_.shortest = UINT64_MAX;
    out_.longest = 0;
    if (array_->type_id() == arrow::Type::NA) return;
    std::optional<VectorColumn> vectors;
    if (array_->type_id() == arrow::Type::STRUCT) vectors.emplace(*array_);
    const ListColumn lists = vectors ? vectors->values : ListColumn(*array_);
    const int64_t first = lists.start(0);
    const ArrayPointer items =
        as_numbers(lists.values().Slice(first, lists.start(array_->length()) - first),
                   arrow::system_memory_pool());
    out_.keys.reserve(items->length());
    out_.numbers.reserve(items->length());
    for (int64_t row = 0; row < array_->length(); ++row) {
      if (array_->IsValid(row)) {
        if (vectors && !vectors->is_sound(row)) refuse(row, VectorColumn::kUnsound);
        if (const uint64_t size = vectors ? vectors->size(row) : lists[row].count; size > 0) {
          out_.shortest = std::min(out_.shortest, size);
          out_.longest = std::max(out_.longest, size);
        }
        const std::span places = vectors ? vectors->indices_of(row) : std::span<const int32_t>();
        with_number_type(*items->type(), [&]<class T>(T) {
          add<T>(*items, {lists[row].first - first, lists[row].count}, places);
        });
        if (std::ranges::adjacent_find(places, std::greater_equal()) != places.end())
          sort_row(row, places);
      }
      out_.offsets[row + 1] = std::ssize(out_.keys);
    }
  }

 private:
  // Without `places`, the values are those of every place.
  template <class T>
  void add(const arrow::Array& items, ListItems row, std::span<const int32_t> places) {
    const T* values = items.data()->GetValues<T>(1);
    const bool has_nulls = items.null_count() > 0;
    for (size_t i = 0; i < row.count; ++i) {
      const int64_t item = row.first + static_cast<int64_t>(i);
      const double value =
          has_nulls && items.IsNull(item) ? NAN : static_cast<double>(values[item]);
      if (value == 0) continue;
      out_.keys.push_back((places.empty() ? i : static_cast<Key>(places[i])) + 1);
      out_.numbers.push_back(value);
    }
  }

  void sort_row(int64_t row, std::span<const int32_t> places) {
    std::vector<int32_t> rising(places.begin(), places.end());
    std::ranges::sort(rising);
    if (const auto twice = std::ranges::adjacent_find(rising); twice != rising.end())
      refuse(row, fmt::format("holds a sparse vector that has index {} twice. Keep one.", *twice));
    std::vector<std::pair<Key, double>> entries;
    size_t at = out_.offsets[row];
    for (size_t i = at; i < out_.keys.size(); ++i)
      entries.emplace_back(out_.keys[i], out_.numbers[i]);
    std::ranges::sort(entries, {}, &std::pair<Key, double>::first);
    for (const auto& [key, number] : entries) {
      out_.keys[at] = key;
      out_.numbers[at++] = number;
    }
  }

  [[noreturn]] void refuse(int64_t row, std::string_view problem) const {
    fail<DataError>("Row {} of the data: column {} {}", batch_.first_row + row + 1,
                    quote(batch_.data->column_name(static_cast<int>(column_))), problem);
  }

  const Batch& batch_;
  size_t column_;
  ArrayPointer array_;
  InputValues& out_;
};

}  // namespace

std::string_view role_name(InputKind kind) {
  constexpr std::array kNames = {"numerical", "categorical", "list", "vector"};
  return kNames.at(static_cast<size_t>(kind));
}

ColumnRequest request_for(Source& source, const InputColumn& input) {
  const size_t index = source.index_of(input.name, "feature");
  if (input.kind == InputKind::kVector) {
    check_holds_vectors(source, index);
    return {index, Reading::kNative};
  }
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
  if (kind == InputKind::kVector) return VectorReader(batch, column, *this).read();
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
  if (lists == nullptr && fixed == nullptr) {
    refuse_spelled_lists(batch, column);
    std::erase(keys, kMissingKey);
  }
  offsets.assign(1, 0);
  for (int64_t row = 0; row < array->length(); ++row) {
    offsets.push_back(offsets.back() + (array->IsNull(row) ? 0
                                        : lists != nullptr ? lists->value_length(row)
                                        : fixed != nullptr ? fixed->value_length()
                                                           : 1));
  }
}

}  // namespace headrace
