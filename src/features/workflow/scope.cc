#include "features/workflow/scope.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "data/types.h"
#include "features/workflow/repeated.h"

namespace headrace {
namespace {

bool holds(ColumnType type, Wanted wanted) {
  if (type == ColumnType::kNull || is_nested(type)) return type == ColumnType::kNull;
  if (wanted == Wanted::kValues) return true;
  if (wanted == Wanted::kText || type == ColumnType::kText)
    return wanted == Wanted::kText && type == ColumnType::kText;
  return wanted == Wanted::kNumbers || type != ColumnType::kBoolean;
}

}  // namespace

OpScope::OpScope(Plan& plan, size_t node, Selection input)
    : plan_(plan), number_(node), node_(plan.state_.nodes[node]), input_(std::move(input)) {
  std::vector<Selection*> all = {&input_};
  const Json arguments = node_.value("arguments", Json::object());
  for (const auto& [name, part] : arguments.items())
    all.push_back(&(arguments_[name] = plan.selections_.at(part)));
  align(all);
}

Json OpScope::option_for(const char* name, const std::string& column) const {
  return option(name).is_object() ? option(name).value(column, Json()) : option(name);
}

void OpScope::check_names_in(const char* name, const std::vector<std::string>& columns) const {
  if (!option(name).is_object()) return;
  for (const auto& entry : option(name).items()) {
    if (std::ranges::count(columns, entry.key()) > 0) continue;
    refuse(fmt::format("has {} in {}, which is none of its columns {}.{}", quote(entry.key()), name,
                       quote_list(columns), suggest(entry.key(), columns)));
  }
}

std::vector<NamedColumns> OpScope::groups() const {
  std::vector<NamedColumns> all;
  all.reserve(input_.groups.size());
  for (size_t i = 0; i < input_.groups.size(); ++i) all.push_back(input_.group(i));
  return all;
}

NamedColumn OpScope::find(const std::string& column, std::string_view role) {
  if (const NamedColumn* found = input_.find(column)) return *found;
  Frame& data = plan_.frames_.front();
  if (!frame().is_choice_of(data)) {
    refuse(fmt::format("names {} as its {}, but after a Groupby it has only its input, {}.",
                       quote(column), role, quote_list(input_.names())));
  }
  NamedColumn found = plan_.root(column, fmt::format("{} {}", name(), role));
  found.index = frame().carry(data, found.index).value();
  return found;
}

NamedColumns OpScope::columns_in(const char* name) {
  if (const auto part = arguments_.find(name); part != arguments_.end()) {
    part->second.carry_to(frame());
    return part->second.columns;
  }
  NamedColumns found;
  for (const Json& column : option(name)) found.push_back(find(column, name));
  return found;
}

void OpScope::require(const NamedColumn& column, Wanted wanted, Lists lists) const {
  const TypePointer found = type(column);
  const bool has_shape = is_list(*found) ? lists != Lists::kNo
                                         : lists != Lists::kOnly || found->id() == arrow::Type::NA;
  if (has_shape && holds(column_type_of(*item_type_of(found)), wanted)) return;
  constexpr std::array kWords = {"numbers or text", "numbers", "text",
                                 "dates, timestamps or numbers"};
  std::string_view advice = "Leave it out of this operator.";
  if (column_type_of(*found) == ColumnType::kText && lists != Lists::kOnly) {
    advice = wanted == Wanted::kTimes
                 ? "Convert it to timestamps."
                 : "Use Categorify for it or, in a CSV file, set its type with column_types.";
  }
  refuse(fmt::format("needs {}{}, but column {} of {} has type {}. {}",
                     lists == Lists::kOnly ? "lists of " : "",
                     kWords.at(static_cast<size_t>(wanted)), quote(column.name),
                     frame().description(), quote(name_of_type(*found)), advice));
}

void OpScope::refuse(std::string_view problem) const { fail<DataError>("{} {}", name(), problem); }

TablePointer OpScope::known(Origin origin, const std::string& name) const {
  const auto found = plan_.state_.tables.find(table_id(number_, origin, name));
  return found == plan_.state_.tables.end() ? nullptr : found->second;
}

TablePointer OpScope::wait() {
  if (plan_.waiting_op_.empty()) plan_.waiting_op_ = name();
  return nullptr;
}

TablePointer OpScope::learn(const std::string& name, Tally tally, Lesson::Finish finish) {
  if (TablePointer table = known(Origin::kLearned, name)) return table;
  const std::string id = table_id(number_, Origin::kLearned, name);
  if (std::ranges::count(plan_.lessons_, id, &Lesson::id) > 0) {
    refuse(fmt::format("has two groups of columns named {}. Set name_sep to tell them apart.",
                       quote(name)));
  }
  if (!frame().lineage(tally.columns()).is_pending)
    plan_.lessons_.push_back({id, &frame(), std::move(tally), std::move(finish)});
  return wait();
}

TablePointer OpScope::probe(const std::string& name, const std::vector<ColumnRequest>& needs,
                            std::function<TablePointer(Context&)> run) {
  if (TablePointer table = known(Origin::kLearned, name)) return table;
  if (!frame().lineage(needs).is_pending)
    plan_.errands_.push_back({table_id(number_, Origin::kLearned, name), std::move(run)});
  return wait();
}

TablePointer OpScope::import(const std::string& name,
                             std::function<TablePointer(Context&, Source&)> run) {
  if (TablePointer table = known(Origin::kGiven, name)) return table;
  plan_.errands_.push_back({table_id(number_, Origin::kGiven, name),
                            [run = std::move(run), &source = given_table(name)](Context& context) {
                              return run(context, source);
                            }});
  return wait();
}

TablePointer OpScope::remember(const std::string& name, Json note) {
  const std::string id = table_id(number_, Origin::kLearned, name);
  return plan_.state_.tables.try_emplace(id, std::make_shared<KeyTable>(std::move(note)))
      .first->second;
}

bool OpScope::has_table(const std::string& name) const {
  return std::ranges::count(node_.value("tables", Json::array()), Json(name)) > 0;
}

Source& OpScope::given_table(const std::string& name) const {
  const auto& tables = plan_.state_.attachments[number_].tables;
  if (!tables.contains(name))
    refuse(fmt::format("no longer has its table {}. Build the workflow again.", quote(name)));
  Source& source = tables.at(name).source();
  source.prepare(context());
  return source;
}

Json OpScope::answer_for(const std::string& column) {
  if (const TablePointer table = known(Origin::kGiven, column)) return table->note();
  const auto& ask = plan_.state_.attachments[number_].by_column;
  if (!ask)
    refuse(
        fmt::format("was saved without its function, and has no answer for column {}. Build the "
                    "workflow again.",
                    quote(column)));
  const Json answer = Json::parse(ask(column), nullptr, false);
  plan_.state_.tables[table_id(number_, Origin::kGiven, column)] =
      std::make_shared<KeyTable>(answer);
  return answer;
}

BatchFunction OpScope::function() const {
  if (const BatchFunction& given = plan_.state_.attachments[number_].function) return given;
  const std::string wanted = node_.at("function");
  fail<OptionError>(
      "The workflow's {0} calls the function {1}, which was not saved. Give it again from Python, "
      "as in load(path, functions={{{1}: f}}).",
      name(), quote(wanted));
}

NamedColumns OpScope::add_all(Computation computation, const std::vector<NewColumn>& columns) {
  size_t index = frame().add_computed(std::move(computation), columns);
  NamedColumns added;
  added.reserve(columns.size());
  for (const NewColumn& column : columns) added.push_back({column.name, index++});
  return added;
}

NamedColumn OpScope::add(Computation computation, const NewColumn& column) {
  return add_all(std::move(computation), {column})[0];
}

NamedColumn OpScope::map(const NamedColumn& from, const TypePointer& item_type, bool may_hold_nulls,
                         ItemKernel kernel, std::vector<TablePointer> tables) {
  const auto run = [kernel = std::move(kernel)](const Batch& in, arrow::MemoryPool* pool) {
    return Arrays{map_items(column_of(in, 0), pool,
                            [&](const ArrayPointer& items) { return kernel(items, pool); })};
  };
  NamedColumn mapped = from;
  const NewColumn column{from.name, shaped_like(type(from), item_type),
                         may_hold_nulls || is_list(*type(from))};
  mapped.index = frame().add_computed({{{from.index}}, run, std::move(tables)}, {column});
  return mapped;
}

ColumnRequest OpScope::add_keys(const NamedColumns& parts, const KeyCoding& coding,
                                bool needs_all) {
  if (is_list(*type(parts[0]))) {
    return {map(parts[0], arrow::binary(), true,
                [=](const ArrayPointer& items, arrow::MemoryPool* pool) {
                  return coding.encode({items}, false, pool);
                })
                .index};
  }
  if (coding.forms() == "t") return {parts[0].index, Reading::kText};
  Computation keys;
  for (const NamedColumn& part : parts)
    keys.inputs.push_back({part.index, coding.reading(keys.inputs.size(), *type(part))});
  keys.run = [=](const Batch& in, arrow::MemoryPool* pool) {
    return Arrays{coding.encode(columns_of(in, 0, in.columns()), needs_all, pool)};
  };
  return {add(std::move(keys), {joined_names(parts, "_"), arrow::binary()}).index};
}

NamedColumn OpScope::add_hashes(const NamedColumns& parts) {
  const auto hash = [](const Arrays& arrays, arrow::MemoryPool* pool) {
    const Pooled<uint64_t> hashes = hash_rows(arrays, pool);
    ArrayWriter out(hashes.size(), hashes.size_bytes(), pool);
    std::ranges::copy(hashes, out.values<uint64_t>());
    return out.finish(arrow::uint64(), hashes.size());
  };
  if (parts.size() == 1)
    return map(
        parts[0], arrow::uint64(), false,
        [=](const ArrayPointer& items, arrow::MemoryPool* pool) { return hash({items}, pool); });
  const auto run = [=](const Batch& in, arrow::MemoryPool* pool) {
    return Arrays{hash(columns_of(in, 0, in.columns()), pool)};
  };
  return add({requests_for(parts), run}, {joined_names(parts, "_"), arrow::uint64(), false});
}

KeyCoding OpScope::coding_for(const NamedColumns& parts, const TablePointer& table) const {
  if (table) return KeyCoding(table->note().at("forms"));
  std::string forms;
  for (const NamedColumn& part : parts) forms += KeyCoding::form_for(std::array{type(part)});
  return KeyCoding(forms);
}

void OpScope::repeat(const NamedColumn& times, NamedColumn* copy) {
  Frame& parent = frame();
  // The source of the rows answers for this column, so it needs no kernel.
  if (copy != nullptr) *copy = add({}, {"copy", arrow::int32(), false});
  const auto rows =
      repeat_rows(parent, times.index, copy != nullptr ? std::optional(copy->index) : std::nullopt);
  input_.carry_to(plan_.frames_.emplace_back(rows, parent, requests_for({times}), true));
  if (copy != nullptr) copy->index = frame().carry(parent, copy->index).value();
}

void OpScope::replace_rows(std::shared_ptr<Source> source, std::vector<ColumnRequest> needs) {
  input_ = {&plan_.frames_.emplace_back(std::move(source), frame(), std::move(needs), false)};
}

void OpScope::give_ids(NamedColumn column, uint64_t cardinality) {
  column.tags.erase("continuous");
  column.tags.insert("categorical");
  for (const char* key : {"cardinality", "domain", "embedding_sizes"}) column.properties.erase(key);
  if (cardinality > 0) {
    const double width =
        std::round(1.6 * portable_exp(0.56 * portable_log(static_cast<double>(cardinality))));
    column.properties["cardinality"] = cardinality;
    column.properties["domain"] = {{"min", 0}, {"max", cardinality - 1}, {"name", column.name}};
    column.properties["embedding_sizes"] = {
        {"cardinality", cardinality},
        {"dimension", static_cast<int>(std::clamp(width, 16.0, 512.0))}};
  }
  give(column);
}

void OpScope::give_measure(NamedColumn column) {
  column.tags.erase("categorical");
  column.tags.insert("continuous");
  for (const char* key : {"cardinality", "domain", "embedding_sizes"}) column.properties.erase(key);
  give(column);
}

Selection OpScope::output() const {
  Selection selection{input_.frame};
  for (const NamedColumn& column : given_) {
    if (selection.find(column.name) != nullptr)
      refuse(fmt::format("would give two columns named {}. Rename one, or leave it out.",
                         quote(column.name)));
    selection.add_group({column});
  }
  return selection;
}

std::string joined_names(const NamedColumns& columns, std::string_view separator) {
  std::string joined;
  for (const NamedColumn& column : columns)
    joined.append(&column == columns.data() ? "" : separator).append(column.name);
  return joined;
}

}  // namespace headrace
