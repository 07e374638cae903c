#include "data/loader/layout.h"

#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "data/types.h"
#include "data/values.h"

namespace headrace {
namespace {

using Form = LoadedColumn::Form;
using Type = arrow::Type;

constexpr std::array<std::string_view, 9> kTypeNames = {
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint64", "float32", "float64"};
constexpr std::string_view kBytes = "bytes";

ElementType type_named(const std::string& name) {
  const auto* found = std::ranges::find(kTypeNames, name);
  if (found != kTypeNames.end()) return static_cast<ElementType>(found - kTypeNames.begin());
  std::vector<std::string> names(kTypeNames.begin(), kTypeNames.end());
  names.emplace_back(kBytes);
  fail<OptionError>("dtypes names type {}, but must name one of {}.", quote(name),
                    quote_list(names, 20));
}

// The narrowest type that holds the values and that every framework computes with.
ElementType natural_type(const arrow::DataType& type) {
  // clang-format off
  switch (type.id()) {
    case Type::BOOL: return ElementType::kBool;
    case Type::INT8: return ElementType::kInt8;
    case Type::INT16: return ElementType::kInt16;
    case Type::UINT16: case Type::INT32: return ElementType::kInt32;
    case Type::UINT8: return ElementType::kUint8;
    case Type::UINT64: return ElementType::kUint64;
    case Type::NA: case Type::HALF_FLOAT: case Type::FLOAT: return ElementType::kFloat32;
    default:
      const ColumnType kind = column_type_of(type);
      return kind == ColumnType::kInteger || kind == ColumnType::kText ? ElementType::kInt64
                                                                       : ElementType::kFloat64;
  }
  // clang-format on
}

int64_t length_in(const std::string& text) {
  int64_t length = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), length);
  const bool is_whole = result.ptr == text.data() + text.size();
  if (is_whole && length != 0 && length >= -(1 << 24) && length <= 1 << 24) return length;
  fail<OptionError>(
      "pad gives the length {}, but it must be a whole number from 1 to 16777216, or its negative.",
      quote(text));
}

double fill_value_in(const std::string& text) {
  if (const auto number = text == "nan" ? NAN : parse_number(text)) return *number;
  fail<OptionError>("fill_values gives {}, but it must give numbers.", quote(text));
}

struct Stack {
  std::string name;
  std::vector<size_t> columns;
  std::string dtype;
  bool is_label = false;
};

class LayoutMaker {
 public:
  LayoutMaker(Source& source, const LoaderOptions& options,
              const std::function<size_t(size_t)>& vector_size)
      : source_(source), options_(options), vector_size_(vector_size) {
    layout_.pad_value = options.pad_value;
    find_stacks();
    dtypes_ = values_by_column("dtypes", options.dtypes);
    pads_ = values_by_column("pad", options.pad);
    fills_ = values_by_column("fill_values", options.fill_values);
    sparse_ = as_set(source.find_columns(options.sparse, "sparse"));
    if (options.masks) masked_ = as_set(source.find_columns(*options.masks, "masks"));
  }

  LoaderLayout make() {
    std::set<size_t> used;
    for (const Stack& stack : stacks_) used.insert(stack.columns.begin(), stack.columns.end());
    used.insert(labels_.begin(), labels_.end());
    const std::set<size_t> ignored = as_set(source_.find_columns(options_.ignore, "ignore"));
    const std::vector<std::string> all = {"*"};
    for (const size_t index :
         source_.find_columns(options_.features.empty() ? all : options_.features, "features")) {
      const bool is_named = std::ranges::count(options_.features, name_of(index)) > 0;
      if (ignored.contains(index) || (used.contains(index) && !is_named)) continue;
      if (is_named || is_usable(index)) add_column(index, false);
    }
    for (Stack& stack : stacks_) {
      std::erase_if(stack.columns, [&](size_t index) { return ignored.contains(index); });
      add_stack(stack);
    }
    for (const size_t index : labels_) add_column(index, true);
    check_names();
    return std::move(layout_);
  }

