// Operators on lists and on text.
#include <arrow/array/array_nested.h>
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>

#include <algorithm>

#include "data/types.h"
#include "features/workflow/ops/constant.h"

namespace headrace {
namespace {

// As in Python.
struct Slice {
  int64_t start = 0;
  std::optional<int64_t> end;

  std::pair<int64_t, int64_t> within(int64_t length) const {
    const auto place = [&](int64_t index) {
      return std::clamp<int64_t>(index < 0 ? index + length : index, 0, length);
    };
    return {place(start), std::max(place(start), place(end.value_or(length)))};
  }
};

Slice slice_in(const Json& options) {
  return {options["start"],
          options["end"].is_null() ? std::nullopt : std::optional(options["end"].get<int64_t>())};
}

// NVTabular reads a lone n as [:n], and an end of 0 after a negative start as no end.
Slice list_slice_in(const Json& options) {
  const Slice slice = slice_in(options);
  if (!slice.end && slice.start > 0) return {0, slice.start};
  return slice.start < 0 && slice.end == 0 ? Slice{slice.start} : slice;
}

// The most items that the slice can give, or 0 if that depends on the list.
int64_t width_of(const Slice& slice) {
  const int64_t end = slice.end.value_or(0);
  return (slice.start < 0) == (end <= 0) ? std::max<int64_t>(end - slice.start, 0) : 0;
}

ArrayPointer padding_for(const OpScope& scope, const NamedColumn& column, const TypePointer& type) {
  const Json& value = scope.option("pad_value");
  arrow::MemoryPool* const pool = arrow::system_memory_pool();
  if (value.is_string() && arrow::is_binary_like(type->id())) {
    TextWriter out(1, 0, pool);
    out.add(value.get<std::string>());
    return out.finish(type);
  }
  const bool is_number =
      !value.is_string() && (arrow::is_integer(type->id()) || type->id() == arrow::Type::FLOAT ||
                             type->id() == arrow::Type::DOUBLE);
  if (is_number && type_that_holds(type, number_in(value))->Equals(*type)) {
    ArrayWriter out(1, sizeof(double), pool);
    with_number_type(*type,
                     [&]<class T>(T) { *out.values<T>() = static_cast<T>(number_in(value)); });
    return out.finish(type, 1);
  }
  if (type->id() == arrow::Type::BOOL && !value.is_string())
    return from_flags(std::array<uint8_t, 1>{number_in(value) != 0}, pool);
  if (type->id() == arrow::Type::NA)
    return check(arrow::MakeArrayOfNull(type, 1, pool), "pad lists");
  scope.refuse(
      fmt::format("has pad_value {}, which the items of {} cannot hold: they have type {}.",
                  printable(to_text(value)), quote(column.name), quote(name_of_type(*type))));
}

// With a `width`, the lists are filled up with the one value in `padding`.
Kernel slice_lists(Slice slice, int64_t width, const ArrayPointer& padding,
                   const TypePointer& type) {
  return [=](const Batch& in, arrow::MemoryPool* pool) {
    const ArrayPointer array =
        cast_to(column_of(in, 0), arrow::list(item_type_of(type)), pool, "read lists");
    const auto& lists = static_cast<const arrow::ListArray&>(*array);
    const int32_t first = lists.value_offset(0);
    ArrayPointer items = lists.values()->Slice(first, lists.value_offset(lists.length()) - first);
    const auto pad = static_cast<int32_t>(items->length());
    if (width > 0) items = check(arrow::Concatenate({items, padding}, pool), "pad lists");
    std::vector<int32_t> chosen;
    ArrayWriter offsets(in.rows(), (in.rows() + 1) * sizeof(int32_t), pool);
    *offsets.values<int32_t>() = 0;
    for (int64_t row = 0; row < lists.length(); ++row) {
      if (lists.IsNull(row) && width == 0) offsets.set_missing(row);
      const auto [begin, end] = slice.within(lists.IsNull(row) ? 0 : lists.value_length(row));
      for (int64_t i = begin; i < end; ++i)
        chosen.push_back(static_cast<int32_t>(lists.value_offset(row) - first + i));
      if (width > 0) chosen.resize((row + 1) * width, pad);
      offsets.values<int32_t>()[row + 1] = static_cast<int32_t>(chosen.size());
    }
    const auto data = offsets.finish(arrow::int32(), in.rows())->data()->Copy();
    data->type = type;
    data->child_data = {take_rows(items, chosen, pool)->data()};
    if (width > 0) data->buffers.resize(1);
    return Arrays{arrow::MakeArray(data)};
  };
}

void list_slice(OpScope& scope) {
  const Slice slice = list_slice_in(scope.node()["options"]);
  const int64_t width = scope.option("pad") ? width_of(slice) : 0;
  for (NamedColumn column : scope.columns()) {
    scope.require(column, Wanted::kValues, Lists::kOnly);
    const TypePointer item = item_type_of(scope.type(column));
    const TypePointer type =
        width > 0 ? arrow::fixed_size_list(item, static_cast<int32_t>(width)) : arrow::list(item);
    const Kernel kernel =
        slice_lists(slice, width, width > 0 ? padding_for(scope, column, item) : nullptr, type);
    column.index = scope
                       .add({{{column.index}}, kernel, {}, kMaxBatchRows * width * 20},
                            {column.name, type, width == 0})
                       .index;
    column.properties.erase("value_count");
    if (width_of(slice) > 0)
      column.properties["value_count"] = {{"min", width}, {"max", width_of(slice)}};
    scope.give(column);
  }
}

void check_list_slice(const Json& node) {
  const int64_t width = width_of(list_slice_in(node["options"]));
  if (node["options"]["pad"] && (width == 0 || width > 100000)) {
    fail<OptionError>(
        "pad needs a slice of a known length from 1 to 100,000, such as ListSlice(20) or "
        "ListSlice(-20).");
  }
}

void value_count(OpScope& scope) {
  const auto to_lengths = [](const Batch& in, arrow::MemoryPool* pool) {
    const ArrayPointer array = column_of(in, 0);
    const Pooled<double> lengths(in.rows(), pool);
    for (int64_t row = 0; row < array->length(); ++row) {
      const bool is_fixed = array->type_id() == arrow::Type::FIXED_SIZE_LIST;
      lengths[row] = array->IsNull(row) ? std::nan("")
                     : is_fixed
                         ? static_cast<const arrow::FixedSizeListArray&>(*array).value_length()
                         : static_cast<const arrow::ListArray&>(*array).value_length(row);
    }
    return Arrays{from_numbers(lengths, arrow::int32(), pool)};
  };
  const auto finish = [](Context&, const Tally& tally, const Blob& run, size_t) {
    Json range = {{"min", 0}, {"max", 0}};
    tally.for_each(run, [&](std::string_view, const Tallied& tallied) {
      const Moments& moments = tallied.moments(0);
      if (moments.total.count > 0)
        range = {{"min", static_cast<int>(moments.min())},
                 {"max", static_cast<int>(moments.max())}};
    });
    return std::make_shared<KeyTable>(range);
  };
  for (NamedColumn column : scope.columns()) {
    TablePointer table = scope.known(Origin::kLearned, column.name);
    if (!table && is_list(*scope.type(column)) && !scope.is_fitted()) {
      table = scope.learn(
          column.name,
          {.measures =
               {{scope.add({{{column.index}}, to_lengths}, {column.name, arrow::int32()}).index}}},
          finish);
    }
    if (table) column.properties["value_count"] = table->note();
    scope.give(column);
  }
}

std::string_view characters(std::string_view text, const Slice& slice) {
  const auto starts_one = [](char byte) { return (byte & 0xC0) != 0x80; };
  const auto [begin, end] = slice.within(std::ranges::count_if(text, starts_one));
  const auto byte_of = [&](int64_t character) {
    return std::ranges::find_if(text,
                                [&](char byte) { return starts_one(byte) && character-- == 0; });
  };
  return {byte_of(begin), byte_of(end)};
}

void substring(OpScope& scope) {
  for (const NamedColumn& column : scope.columns()) {
    scope.require(column, Wanted::kText, Lists::kToo);
    const TypePointer found = item_type_of(scope.type(column));
    const TypePointer type = arrow::is_binary_like(found->id()) ? found
                             : found->id() == arrow::Type::NA   ? arrow::utf8()
                                                                : arrow::binary();
    scope.give(scope.map(column, type, true,
                         [type, slice = slice_in(scope.node()["options"])](
                             const ArrayPointer& items, arrow::MemoryPool* pool) {
                           const KeyBatch texts(cast_to(items, type, pool, "read text"));
                           TextWriter out(texts.size(), texts.bytes(), pool);
                           for (size_t i = 0; i < texts.size(); ++i)
                             out.add_unless_empty(characters(texts[i], slice));
                           return out.finish(type);
                         }));
  }
}

}  // namespace

OpKinds sequence_ops() {
  const detail::Rule index = detail::between(-INT32_MAX, INT32_MAX);
  const OpOption end{"end", "int", nullptr,
                     "The place after the last, counted from the back if negative.", index};
  return {
      {"ListSlice",
       "Keeps a part of each list.",
       list_slice,
       {{"start", "int", OpOption::required(),
         "The first place. Alone, how many to keep: of the first, or of the last if negative.",
         index},
        end,
        {"pad", "bool", false, "Fill each list up to the length of the slice."},
        {"pad_value", "value", 0, "What to fill it with."}},
       check_list_slice},
      {"ValueCount", "Notes the least and the greatest length of lists in the schema.",
       value_count},
      {"Substring",
       "Keeps a part of each text.",
       substring,
       {{"start", "int", OpOption::required(),
         "The first character, counted from the back if negative.", index},
        end}},
  };
}

}  // namespace headrace
