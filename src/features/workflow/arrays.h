// What the operators' kernels share: reading and making numbers, lists and chosen rows.
#pragma once

#include <arrow/array/array_base.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/memory_pool.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/arrow_status.h"
#include "data/batch.h"
#include "data/builders.h"

namespace headrace {

using Arrays = std::vector<ArrayPointer>;

/// Values that are not initialized, from a pool that will reuse their memory.
template <class T>
class Pooled : public std::span<T> {
 public:
  Pooled(size_t size, arrow::MemoryPool* pool)
      : buffer_(check(arrow::AllocateBuffer(static_cast<int64_t>(size * sizeof(T)), pool),
                      "hold a batch")) {
    static_cast<std::span<T>&>(*this) = {buffer_->mutable_data_as<T>(), size};
  }

 private:
  std::unique_ptr<arrow::Buffer> buffer_;
};

/// Calls `visit(T())` for the C type of an integer, float32 or float64 type.
template <class Visit>
auto with_number_type(const arrow::DataType& type, Visit visit) {
  using Type = arrow::Type;
  // clang-format off
  switch (type.id()) {
    case Type::INT8: return visit(int8_t());
    case Type::INT16: return visit(int16_t());
    case Type::INT32: return visit(int32_t());
    case Type::INT64: return visit(int64_t());
    case Type::UINT8: return visit(uint8_t());
    case Type::UINT16: return visit(uint16_t());
    case Type::UINT32: return visit(uint32_t());
    case Type::UINT64: return visit(uint64_t());
    case Type::FLOAT: return visit(float());
    default: return visit(double());
  }
  // clang-format on
}

/// The type that NumPy calls `name`, or null. "string" is one too.
TypePointer type_named(std::string_view name);
std::string name_of_type(const arrow::DataType& type);
/// For stored workflows.
std::string types_to_text(const std::vector<TypePointer>& types);
std::vector<TypePointer> types_from_text(const std::string& text);

bool is_list(const arrow::DataType& type);
/// That of a list's items, or else `type` itself.
TypePointer item_type_of(const TypePointer& type);
/// `item`, in a list of the same kind if `type` is one.
TypePointer shaped_like(const TypePointer& type, const TypePointer& item);

ArrayPointer column_of(const Batch& batch, size_t index);
Arrays columns_of(const Batch& batch, size_t first, size_t count);
/// Its columns have no names.
Batch batch_of(Arrays arrays, size_t rows, uint64_t first_row = 0);

/// The two halves of a column that has come coded. `entries` is null if it has not.
struct CodedColumn {
  explicit CodedColumn(const arrow::Array& array);

  /// Arrow's kernels pass a dictionary on as another object, with the same buffers.
  bool has(const std::shared_ptr<arrow::ArrayData>& other) const {
    return other && other->buffers[1] == entries->buffers[1];
  }

  std::shared_ptr<arrow::ArrayData> entries;
  std::span<const int32_t> codes;
};

/// The items of the lists that are present, or else `array` itself.
ArrayPointer items_of(const ArrayPointer& array, arrow::MemoryPool* pool);
/// The items of what `map_items` gave, one for each that `map` was shown.
ArrayPointer mapped_items(const ArrayPointer& array);
/// Applies `map` to the items of lists, or else to `array` itself.
ArrayPointer map_items(const ArrayPointer& array, arrow::MemoryPool* pool,
                       const std::function<ArrayPointer(const ArrayPointer&)>& map);

/// NaN stands for what is missing, in both directions. `array` holds no text and no lists.
Pooled<double> numbers_of(const ArrayPointer& array, arrow::MemoryPool* pool);
ArrayPointer from_numbers(std::span<const double> numbers, const TypePointer& type,
                          arrow::MemoryPool* pool);

/// 1 for each null, NaN and empty text.
Pooled<uint8_t> find_missing(const ArrayPointer& array, arrow::MemoryPool* pool);
ArrayPointer from_flags(std::span<const uint8_t> flags, arrow::MemoryPool* pool);
/// The same values, where all that is missing is null.
ArrayPointer with_nulls(const ArrayPointer& array, arrow::MemoryPool* pool);

ArrayPointer take_rows(const ArrayPointer& array, std::span<const int32_t> rows,
                       arrow::MemoryPool* pool);
/// Throws a DataError if a value does not fit. `action` completes "Cannot ...".
ArrayPointer cast_to(const ArrayPointer& array, const TypePointer& type, arrow::MemoryPool* pool,
                     std::string_view action);

}  // namespace headrace