 private:
  static std::set<size_t> as_set(const std::vector<size_t>& items) {
    return {items.begin(), items.end()};
  }
  const std::string& name_of(size_t index) const { return source_.schema()[index].name; }

  Stack* stack_named(const std::string& name) {
    const auto found = std::ranges::find(stacks_, name, &Stack::name);
    return found == stacks_.end() ? nullptr : &*found;
  }

  // A pattern in a stack passes over the labels, so that "*" does not give the answer away.
  void find_stacks() {
    std::vector<std::pair<std::string, std::string>> entries;
    for (const std::string& entry : options_.stack) {
      const size_t colon = entry.find(':');
      if (colon == std::string::npos) split_entry("stack", entry);
      const auto& name =
          entries.emplace_back(entry.substr(0, colon), entry.substr(colon + 1)).first;
      if (stack_named(name) == nullptr) stacks_.push_back({name});
    }
    std::vector<std::string> plain;
    for (const std::string& name : options_.label) {
      if (Stack* stack = stack_named(name)) stack->is_label = true;
      if (stack_named(name) == nullptr) plain.push_back(name);
    }
    labels_ = source_.find_columns(plain, "label");
    for (size_t index = 0; options_.label.empty() && index < source_.names().size(); ++index) {
      if (source_.has_tag(index, "target")) labels_.push_back(index);
    }
    std::set<size_t> answers = as_set(labels_);
    for (const bool is_label : {true, false}) {
      for (const auto& [name, pattern] : entries) {
        Stack& stack = *stack_named(name);
        if (stack.is_label != is_label) continue;
        for (const size_t index : source_.find_columns({&pattern, 1}, "stack")) {
          const bool is_answer = !is_label && answers.contains(index) && pattern != name_of(index);
          if (!is_answer && std::ranges::count(stack.columns, index) == 0)
            stack.columns.push_back(index);
          if (is_label) answers.insert(index);
        }
      }
    }
  }

  // A column's own name counts before a pattern, and an earlier pattern before a later one.
  std::map<size_t, std::string> values_by_column(std::string_view option,
                                                 const std::vector<std::string>& entries) {
    std::map<size_t, std::string> values;
    for (const std::string& entry : entries) {
      const auto [pattern, value] = split_entry(option, entry);
      if (Stack* stack = option == "dtypes" ? stack_named(pattern) : nullptr) {
        stack->dtype = value;
        continue;
      }
      for (const size_t index : source_.find_columns({&pattern, 1}, option)) {
        if (pattern == name_of(index) || !values.contains(index)) values[index] = value;
      }
    }
    return values;
  }

  bool is_usable(size_t index) {
    const Column& column = source_.schema()[index];
    if (column.type == ColumnType::kNull && column.name.starts_with("Unnamed: ")) return false;
    if (column.type != ColumnType::kUnsupported) return true;
    layout_.warnings.push_back(
        fmt::format("Column {} is left out, since no array holds its type, {}.", quote(column.name),
                    quote(source_.native_type(index)->ToString())));
    return false;
  }

  [[noreturn]] void refuse(size_t index, std::string_view reason) const {
    fail<DataError>("Column {} of {} has type {}, {}", quote(name_of(index)), source_.description(),
                    quote(source_.native_type(index)->ToString()), reason);
  }

  void choose_type(LoadedColumn& column, const arrow::DataType& item, ColumnType kind) const {
    const size_t index = column.request.index;
    const auto stated = dtypes_.find(index);
    const std::string name = stated != dtypes_.end()      ? stated->second
                             : kind == ColumnType::kFloat ? options_.float_dtype
                                                          : "";
    if (name == kBytes) {
      if (kind != ColumnType::kText || column.form != Form::kScalar)
        refuse(index, "but only text comes as bytes.");
      column.form = Form::kBytes;
      column.values = {ElementType::kUint8, 0};
      return;
    }
    // CSV keeps as text the numbers that a double might change.
    if (kind != ColumnType::kText && column_type_of(item) == ColumnType::kText)
      column.request.reading = Reading::kNumber;
    const bool as_number = column.request.reading == Reading::kNumber;
    const ElementType type = !name.empty() ? type_named(name)
                             : as_number   ? ElementType::kFloat64
                                           : natural_type(item);
    if (kind == ColumnType::kText && type != ElementType::kInt64 && type != ElementType::kInt32) {
      refuse(index, "and text comes as hashes in int64 or int32, or as bytes. Correct dtypes.");
    }
    if (kind == ColumnType::kText && column.is_label && name.empty()) {
      refuse(index,
             "and a label that is text would come as hashes. Recode it as numbers or, to have "
             "those, give it int64 in dtypes.");
    }
    column.values.type = type;
  }

