#include "data/convert.h"

#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <limits>

#include "data/arrow_status.h"
#include "data/recycling_pool.h"
#include "data/vectors.h"
#include "data/visit.h"

namespace headrace {
namespace {

using Type = arrow::Type;

// An array seen through its encodings: each row is a place in `values`, or missing.
class Decoded {
 public:
  explicit Decoded(ArrayPointer array)
      : outer_(storage_of(std::move(array))),
        dictionary_(dynamic_cast<const arrow::DictionaryArray*>(outer_.get())),
        values_(dictionary_ ? storage_of(dictionary_->dictionary()) : outer_),
        row_present_(*outer_),
        value_present_(*values_) {}

  const ArrayPointer& outer() const { return outer_; }
  const arrow::Array& values() const { return *values_; }
  int64_t rows() const { return outer_->length(); }
  bool all_missing() const { return values_->type_id() == Type::NA; }

  /// Negative if the row is missing.
  int64_t place(int64_t row) const {
    if (!row_present_(row)) return -1;
    return dictionary_ ? look_up(row) : row;
  }

 private:
  static ArrayPointer storage_of(ArrayPointer array) {
    if (array->type_id() != Type::EXTENSION) return array;
    return static_cast<const arrow::ExtensionArray&>(*array).storage();
  }

  int64_t look_up(int64_t row) const {
    const int64_t index = dictionary_->GetValueIndex(row);
    if (index < 0 || index >= values_->length()) {
      fail<DataError>("A dictionary of {} values has no value {}. The table is damaged.",
                      values_->length(), index);
    }
    return value_present_(index) ? index : -1;
  }

