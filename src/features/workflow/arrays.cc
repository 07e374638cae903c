#include "features/workflow/arrays.h"

#include <arrow/array/array_binary.h>
#include <arrow/array/array_nested.h>
#include <arrow/array/util.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>
#include <arrow/util/base64.h>

#include <algorithm>
#include <cmath>

#include "data/convert.h"
#include "data/visit.h"

namespace headrace {
namespace {

using Type = arrow::Type;

const std::vector<std::pair<std::string_view, TypePointer>>& named_types() {
  static const std::vector<std::pair<std::string_view, TypePointer>> types = {
      {"int8", arrow::int8()},       {"int16", arrow::int16()},   {"int32", arrow::int32()},
      {"int64", arrow::int64()},     {"uint8", arrow::uint8()},   {"uint16", arrow::uint16()},
      {"uint32", arrow::uint32()},   {"uint64", arrow::uint64()}, {"float32", arrow::float32()},
      {"float64", arrow::float64()}, {"bool", arrow::boolean()},  {"string", arrow::utf8()}};
  return types;
}

// A bit for each row, from bit `offset` on.
std::shared_ptr<arrow::Buffer> validity_from(std::span<const uint8_t> missing, int64_t offset,
                                             arrow::MemoryPool* pool) {
  auto bits = check(arrow::AllocateEmptyBitmap(offset + std::ssize(missing), pool), "hold a batch");
  for (size_t i = 0; i < missing.size(); ++i) {
    bits->mutable_data()[(offset + i) / 8] |= (missing[i] ^ 1) << (offset + i) % 8;
  }
  return bits;
}

}  // namespace

TypePointer type_named(std::string_view name) {
  for (const auto& [known, type] : named_types()) {
    if (known == name) return type;
  }
  return nullptr;
}

std::string name_of_type(const arrow::DataType& type) {
  for (const auto& [name, known] : named_types()) {
    if (known->Equals(type)) return std::string(name);
  }
  return type.ToString();
}

std::string types_to_text(const std::vector<TypePointer>& types) {
  arrow::FieldVector fields;
  for (const TypePointer& type : types) fields.push_back(arrow::field("", type));
  const auto bytes =
      check(arrow::ipc::SerializeSchema(arrow::Schema(fields), arrow::system_memory_pool()),
            "store the types of columns");
  return arrow::util::base64_encode(std::string_view(*bytes));
}

std::vector<TypePointer> types_from_text(const std::string& text) {
  constexpr std::string_view kAction = "read the types of stored columns";
  arrow::io::BufferReader in(arrow::Buffer::FromString(
      check(arrow::Result<std::string>(arrow::util::base64_decode(text)), kAction)));
  arrow::ipc::DictionaryMemo dictionaries;
  const auto schema = check(arrow::ipc::ReadSchema(&in, &dictionaries), kAction);
  std::vector<TypePointer> types;
  for (const auto& field : schema->fields()) types.push_back(field->type());
  return types;
}

bool is_list(const arrow::DataType& type) {
  return type.id() == Type::LIST || type.id() == Type::FIXED_SIZE_LIST;
}

TypePointer item_type_of(const TypePointer& type) {
  return is_list(*type) ? type->field(0)->type() : type;
}

TypePointer shaped_like(const TypePointer& type, const TypePointer& item) {
  if (type->id() != Type::FIXED_SIZE_LIST) return is_list(*type) ? arrow::list(item) : item;
  return arrow::fixed_size_list(item,
                                static_cast<const arrow::FixedSizeListType&>(*type).list_size());
}

ArrayPointer column_of(const Batch& batch, size_t index) {
  return batch.data->column(static_cast<int>(index));
}

Arrays columns_of(const Batch& batch, size_t first, size_t count) {
  Arrays arrays;
  for (size_t i = 0; i < count; ++i) arrays.push_back(column_of(batch, first + i));
  return arrays;
}

Batch batch_of(Arrays arrays, size_t rows, uint64_t first_row) {
  arrow::FieldVector fields;
  for (const ArrayPointer& array : arrays) fields.push_back(arrow::field("", array->type()));
  return {.data = arrow::RecordBatch::Make(arrow::schema(std::move(fields)),
                                           static_cast<int64_t>(rows), std::move(arrays)),
          .first_row = first_row};
}

CodedColumn::CodedColumn(const arrow::Array& array) : entries(array.data()->dictionary) {
  if (entries) codes = {array.data()->GetValues<int32_t>(1), static_cast<size_t>(array.length())};
}

ArrayPointer items_of(const ArrayPointer& array, arrow::MemoryPool* pool) {
  if (!is_list(*array->type())) return array;
  return check(array->type_id() == Type::LIST
                   ? static_cast<const arrow::ListArray&>(*array).Flatten(pool)
                   : static_cast<const arrow::FixedSizeListArray&>(*array).Flatten(pool),
               "read lists");
}

ArrayPointer mapped_items(const ArrayPointer& array) {
  return is_list(*array->type()) ? arrow::MakeArray(array->data()->child_data[0]) : array;
}

ArrayPointer map_items(const ArrayPointer& array, arrow::MemoryPool* pool,
                       const std::function<ArrayPointer(const ArrayPointer&)>& map) {
  if (!is_list(*array->type())) return map(array);
  const int64_t rows = array->length();
  arrow::BufferVector buffers = {nullptr};
  if (array->null_count() > 0) buffers[0] = validity_from(find_missing(array, pool), 0, pool);
  ArrayPointer items;
  if (array->type_id() == Type::FIXED_SIZE_LIST) {
    const auto& lists = static_cast<const arrow::FixedSizeListArray&>(*array);
    items = map(lists.values()->Slice(lists.value_offset(0), rows * lists.value_length()));
  } else {
    const auto& lists = static_cast<const arrow::ListArray&>(*array);
    items = map(items_of(array, pool));
    buffers.push_back(check(arrow::AllocateBuffer((rows + 1) * 4, pool), "hold a batch"));
    auto* offsets = buffers[1]->mutable_data_as<int32_t>();
    offsets[0] = 0;
    for (int64_t i = 0; i < rows; ++i) {
      offsets[i + 1] = offsets[i] + (lists.IsValid(i) ? lists.value_length(i) : 0);
    }
  }
  return arrow::MakeArray(arrow::ArrayData::Make(shaped_like(array->type(), items->type()), rows,
                                                 buffers, {items->data()}, array->null_count()));
}

Pooled<double> numbers_of(const ArrayPointer& array, arrow::MemoryPool* pool) {
  Pooled<double> numbers(array->length(), pool);
  batch_of({as_numbers(array, pool)}, numbers.size()).numbers(0, numbers);
  return numbers;
}

ArrayPointer from_numbers(std::span<const double> numbers, const TypePointer& type,
                          arrow::MemoryPool* pool) {
  ArrayWriter out(numbers.size(), numbers.size() * type->byte_width(), pool);
  with_number_type(*type, [&]<class T>(T) {
    T* const values = out.values<T>();
    for (size_t i = 0; i < numbers.size(); ++i) {
      const bool is_missing = std::isnan(numbers[i]);
      if (is_missing) out.set_missing(i);
      values[i] = static_cast<T>(is_missing ? 0 : numbers[i]);
    }
  });
  return out.finish(type, numbers.size());
}

Pooled<uint8_t> find_missing(const ArrayPointer& array, arrow::MemoryPool* pool) {
  Pooled<uint8_t> missing(array->length(), pool);
  std::ranges::fill(missing, array->type_id() == Type::NA ? 1 : 0);
  if (array->null_count() > 0 && array->type_id() != Type::NA) {
    const Presence present(*array);
    for (size_t i = 0; i < missing.size(); ++i)
      missing[i] = present(static_cast<int64_t>(i)) ? 0 : 1;
  }
  if (arrow::is_floating(array->type_id())) {
    const Pooled<double> numbers = numbers_of(array, pool);
    for (size_t i = 0; i < missing.size(); ++i) missing[i] = std::isnan(numbers[i]) ? 1 : 0;
  } else if (arrow::is_binary_like(array->type_id())) {
    const auto* offsets = array->data()->GetValues<int32_t>(1);
    for (size_t i = 0; i < missing.size(); ++i) missing[i] |= offsets[i] == offsets[i + 1] ? 1 : 0;
  }
  return missing;
}

ArrayPointer from_flags(std::span<const uint8_t> flags, arrow::MemoryPool* pool) {
  ArrayWriter out(flags.size(), flags.size() / 8 + 1, pool);
  std::fill_n(out.values<uint8_t>(), flags.size() / 8 + 1, 0);
  for (size_t i = 0; i < flags.size(); ++i) out.values<uint8_t>()[i / 8] |= flags[i] << i % 8;
  return out.finish(arrow::boolean(), flags.size());
}

ArrayPointer with_nulls(const ArrayPointer& array, arrow::MemoryPool* pool) {
  if (!arrow::is_floating(array->type_id()) && !arrow::is_binary_like(array->type_id()))
    return array;
  const auto data = array->data()->Copy();
  data->buffers[0] = validity_from(find_missing(array, pool), data->offset, pool);
  data->null_count = arrow::kUnknownNullCount;
  return arrow::MakeArray(data);
}

ArrayPointer take_rows(const ArrayPointer& array, std::span<const int32_t> rows,
                       arrow::MemoryPool* pool) {
  const auto indexes =
      arrow::ArrayData::Make(arrow::int32(), std::ssize(rows),
                             {nullptr, arrow::Buffer::Wrap(rows.data(), rows.size())}, 0);
  arrow::compute::ExecContext context(pool);
  return check(arrow::compute::CallFunction("array_take", {array, indexes}, &context),
               "choose rows")
      .make_array();
}

ArrayPointer cast_to(const ArrayPointer& array, const TypePointer& type, arrow::MemoryPool* pool,
                     std::string_view action) {
  if (array->type()->Equals(*type)) return array;
  if (array->null_count() == array->length()) {
    return check(arrow::MakeArrayOfNull(type, array->length(), pool), action);
  }
  arrow::compute::ExecContext context(pool);
  auto options = arrow::compute::CastOptions::Safe();
  options.allow_float_truncate = arrow::is_floating(type->id());
  return check(arrow::compute::Cast(*array, type, options, &context), action);
}

}  // namespace headrace
