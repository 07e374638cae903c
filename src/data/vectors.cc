#include "data/vectors.h"

#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/util/bitmap_ops.h>

namespace headrace {
namespace {

using DataPointer = std::shared_ptr<arrow::ArrayData>;

arrow::Result<std::shared_ptr<arrow::Buffer>> validity_of(const arrow::Array& array,
                                                          arrow::MemoryPool* pool) {
  if (array.null_count() == 0) return nullptr;
  return arrow::internal::CopyBitmap(pool, array.null_bitmap_data(), array.offset(),
                                     array.length());
}

// The same lists, over no items but their own.
template <class Lists>
arrow::Result<DataPointer> trimmed(const Lists& lists, arrow::MemoryPool* pool) {
  const int64_t rows = lists.length();
  const int64_t first = lists.value_offset(0);
  const int64_t count = lists.value_offset(rows) - first;
  if (count > INT32_MAX) return arrow::Status::Invalid("one batch holds over 2^31 values");
  ARROW_ASSIGN_OR_RAISE(auto offsets, arrow::AllocateBuffer((rows + 1) * 4, pool));
  auto* starts = offsets->mutable_data_as<int32_t>();
  for (int64_t row = 0; row <= rows; ++row)
    starts[row] = static_cast<int32_t>(lists.value_offset(row) - first);
  ARROW_ASSIGN_OR_RAISE(auto validity, validity_of(lists, pool));
  return arrow::ArrayData::Make(arrow::list(lists.value_type()), rows,
                                {std::move(validity), std::move(offsets)},
                                {lists.values()->data()->Slice(first, count)});
}

arrow::Result<DataPointer> trimmed_field(const arrow::Array& field, arrow::MemoryPool* pool) {
  if (const auto* lists = dynamic_cast<const arrow::ListArray*>(&field))
    return trimmed(*lists, pool);
  if (const auto* lists = dynamic_cast<const arrow::LargeListArray*>(&field))
    return trimmed(*lists, pool);
  return field.data();
}

template <class T>
DataPointer repeated(T value, const TypePointer& type, size_t rows, arrow::MemoryPool* pool) {
  ArrayWriter out(rows, rows * sizeof(T), pool);
  std::fill_n(out.values<T>(), rows, value);
  return out.finish(type, rows)->data();
}

}  // namespace

TypePointer vector_type() {
  return arrow::struct_({{"type", arrow::int8()},
                         {"size", arrow::int32()},
                         {"indices", arrow::list(arrow::int32())},
                         {"values", arrow::list(arrow::float64())}});
}

arrow::Result<ArrayPointer> to_plain_vectors(const arrow::Array& array, arrow::MemoryPool* pool) {
  arrow::compute::ExecContext context(pool);
  context.set_use_threads(false);
  auto options = arrow::compute::CastOptions::Safe();
  options.allow_float_truncate = true;
  const TypePointer type = vector_type();
  arrow::ArrayDataVector fields;
  for (int i = 0; i < type->num_fields(); ++i) {
    const ArrayPointer field = static_cast<const arrow::StructArray&>(array).field(i);
    ARROW_ASSIGN_OR_RAISE(const DataPointer own, trimmed_field(*field, pool));
    ARROW_ASSIGN_OR_RAISE(const arrow::Datum cast,
                          arrow::compute::Cast(own, type->field(i)->type(), options, &context));
    fields.push_back(cast.array());
  }
  ARROW_ASSIGN_OR_RAISE(auto validity, validity_of(array, pool));
  return arrow::MakeArray(
      arrow::ArrayData::Make(type, array.length(), {std::move(validity)}, std::move(fields)));
}

ArrayPointer make_sparse_vectors(int32_t size, const arrow::Array& offsets,
                                 const arrow::Array& indices, const arrow::Array& values,
                                 arrow::MemoryPool* pool) {
  const int64_t rows = offsets.length() - 1;
  const auto lists_of = [&](const arrow::Array& items) {
    const bool is_large = offsets.type_id() == arrow::Type::INT64;
    return arrow::ArrayData::Make(
        is_large ? arrow::large_list(items.type()) : arrow::list(items.type()), rows,
        {nullptr, offsets.data()->buffers[1]}, {items.data()}, 0, offsets.offset());
  };
  arrow::ArrayDataVector children = {repeated<int8_t>(0, arrow::int8(), rows, pool),
                                     repeated(size, arrow::int32(), rows, pool), lists_of(indices),
                                     lists_of(values)};
  arrow::FieldVector fields = vector_type()->fields();
  for (size_t i = 0; i < fields.size(); ++i) fields[i] = fields[i]->WithType(children[i]->type);
  return arrow::MakeArray(
      arrow::ArrayData::Make(arrow::struct_(fields), rows, {nullptr}, std::move(children), 0));
}

}  // namespace headrace