  bool holds_text(size_t index) const {
    const ColumnType kind = source_.schema()[index].type;
    return (kind == ColumnType::kList
                ? column_type_of(*source_.native_type(index)->field(0)->type())
                : kind) == ColumnType::kText;
  }

  LoadedColumn describe(size_t index, bool is_label) const {
    LoadedColumn column{.request = {index, Reading::kNative},
                        .fill_value = fills_.contains(index) ? fill_value_in(fills_.at(index))
                                                             : options_.fill_value,
                        .is_label = is_label};
    const TypePointer native = source_.native_type(index);
    const ColumnType kind = source_.schema()[index].type;
    if (kind == ColumnType::kUnsupported)
      refuse(index, "which no array holds. Flatten it, or leave it out.");
    if (kind == ColumnType::kList) {
      const auto* fixed = dynamic_cast<const arrow::FixedSizeListType*>(native.get());
      column.form = Form::kList;
      column.values.items = fixed != nullptr ? fixed->list_size() : 0;
      choose_type(column, *native->field(0)->type(), column_type_of(*native->field(0)->type()));
    } else if (kind == ColumnType::kVector) {
      column.form = sparse_.contains(index) ? Form::kSparseVector : Form::kDenseVector;
      column.values.items = sparse_.contains(index) ? 0 : vector_size_(index);
      choose_type(column, *arrow::float64(), ColumnType::kFloat);
    } else {
      choose_type(column, *native, kind);
    }
    if (const auto pad = pads_.find(index); pad != pads_.end()) {
      column.is_padded = column.form == Form::kList || column.form == Form::kBytes;
      if (column.is_padded) column.values.items = std::abs(length_in(pad->second));
      column.keeps_end = pad->second.starts_with('-');
      const bool is_named =
          std::ranges::count(options_.pad, name_of(index) + ":" + pad->second) > 0;
      if (!column.is_padded && is_named) refuse(index, "but pad is for lists.");
    }
    if (kind != ColumnType::kVector && std::ranges::count(options_.sparse, name_of(index)) > 0) {
      refuse(index, "but sparse is for Spark's vectors. Lists are ragged as they are.");
    }
    // A loss would not heed the mask of a label, so only those who ask for it get one.
    column.has_mask =
        options_.masks ? masked_.contains(index) : !is_label && source_.may_hold_nulls(index);
    return column;
  }

  size_t add_streams(LoadedColumn column) {
    column.first_stream = layout_.streams.size();
    layout_.streams.push_back(column.values);
    if (column.form == Form::kSparseVector) layout_.streams.push_back({ElementType::kInt64, 0});
    if (column.has_mask) layout_.streams.push_back({ElementType::kBool, 1});
    return layout_.columns.emplace_back(column).first_stream;
  }

  void add_column(size_t index, bool is_label) {
    const LoadedColumn column = describe(index, is_label);
    const size_t first = add_streams(column);
    const std::string& name = name_of(index);
    auto& tensors = layout_.tensors;
    if (column.values.is_ragged()) {
      tensors.push_back({name + "__values", {first}, false, false, is_label});
      if (column.form == Form::kSparseVector)
        tensors.push_back({name + "__indices", {first + 1}, false, false, is_label});
      tensors.push_back({name + "__offsets", {first}, true, false, is_label});
    } else {
      tensors.push_back({name, {first}, false, column.form != Form::kScalar, is_label});
    }
    // A label that is also a feature has its mask already.
    const bool is_twice = is_label && std::ranges::count(options_.features, name) > 0;
    if (column.has_mask && !is_twice)
      tensors.push_back({name + "__mask", {layout_.streams.size() - 1}});
  }