  ArrayPointer outer_;
  const arrow::DictionaryArray* dictionary_;
  ArrayPointer values_;
  Presence row_present_;
  Presence value_present_;
};

template <class Get>
constexpr bool kGivesText = std::is_same_v<std::invoke_result_t<Get, int64_t>, std::string_view>;

size_t text_bytes(const Decoded& in) {
  if (column_type_of(*in.values().type()) != ColumnType::kText) return 0;
  if (arrow::is_binary_like(in.outer()->type_id())) {
    return static_cast<const arrow::BinaryArray&>(in.values()).total_values_length();
  }
  return visit_values(in.values(), [&]<class Get>(Get get) {
    size_t bytes = 0;
    if constexpr (kGivesText<Get>) {
      for (int64_t row = 0; row < in.rows(); ++row) {
        if (const int64_t place = in.place(row); place >= 0) bytes += get(place).size();
      }
    }
    return bytes;
  });
}

template <class Value>
std::optional<double> number_of(const Value& value) {
  if constexpr (std::is_same_v<Value, std::string_view>) {
    return parse_as_number(value);
  } else if constexpr (std::is_same_v<Value, DecimalText>) {
    return parse_number(value.digits);
  } else if constexpr (std::is_same_v<Value, Moment>) {
    return value.to_number();
  } else {
    return static_cast<double>(value);
  }
}

template <class Value>
void add_text(const Value& value, TextWriter& out) {
  SpellBuffer buffer;
  if constexpr (std::is_same_v<Value, std::string_view>) {
    out.add_unless_empty(may_be_respelled(value) ? respell(value, buffer) : value);
  } else if constexpr (std::is_same_v<Value, DecimalText>) {
    out.add(value.digits);
  } else if constexpr (std::is_same_v<Value, bool>) {
    out.add(spell(value));
  } else {
    out.add_unless_empty(spell(value, buffer));
  }
}

using RefuseText = std::function<void(int64_t row, std::string_view text)>;

ArrayPointer to_numbers(const Decoded& in, arrow::MemoryPool* pool, const RefuseText& refuse) {
  const Type::type id = in.outer()->type_id();
  if (id == Type::FLOAT || id == Type::DOUBLE || id == Type::INT32 || id == Type::INT64) {
    return in.outer();
  }
  ArrayWriter out(in.rows(), in.rows() * sizeof(double), pool);
  auto* numbers = out.values<double>();
  std::fill_n(numbers, in.rows(), std::numeric_limits<double>::quiet_NaN());
  if (in.all_missing()) return out.finish(arrow::float64(), in.rows());
  visit_values(in.values(), [&]<class Get>(Get get) {
    for (int64_t row = 0; row < in.rows(); ++row) {
      const int64_t place = in.place(row);
      if (place < 0) continue;
      if (const auto number = number_of(get(place))) {
        numbers[row] = *number;
      } else if constexpr (kGivesText<Get>) {
        refuse(row, get(place));
      }
    }
  });
  return out.finish(arrow::float64(), in.rows());
}

bool has_empty_text(const arrow::BinaryArray& array) {
  const int32_t* offsets = array.raw_value_offsets();
  const Presence present(array);
  constexpr int64_t kRun = 64;
  for (int64_t begin = 0; begin < array.length(); begin += kRun) {
    const int64_t end = std::min(begin + kRun, array.length());
    // A run of a fixed length is what the compiler vectorizes.
    int32_t empty = end - begin < kRun ? 1 : 0;
    if (empty == 0) {
      for (int64_t i = 0; i < kRun; ++i)
        empty += offsets[begin + i] == offsets[begin + i + 1] ? 1 : 0;
    }
    if (empty == 0) continue;
    bool found = false;
    for (int64_t row = begin; row < end; ++row)
      found |= (offsets[row] == offsets[row + 1]) & present(row);
    if (found) return true;
  }
  return false;
}

// Whether plain strings are already what kText would make of them.
bool is_spelled(const arrow::BinaryArray& array) {
  const int32_t* offsets = array.raw_value_offsets();
  if (has_empty_text(array)) return false;
  const auto* bytes = reinterpret_cast<const char*>(array.raw_data());
  if (!may_need_respelling({bytes + offsets[0], bytes + offsets[array.length()]})) return true;
  SpellBuffer buffer;
  for (int64_t row = 0; row < array.length(); ++row) {
    const std::string_view text = array.GetView(row);
    if (!may_be_respelled(text)) continue;
    const std::string_view spelled = respell(text, buffer);
    if (spelled.size() != text.size() || (spelled.data() != text.data() && spelled != text)) {
      return false;
    }
  }
  return true;
}

ArrayPointer to_text(const Decoded& in, arrow::MemoryPool* pool) {
  if (arrow::is_binary_like(in.outer()->type_id()) &&
      is_spelled(static_cast<const arrow::BinaryArray&>(in.values()))) {
    return in.outer();
  }
  TextWriter out(in.rows(), std::max<size_t>(text_bytes(in), in.rows() * 8), pool);
  if (in.all_missing()) {
    for (int64_t row = 0; row < in.rows(); ++row) out.add_missing();
    return out.finish(arrow::binary());
  }
  visit_values(in.values(), [&](auto get) {
    for (int64_t row = 0; row < in.rows(); ++row) {
      const int64_t place = in.place(row);
      place < 0 ? out.add_missing() : add_text(get(place), out);
    }
  });
  return out.finish(arrow::binary());
}

ArrayPointer to_plain_strings(const Decoded& in, const TypePointer& type, arrow::MemoryPool* pool) {
  TextWriter out(in.rows(), text_bytes(in), pool);
  visit_values(in.values(), [&]<class Get>(Get get) {
    if constexpr (kGivesText<Get>) {
      for (int64_t row = 0; row < in.rows(); ++row) {
        const int64_t place = in.place(row);
        place < 0 ? out.add_missing() : out.add(get(place));
      }
    }
  });
  return out.finish(type);
}

ArrayPointer to_native(const Decoded& in, const Source& source, size_t column, uint64_t first_row,
                       arrow::MemoryPool* pool) {
  const TypePointer type = source.native_type(column);
  if (in.outer()->type()->Equals(*type)) return in.outer();
  if (in.outer()->null_count() == in.rows() || in.all_missing()) {
    return check(arrow::MakeArrayOfNull(type, in.rows(), pool), "hold a batch");
  }
  if (arrow::is_binary_like(type->id())) return to_plain_strings(in, type, pool);
  arrow::compute::ExecContext context(pool);
  context.set_use_threads(false);
  auto options = arrow::compute::CastOptions::Safe();
  // An id that one file stores as an integer must not change because another stores floats.
  options.allow_float_truncate = !arrow::is_integer(in.values().type_id());
  const bool is_vector = in.outer()->type_id() == Type::STRUCT &&
                         column_type_of(*in.outer()->type()) == ColumnType::kVector &&
                         column_type_of(*type) == ColumnType::kVector;
  auto cast = is_vector ? to_plain_vectors(*in.outer(), pool)
                        : arrow::compute::Cast(*in.outer(), type, options, &context);
  if (cast.ok()) return cast.MoveValueUnsafe();
  return check(std::move(cast),
               fmt::format("read column {} as {} from {} on", quote(source.schema()[column].name),
                           type->ToString(), source.locate(first_row)));
}

}  // namespace

void check_readable(const Source& source, std::span<const ColumnRequest> columns) {
  for (const ColumnRequest& request : columns) {
    const Column& column = source.schema().at(request.index);
    if (is_nested(column.type) && request.reading != Reading::kNative) {
      fail<DataError>(
          "Column {} of {} has type {}, which is neither a number nor text. Leave it "
          "out with ignore, or split it into plain columns.",
          quote(column.name), source.description(),
          quote(source.native_type(request.index)->ToString()));
    }
  }
}

ArrayPointer convert(const ArrayPointer& array, const Source& source, ColumnRequest request,
                     uint64_t first_row, arrow::MemoryPool* pool) {
  const Decoded in(array);
  if (request.reading == Reading::kText) return to_text(in, pool);
  if (request.reading == Reading::kNative)
    return to_native(in, source, request.index, first_row, pool);
  return to_numbers(in, pool, [&](int64_t row, std::string_view text) {
    refuse_number(source, request.index, first_row + row, text);
  });
}

ArrayPointer as_text(const ArrayPointer& array, arrow::MemoryPool* pool) {
  return to_text(Decoded(array), pool);
}

ArrayPointer as_numbers(const ArrayPointer& array, arrow::MemoryPool* pool) {
  return to_numbers(Decoded(array), pool, nullptr);
}

size_t conversion_bytes(const arrow::DataType& type, Reading reading, size_t rows,
                        size_t text_bytes) {
  const bool text = column_type_of(type) == ColumnType::kText;
  size_t bytes = rows * 9;
  if (reading == Reading::kText) {
    // A buffer that doubles holds three times its contents at worst.
    const size_t longest = arrow::is_decimal(type.id()) ? 80 : 30;
    bytes = rows * 5 + 3 * (text ? std::max(text_bytes, rows * 8) : rows * longest);
  } else if (reading == Reading::kNative) {
    bytes = rows * (std::max(type.byte_width(), 8) + 1) + text_bytes;
  }
  return RecyclingPool::footprint(bytes);
}

size_t text_bytes(const ArrayPointer& array) { return text_bytes(Decoded(array)); }

void refuse_number(const Source& source, size_t column, uint64_t row, std::string_view text) {
  // The value may be a good number in a column that another value has made text.
  if (const std::string remark = source.remark(column);
      !remark.empty() && remark.find(quote(text)) == std::string::npos) {
    fail<DataError>("A number is needed in every row. {}", remark);
  }
  fail<DataError>(
      "{}: column {} holds {}, but a number is needed. Correct the value, or leave it "
      "empty if it is missing.",
      source.locate(row), quote(source.schema()[column].name), quote(text));
}

Batch make_batch(const Source& source, std::span<const ColumnRequest> columns,
                 std::vector<ArrayPointer> arrays, size_t piece, uint64_t first_row, size_t rows) {
  arrow::FieldVector fields;
  fields.reserve(columns.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    fields.push_back(arrow::field(source.schema()[columns[i].index].name, arrays[i]->type()));
  }
  return {.data = arrow::RecordBatch::Make(arrow::schema(std::move(fields)),
                                           static_cast<int64_t>(rows), std::move(arrays)),
          .first_row = first_row,
          .piece = piece};
}

}  // namespace headrace
