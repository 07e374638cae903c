#include "data/loader/encoder.h"

#include <arrow/array.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "data/loader/elements.h"
#include "data/types.h"
#include "data/vectors.h"
#include "runtime/context.h"

namespace headrace {
namespace {

using Form = LoadedColumn::Form;

class Encoder {
 public:
  Encoder(const Source& source, const LoaderLayout& layout, const LoadedColumn& column,
          uint64_t first_row, std::span<CellWriter> out)
      : source_(source),
        layout_(layout),
        column_(column),
        type_(column.values.type),
        size_(size_of(type_)),
        first_row_(first_row),
        out_(out) {}

  void encode(const arrow::Array& array, int64_t first, size_t count) {
    bool* mask = column_.has_mask ? reinterpret_cast<bool*>(out_.back().extend(count)) : nullptr;
    if (mask != nullptr) std::fill_n(mask, count, true);
    if (column_.form == Form::kScalar) {
      return put(array, {first, count}, std::nullopt, out_[0].extend(count * size_), mask);
    }
    const auto each_row = [&](auto add) {
      for (size_t i = 0; i < count; ++i) {
        const int64_t row = first + static_cast<int64_t>(i);
        if (mask != nullptr) mask[i] = array.IsValid(row);
        add(row);
      }
    };
    if (column_.form == Form::kBytes) {
      each_row([&](int64_t row) { add_bytes(array, row); });
    } else if (column_.form == Form::kList) {
      const ListColumn lists(array);
      each_row([&](int64_t row) { add_list(lists, row, array.IsValid(row)); });
    } else {
      const VectorColumn vectors(array);
      each_row([&](int64_t row) { add_vector(vectors, row); });
    }
  }

 private:
  [[noreturn]] void refuse(int64_t row, std::string_view problem) const {
    fail<DataError>("{}: column {} {}", source_.locate(first_row_ + row),
                    quote(source_.schema()[column_.request.index].name), problem);
  }

  void fill(std::string_view option, double value, size_t count, std::byte* out,
            int64_t row) const {
    if (fill_elements(value, count, type_, out)) return;
    refuse(row, fmt::format("needs {}, which is {}, but {} cannot hold that. Change it, or dtypes.",
                            option, value, to_string(type_)));
  }

  void fill_missing(size_t count, std::byte* out, int64_t row, bool is_shown) const {
    if (!is_shown && !column_.fill_value && (column_.is_label || !is_float(type_))) {
      const bool is_item = column_.form == Form::kList && count == 1;
      refuse(row, fmt::format(
                      "holds a null{}. {} fill_value.",
                      column_.is_label ? " for a label" : " that would pass for 0",
                      is_item ? "Set" : "Filter such rows out, name the column in masks, or set"));
    }
    fill("fill_value", column_.fill_value.value_or(is_float(type_) ? NAN : 0.0), count, out, row);
  }

  bool is_nan(const std::byte* element) const {
    return type_ == ElementType::kFloat32 ? std::isnan(*reinterpret_cast<const float*>(element))
                                          : std::isnan(*reinterpret_cast<const double*>(element));
  }

  // The items are rows themselves, unless they belong to the row `owner`.
  void put(const arrow::Array& array, ListItems items, std::optional<int64_t> owner, std::byte* out,
           bool* mask = nullptr) const {
    const auto item = [&](size_t i) { return items.first + static_cast<int64_t>(i); };
    if (const size_t i = put_elements(array, items.first, items.count, type_, out);
        i < items.count) {
      refuse(owner.value_or(item(i)),
             fmt::format("holds {}, which {} cannot hold. Give it another type in dtypes.",
                         quote(check(array.GetScalar(item(i)), "read a value")->ToString()),
                         to_string(type_)));
    }
    // Missing text has a hash of its own.
    const bool is_text =
        arrow::is_binary_like(array.type_id()) || array.type_id() == arrow::Type::FIXED_SIZE_BINARY;
    const bool seeks_nan =
        is_float(type_) && (mask != nullptr || column_.fill_value || column_.is_label);
    if (array.null_count() == 0 && !seeks_nan && !(is_text && mask != nullptr)) return;
    static constexpr std::array<std::byte, 8> kZero{};
    for (size_t i = 0; i < items.count; ++i) {
      std::byte* element = out + i * size_;
      const bool is_missing = is_text ? std::memcmp(element, kZero.data(), size_) == 0
                                      : array.IsNull(item(i)) || (seeks_nan && is_nan(element));
      if (is_missing && mask != nullptr) mask[i] = false;
      if (is_missing && !is_text)
        fill_missing(1, element, owner.value_or(item(i)), mask != nullptr);
    }
  }

