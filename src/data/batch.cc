#include "data/batch.h"

#include <arrow/array/data.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <bit>
#include <limits>

#include "core/error.h"

namespace headrace {
namespace {

const uint8_t* validity_of(const arrow::ArrayData& array) {
  return array.buffers[0] && array.GetNullCount() > 0 ? array.buffers[0]->data() : nullptr;
}

// Adding zero turns -0 into 0. Runs of a fixed length are what the compiler vectorizes.
template <class T>
void widen(const T* __restrict values, size_t size, double* __restrict out) {
  constexpr size_t kRun = 8;
  size_t row = 0;
  for (; row + kRun <= size; row += kRun) {
    for (size_t i = 0; i < kRun; ++i) out[row + i] = static_cast<double>(values[row + i]) + 0.0;
  }
  for (; row < size; ++row) out[row] = static_cast<double>(values[row]) + 0.0;
}

void blank_missing(const uint8_t* validity, size_t first_bit, size_t size, double* out) {
  for (size_t byte = first_bit / 8; byte * 8 < first_bit + size; ++byte) {
    for (unsigned missing = ~validity[byte] & 0xFFU; missing != 0; missing &= missing - 1) {
      const size_t row = byte * 8 + std::countr_zero(missing) - first_bit;  // Wraps if before.
      if (row < size) out[row] = std::numeric_limits<double>::quiet_NaN();
    }
  }
}

}  // namespace

size_t Batch::rows() const { return data->num_rows(); }
Batch Batch::slice(size_t first, size_t count) const {
  return {data->Slice(static_cast<int64_t>(first), static_cast<int64_t>(count)), first_row + first,
          piece, first_column};
}

size_t Batch::columns() const { return data->num_columns(); }

void Batch::numbers(size_t column, std::span<double> out) const {
  const arrow::ArrayData& array = *data->column_data().at(column);
  const size_t size = rows();
  HEADRACE_CHECK(out.size() >= size);
  switch (array.type->id()) {
    case arrow::Type::FLOAT:
      widen(array.GetValues<float>(1), size, out.data());
      break;
    case arrow::Type::INT32:
      widen(array.GetValues<int32_t>(1), size, out.data());
      break;
    case arrow::Type::INT64:
      widen(array.GetValues<int64_t>(1), size, out.data());
      break;
    default:
      HEADRACE_CHECK(array.type->id() == arrow::Type::DOUBLE);
      widen(array.GetValues<double>(1), size, out.data());
  }
  if (const uint8_t* validity = validity_of(array)) {
    blank_missing(validity, array.offset, size, out.data());
  }
}

std::span<const float> Batch::floats(size_t column) const {
  const arrow::ArrayData& array = *data->column_data().at(column);
  if (array.type->id() != arrow::Type::FLOAT || validity_of(array) != nullptr) return {};
  return {array.GetValues<float>(1), rows()};
}

TextColumn Batch::text(size_t column) const {
  const arrow::ArrayData& array = *data->column_data().at(column);
  HEADRACE_CHECK(array.type->id() == arrow::Type::STRING ||
                 array.type->id() == arrow::Type::BINARY);
  return {.offsets = array.GetValues<int32_t>(1),
          .bytes = array.GetValues<char>(2, 0),
          .validity = validity_of(array),
          .first_bit = static_cast<size_t>(array.offset)};
}

}  // namespace headrace
