// JoinExternal. Its table has, for each key, the number of rows and where each ends, as uint32, and
// then the rows in the row codec.
#include <algorithm>
#include <array>

#include "data/row_codec.h"
#include "data/scan.h"
#include "features/workflow/scope.h"

namespace headrace {
namespace {

constexpr const char* kTable = "df_ext";

struct Layout {
  std::vector<size_t> keys;
  std::vector<size_t> values;
  /// {forms, names, types}, and after the import also most_rows and longest_row.
  Json note;
};

Layout layout_of(const OpScope& scope, Source& table) {
  Layout layout{.note = {{"forms", ""}, {"names", Json::array()}}};
  std::string forms;
  for (const std::string name : scope.option(scope.option("on_ext").is_null() ? "on" : "on_ext")) {
    const size_t key = layout.keys.emplace_back(table.index_of(name, "key"));
    if (is_nested(table.schema()[key].type))
      scope.refuse(
          fmt::format("cannot join on {}, which holds neither numbers nor text.", quote(name)));
    forms += KeyCoding::form_for(std::array{table.native_type(key)});
  }
  const Json& wanted = scope.option("columns_ext");
  std::vector<TypePointer> types;
  for (const size_t column :
       table.find_columns(wanted.is_null() ? table.names() : wanted.get<std::vector<std::string>>(),
                          "columns_ext")) {
    if (std::ranges::count(layout.keys, column) > 0 ||
        (wanted.is_null() && table.names()[column] == "__index_level_0__"))
      continue;
    layout.values.push_back(column);
    layout.note["names"].push_back(table.names()[column]);
    if (!can_encode(*types.emplace_back(table.native_type(column)))) {
      scope.refuse(fmt::format("cannot copy {}, which has type {}. Leave it out with columns_ext.",
                               quote(table.names()[column]), quote(types.back()->ToString())));
    }
  }
  layout.note["forms"] = forms;
  layout.note["types"] = types_to_text(types);
  return layout;
}

void sort_by_key(Context& context, Source& table, const Layout& layout, Sorter& sorter) {
  const KeyCoding coding(layout.note["forms"]);
  std::vector<ColumnRequest> requests;
  requests.reserve(layout.keys.size() + layout.values.size());
  for (const size_t key : layout.keys)
    requests.push_back({key, coding.reading(requests.size(), *table.native_type(key))});
  for (const size_t value : layout.values) requests.push_back({value});
  scan_in_order(context, table, requests, [&](const Batch& batch) {
    const KeyBatch keys(
        coding.encode(columns_of(batch, 0, layout.keys.size()), true, arrow::system_memory_pool()));
    const Arrays values = columns_of(batch, layout.keys.size(), layout.values.size());
    const RowEncoder encoder(values);
    std::string row;
    for (size_t i = 0; i < keys.size(); ++i) {
      row.clear();
      encoder.put(static_cast<int64_t>(i), row);
      if (!keys[i].empty()) sorter.add(keys[i], row);
    }
  });
}

TablePointer import_table(Context& context, Source& table, Layout layout, bool drops_duplicates) {
  table.load(context);
  const Reservation sorting = context.reserve_for_sorting();
  Sorter sorter = context.make_sorter(sorting.bytes());
  sort_by_key(context, table, layout, sorter);
  KeyTableWriter out(context, KeyTableWriter::Use::kValues);
  std::string key;
  std::string rows;
  std::vector<uint32_t> head = {0};
  size_t most_rows = 0;
  size_t longest_row = 0;
  const auto end_key = [&] {
    head[0] = head.size() - 1;
    most_rows = std::max<size_t>(most_rows, head[0]);
    if (head[0] > 0)
      out.add(key, rows.insert(0, reinterpret_cast<const char*>(head.data()),
                               head.size() * sizeof(uint32_t)));
    head.resize(1);
    rows.clear();
  };
  sorter.drain([&](const KeyValue& record) {
    if (record.key == key && drops_duplicates) return;
    if (record.key != key) end_key();
    key = record.key;
    longest_row = std::max(longest_row, record.value.size());
    head.push_back(rows.append(record.value).size());
    context.budget().require(4 * (rows.size() + head.size() * sizeof(uint32_t)),
                             "hold the rows that share a key in " + std::string(kTable));
    if (rows.size() > INT32_MAX)
      fail<DataError>("The rows of one key of {} take more than 2GiB. Set drop_duplicates_ext.",
                      table.description());
  });
  end_key();
  layout.note["most_rows"] = most_rows;
  layout.note["longest_row"] = longest_row;
  return out.finish(std::move(layout.note));
}

Kernel count_matches(const TablePointer& table, double least) {
  return [=](const Batch& in, arrow::MemoryPool* pool) {
    const Pooled<double> counts(in.rows(), pool);
    table->find_values(KeyBatch(column_of(in, 0)), pool, [&](size_t i, std::string_view value) {
      counts[i] = value.empty() ? least : value_at<uint32_t>(value, 0);
    });
    return Arrays{from_numbers(counts, arrow::int32(), pool)};
  };
}

// Takes the keys and perhaps the number of each row among its copies.
Kernel fetch_rows(const TablePointer& table, const std::vector<TypePointer>& types) {
  return [=](const Batch& in, arrow::MemoryPool* pool) {
    const int32_t* copies =
        in.columns() > 1 ? column_of(in, 1)->data()->GetValues<int32_t>(1) : nullptr;
    RowDecoder decoder(types);
    table->find_values(KeyBatch(column_of(in, 0)), pool, [&](size_t i, std::string_view value) {
      if (value.empty()) return decoder.add_nulls();
      const size_t copy = copies != nullptr ? copies[i] : 0;
      const size_t start = (1 + value_at<uint32_t>(value, 0)) * sizeof(uint32_t) +
                           (copy > 0 ? value_at<uint32_t>(value, copy) : 0);
      decoder.add(value.substr(
          std::min(start, value.size()),
          value_at<uint32_t>(value, copy + 1) - (copy > 0 ? value_at<uint32_t>(value, copy) : 0)));
    });
    return decoder.finish();
  };
}

void join_external(OpScope& scope) {
  const TablePointer table = scope.known(Origin::kGiven, kTable);
  Json note = table ? table->note() : Json();
  if (!table) {
    const Layout layout = layout_of(scope, scope.given_table(kTable));
    note = layout.note;
    scope.import(kTable, [layout, drops = scope.option("drop_duplicates_ext").get<bool>()](
                             Context& context, Source& source) {
      return import_table(context, source, layout, drops);
    });
  }
  const auto add_keys = [&] {
    const NamedColumns parts = scope.columns_in("on");
    for (const NamedColumn& part : parts) scope.require(part, Wanted::kValues);
    return scope.add_keys(parts, KeyCoding(note.at("forms")), true);
  };
  const std::vector<TypePointer> types = types_from_text(note.at("types"));
  Computation fetching{{add_keys()},
                       fetch_rows(table, types),
                       {table},
                       2 * kMaxBatchRows * note.value("longest_row", size_t{0})};
  const bool multiplies = note.value("most_rows", 0) > 1;
  const bool drops = scope.text("how") == "inner" && !scope.keeps_rows();
  if (multiplies) scope.relate_rows();
  if (multiplies || drops) {
    NamedColumn copy;
    scope.repeat(scope.add({fetching.inputs, count_matches(table, drops ? 0 : 1), {table}},
                           {"matches", arrow::int32()}),
                 &copy);
    fetching.inputs = {add_keys(), {copy.index}};
  }
  scope.give_input();
  std::vector<NewColumn> columns;
  columns.reserve(types.size());
  for (const TypePointer& type : types)
    columns.push_back({note.at("names").at(columns.size()), type});
  for (const NamedColumn& column : scope.add_all(std::move(fetching), columns)) scope.give(column);
}

void check_join(const Json& node) {
  const Json& on = node["options"]["on"];
  const Json& other = node["options"]["on_ext"];
  if (on.empty() || (!other.is_null() && other.size() != on.size()))
    fail<OptionError>("on must name a column or more, and on_ext as many.");
}

}  // namespace

OpKinds join_ops() {
  return {
      {"JoinExternal",
       "Adds the columns of another table, by key.",
       join_external,
       {{kTable, "table", OpOption::required(), "The other table. It is saved with the workflow."},
        {"on", "list[str]", OpOption::required(), "The columns of the key."},
        {"how", "str", "left", "An inner join drops the rows that find no match.",
         detail::one_of("left|inner")},
        {"on_ext", "list[str]", nullptr, "The key's names in the other table, if they differ."},
        {"columns_ext", "list[str]", nullptr, "The columns to add. By default, all."},
        {"drop_duplicates_ext", "bool", false, "Keep only the first row of each key."}},
       check_join}};
}

}  // namespace headrace