  // As in NumPy, float32 is too narrow to stand for integers of 32 bits or more.
  ElementType common_type(const std::vector<LoadedColumn>& columns) const {
    std::set<ElementType> types;
    for (const LoadedColumn& column : columns) types.insert(column.values.type);
    const auto is_wide = [](ElementType type) { return !is_float(type) && size_of(type) >= 4; };
    if (is_float(*types.rbegin()) && options_.float_dtype.empty() &&
        std::ranges::any_of(types, is_wide)) {
      return ElementType::kFloat64;
    }
    return types.size() == 1 || is_float(*types.rbegin()) ? *types.rbegin() : ElementType::kInt64;
  }

  void add_stack(const Stack& stack) {
    std::vector<LoadedColumn> columns;
    for (const size_t index : stack.columns) {
      if (columns.emplace_back(describe(index, stack.is_label)).values.is_ragged()) {
        refuse(index, "which varies in length. Give it a length in pad, or take it out of stack.");
      }
    }
    if (columns.empty())
      fail<OptionError>("No column is left for stack {}. Check ignore and label.",
                        quote(stack.name));
    const ElementType type = stack.dtype.empty() ? common_type(columns) : type_named(stack.dtype);
    const bool has_mask = std::ranges::any_of(columns, &LoadedColumn::has_mask);
    LoadedTensor values{.name = stack.name, .is_matrix = true, .is_label = stack.is_label};
    LoadedTensor mask{.name = stack.name + "__mask", .is_matrix = true};
    for (LoadedColumn& column : columns) {
      if (is_float(type) && holds_text(column.request.index)) {
        refuse(column.request.index,
               "whose hashes a float cannot hold. Stack it apart from floats.");
      }
      column.values.type = type;
      column.has_mask = has_mask;
      values.streams.push_back(add_streams(column));
      mask.streams.push_back(layout_.streams.size() - 1);
    }
    layout_.tensors.push_back(std::move(values));
    if (has_mask) layout_.tensors.push_back(std::move(mask));
  }

  void check_names() const {
    if (layout_.columns.empty()) {
      fail<DataError>(
          "No column of {} is left to load. Its columns are {}. Check features and ignore.",
          source_.description(), quote_list(source_.names()));
    }
    std::set<std::string> names = {options_.row_number};
    for (const LoadedTensor& tensor : layout_.tensors) {
      if (tensor.is_label || names.insert(tensor.name).second) continue;
      fail<OptionError>("Two features would be named {}. Rename one, or leave it out with ignore.",
                        quote(tensor.name));
    }
  }

  Source& source_;
  const LoaderOptions& options_;
  const std::function<size_t(size_t)>& vector_size_;
  std::vector<Stack> stacks_;
  std::vector<size_t> labels_;
  std::map<size_t, std::string> dtypes_;
  std::map<size_t, std::string> pads_;
  std::map<size_t, std::string> fills_;
  std::set<size_t> sparse_;
  std::set<size_t> masked_;
  LoaderLayout layout_;
};

}  // namespace

std::string_view to_string(ElementType type) { return kTypeNames.at(static_cast<size_t>(type)); }

size_t size_of(ElementType type) {
  static constexpr std::array<size_t, 9> kSizes = {1, 1, 2, 4, 8, 1, 8, 4, 8};
  return kSizes[static_cast<size_t>(type)];
}

bool LoaderLayout::is_ragged() const { return std::ranges::any_of(streams, &Stream::is_ragged); }

size_t LoaderLayout::fixed_row_bytes() const {
  size_t bytes = 0;
  for (const Stream& stream : streams)
    bytes += stream.is_ragged() ? sizeof(int64_t) : stream.row_bytes();
  return bytes;
}

LoaderLayout make_layout(Source& source, const LoaderOptions& options,
                         const std::function<size_t(size_t column)>& vector_size) {
  return LayoutMaker(source, options, vector_size).make();
}

}  // namespace headrace