  // Makes room for a row of `count` items, pads it, and lowers `count` to those that it keeps.
  std::byte* add_row(size_t& count, int64_t row) {
    if (column_.values.is_ragged()) {
      out_[0].end_row(count);
      return out_[0].extend(count * size_);
    }
    count = std::min(count, column_.values.items);
    std::byte* out = out_[0].extend(column_.values.row_bytes());
    if (column_.is_padded)
      fill("pad_value", layout_.pad_value, column_.values.items - count, out + count * size_, row);
    return out;
  }

  void add_bytes(const arrow::Array& array, int64_t row) {
    std::string_view text;
    if (const auto* fixed = dynamic_cast<const arrow::FixedSizeBinaryArray*>(&array)) {
      if (array.IsValid(row)) text = fixed->GetView(row);
    } else if (array.IsValid(row)) {
      text = static_cast<const arrow::BinaryArray&>(array).GetView(row);
    }
    size_t count = text.size();
    std::byte* out = add_row(count, row);
    if (count > 0) std::memcpy(out, &text[column_.keeps_end ? text.size() - count : 0], count);
  }

  void add_list(const ListColumn& lists, int64_t row, bool is_present) {
    ListItems items = lists[row];
    std::byte* out = add_row(items.count, row);
    if (column_.keeps_end) items.first += static_cast<int64_t>(lists[row].count - items.count);
    if (!is_present && !column_.is_padded)
      fill_missing(column_.values.items, out, row, column_.has_mask || column_.values.is_ragged());
    put(lists.values(), items, row, out);
  }

  void add_vector(const VectorColumn& vectors, int64_t row) {
    const bool is_present = vectors.all.IsValid(row);
    const bool is_sparse = is_present && vectors.is_sparse(row);
    const ListItems items = is_present ? vectors.values[row] : ListItems();
    const auto indices = is_sparse ? vectors.indices_of(row) : std::span<const int32_t>();
    if (is_sparse && !vectors.is_sound(row)) refuse(row, VectorColumn::kUnsound);
    if (column_.form == Form::kSparseVector) {
      out_[0].end_row(items.count);
      put(vectors.values.values(), items, row, out_[0].extend(items.count * size_));
      out_[1].end_row(items.count);
      auto* places = reinterpret_cast<int64_t*>(out_[1].extend(items.count * sizeof(int64_t)));
      for (size_t i = 0; i < items.count; ++i)
        places[i] = is_sparse ? indices[i] : static_cast<int64_t>(i);
      return;
    }
    const size_t width = column_.values.items;
    std::byte* out = out_[0].extend(width * size_);
    if (!is_present) return fill_missing(width, out, row, column_.has_mask);
    if (vectors.size(row) != width) {
      refuse(row,
             fmt::format("holds a vector of {} values, but its first has {}. Name it in sparse.",
                         vectors.size(row), width));
    }
    if (!is_sparse) return put(vectors.values.values(), items, row, out);
    std::memset(out, 0, width * size_);
    packed_.resize(items.count * size_);
    put(vectors.values.values(), items, row, packed_.data());
    for (size_t i = 0; i < items.count; ++i)
      std::memcpy(out + indices[i] * size_, &packed_[i * size_], size_);
  }

  const Source& source_;
  const LoaderLayout& layout_;
  const LoadedColumn& column_;
  ElementType type_;
  size_t size_;
  uint64_t first_row_;
  std::span<CellWriter> out_;
  std::vector<std::byte> packed_;
};

}  // namespace

void encode_column(const Source& source, const LoaderLayout& layout, const LoadedColumn& column,
                   const arrow::Array& array, uint64_t first_row, RowRange rows,
                   std::span<CellWriter> out) {
  Encoder(source, layout, column, first_row, out)
      .encode(array, static_cast<int64_t>(rows.first - first_row), rows.count);
}

bool needs_no_encoding(const LoadedColumn& column, const arrow::Array& array) {
  const ElementType type = column.values.type;
  return !column.has_mask && is_stored_as(array, type) && array.null_count() == 0 &&
         !(is_float(type) && (column.fill_value || column.is_label));
}

size_t find_vector_size(Context& context, const Source& source, size_t column) {
  const ColumnRequest request{column, Reading::kNative};
  const Reservation reservation =
      context.budget().reserve(source.reader_bytes({&request, 1}), "read " + source.description());
  for (size_t piece = 0; piece < source.pieces().size(); ++piece) {
    const auto reader = source.read(piece, {&request, 1});
    while (const std::optional<Batch> batch = reader->next()) {
      context.check_stop();
      const ArrayPointer array = batch->data->column(0);
      const VectorColumn vectors(*array);
      for (int64_t row = 0; row < array->length(); ++row) {
        if (array->IsValid(row)) return std::max<size_t>(vectors.size(row), 1);
      }
    }
  }
  return 1;
}

}  // namespace headrace
