#include "features/workflow/plan.h"

#include <arrow/array/util.h>

#include <algorithm>

#include "core/hash.h"
#include "data/types.h"
#include "data/views.h"
#include "features/workflow/op_kind.h"
#include "features/workflow/scope.h"

namespace headrace {
namespace {

// Enough to tell one table from another, and quick to read.
constexpr size_t kMostDigests = 16;

Json describe_type(const TypePointer& type) {
  return {{"type", name_of_type(*item_type_of(type))}, {"is_list", is_list(*type)}};
}

// The names among `candidates` that `pattern` stands for. Throws a DataError if there are none.
std::vector<std::string> match_names(const std::string& pattern,
                                     const std::vector<std::string>& candidates,
                                     std::string_view place) {
  if (std::ranges::count(candidates, pattern) > 0) return {pattern};
  std::vector<std::string> found;
  std::ranges::copy_if(candidates, std::back_inserter(found),
                       [&](const std::string& name) { return matches(pattern, name); });
  if (!found.empty()) return found;
  const std::string hint = suggest(pattern, candidates);
  fail<DataError>(
      "The workflow names {}, but there is no such column in {}.{}", quote(pattern), place,
      hint.empty()
          ? fmt::format(" It has {}.", candidates.empty() ? "no columns" : quote_list(candidates))
          : hint);
}

// A pattern by itself gives a group for each column, and one within a group adds to that.
template <class Match>
Graph::Groups expand(const Graph::Groups& groups, Match match) {
  Graph::Groups expanded;
  for (const auto& group : groups) {
    if (group.size() > 1) expanded.emplace_back();
    for (const std::string& pattern : group) {
      for (const std::string& name : match(pattern))
        (group.size() > 1 ? expanded.back() : expanded.emplace_back()).push_back(name);
    }
  }
  return expanded;
}

Selection keep(const Selection& from, const Json& node) {
  Selection kept{from.frame};
  const std::vector<std::string> names = from.names();
  for (const auto& group : expand(node.at("groups"), [&](const std::string& pattern) {
         return match_names(pattern, names, "that part of the graph");
       })) {
    NamedColumns members;
    for (const std::string& name : group) members.push_back(*from.find(name));
    kept.add_group(members);
  }
  const std::vector<std::string> tags = node.at("tags");
  for (const NamedColumn& column : from.columns) {
    if (std::ranges::any_of(tags,
                            [&](const std::string& tag) { return column.tags.contains(tag); }))
      kept.add_group({column});
  }
  return kept;
}

Selection drop(const Selection& from, const std::vector<std::string>& patterns,
               std::vector<std::string> names) {
  for (const std::string& pattern : patterns) {
    std::ranges::copy(match_names(pattern, from.names(), "that part of the graph"),
                      std::back_inserter(names));
  }
  Selection kept{from.frame};
  for (size_t i = 0; i < from.groups.size(); ++i) {
    NamedColumns members = from.group(i);
    std::erase_if(members, [&](const NamedColumn& column) {
      return std::ranges::count(names, column.name) > 0;
    });
    kept.add_group(members);
  }
  return kept;
}

Selection join(std::vector<Selection> parts) {
  std::vector<Selection*> pointers;
  pointers.reserve(parts.size());
  for (Selection& part : parts) pointers.push_back(&part);
  align(pointers);
  Selection all{parts[0].frame};
  for (const Selection& part : parts) {
    for (size_t i = 0; i < part.groups.size(); ++i) all.add_group(part.group(i));
  }
  return all;
}

std::string digest_of_column(Context& context, const std::shared_ptr<Source>& data,
                             const std::string& name) {
  const SourcePointer column = select_columns(data, {name});
  column->prepare(context);
  column->load(context);
  return to_hex(digest_of_first_rows(*column));
}

}  // namespace

std::shared_ptr<Plan> Plan::check(Context& context, WorkflowState state,
                                  std::shared_ptr<Source> data, const BindOptions& options) {
  if (data->needs_scan()) state = Plan(context, std::move(state), data, options, false).state();
  data->prepare(context);
  return std::make_shared<Plan>(context, std::move(state), std::move(data), options, true);
}

std::shared_ptr<Plan> Plan::make(Context& context, WorkflowState state,
                                 std::shared_ptr<Source> data, const BindOptions& options) {
  std::shared_ptr<Plan> plan = check(context, std::move(state), std::move(data), options);
  while (!plan->errands_.empty() && (options.is_fitting || plan->lessons_.empty())) {
    for (const Errand& errand : plan->errands_)
      plan->state_.tables[errand.id] = errand.run(context);
    plan = check(context, plan->state_, plan->data_, options);
  }
  return plan;
}

Plan::Plan(Context& context, WorkflowState state, std::shared_ptr<Source> data,
           const BindOptions& options, bool has_types)
    : context_(&context),
      state_(std::move(state)),
      data_(std::move(data)),
      options_(options),
      has_types_(has_types) {
  frames_.emplace_back(data_);
  for (size_t node = 0; node < state_.nodes.size(); ++node) {
    try {
      selections_.push_back(bind(node));
    } catch (const Json::exception& error) {
      // Operators read their own notes, and only a stored one can have another shape.
      fail<SnapshotError>("Step {} of the saved workflow is not valid: {}. Fit it again.", node,
                          printable(error.what()));
    }
  }
  const Selection& last = selections_.back();
  output_.frame = last.frame;
  for (const NamedColumn& column : last.columns) {
    const auto is_removed = [&](const std::string& name) { return state_.removed.contains(name); };
    if (std::ranges::none_of(last.frame->lineage(column.index).roots, is_removed))
      output_.add_group({column});
  }
  if (output_.columns.empty())
    fail<DataError>("The workflow gives no columns. Name at least one that it keeps.");
  selections_.clear();
  context_ = nullptr;
}

Selection Plan::bind(size_t node) {
  const Json& json = state_.nodes[node];
  std::vector<Selection> inputs;
  for (const size_t input : json["inputs"]) inputs.push_back(selections_.at(input));
  const std::string kind = json["kind"];
  if (kind == "columns") return bind_columns(node);
  if (kind == "join") return join(std::move(inputs));
  if (kind == "keep") return keep(inputs[0], json);
  if (kind == "drop")
    return drop(inputs[0], json.at("names"),
                inputs.size() > 1 ? inputs[1].names() : std::vector<std::string>());
  OpScope scope(*this, node, std::move(inputs[0]));
  find_op(json["name"]).bind(scope);
  return scope.output();
}

Selection Plan::bind_columns(size_t node) {
  Graph::Groups groups = state_.nodes[node].at("groups");
  const std::string id = table_id(node, Origin::kLearned, "groups");
  if (state_.tables.contains(id)) {
    groups = state_.tables[id]->note();
  } else if (!state_.is_fitted()) {
    const Graph::Groups written =
        std::exchange(groups, expand(groups, [&](const std::string& pattern) {
                        return state_.removed.contains(pattern)
                                   ? std::vector{pattern}
                                   : match_names(pattern, data_->names(), data_->description());
                      }));
    if (groups != written) state_.tables[id] = std::make_shared<KeyTable>(Json(groups));
  }
  Selection selection{&frames_.front()};
  for (const auto& group : groups) {
    NamedColumns members;
    for (const std::string& name : group) members.push_back(root(name, "input"));
    selection.add_group(members);
  }
  return selection;
}

NamedColumn Plan::root(const std::string& name, std::string_view role) {
  if (!roots_.contains(name)) {
    // Only the outputs that are read need their inputs, and a label is needed only by fit.
    const bool may_lack =
        !options_.is_fitting && (state_.is_fitted() || state_.removed.contains(name));
    if (may_lack && std::ranges::count(data_->names(), name) == 0) absent_.insert(name);
    roots_[name] = absent_.contains(name) ? frames_.front().add_absent(name)
                                          : add_root(name, data_->index_of(name, role));
  }
  NamedColumn column{name, roots_[name]};
  for (const char* tag : {"categorical", "continuous", "target"}) {
    if (!absent_.contains(name) && data_->has_tag(data_->index_of(name, role), tag))
      column.tags.insert(tag);
  }
  return column;
}

size_t Plan::add_root(const std::string& name, size_t index) {
  Frame& frame = frames_.front();
  if (!has_types_) return frame.add_base(index, {name, arrow::null()}, ColumnType::kNull, {{name}});
  const TypePointer type = data_->native_type(index);
  const ColumnType kind = data_->schema()[index].type;
  inputs_[name] = describe_type(type);
  const size_t read = frame.add_base(
      index, {name, type, data_->may_hold_nulls(index) || kind == ColumnType::kFloat}, kind,
      {{name}});
  if (!state_.is_fitted() || !state_.inputs.contains(name)) return read;

  // A few rows may not show a column's type: it can be empty, or its text can look like numbers.
  TypePointer fitted = type_named(state_.inputs[name].at("type").get<std::string>());
  if (fitted && state_.inputs[name].at("is_list")) fitted = arrow::list(fitted);
  if (fitted && kind == ColumnType::kNull) {
    const auto run = [=](const Batch& in, arrow::MemoryPool* pool) {
      return Arrays{cast_to(column_of(in, 0), fitted, pool, "hold a batch")};
    };
    return frame.add_computed({{{read}}, run}, {{name, fitted}});
  }
  if (!fitted || fitted->id() != arrow::Type::STRING || kind == ColumnType::kText ||
      is_nested(kind))
    return read;
  const auto run = [=](const Batch& in, arrow::MemoryPool*) {
    return Arrays{headrace::check(column_of(in, 0)->View(fitted), "hold a batch")};
  };
  return frame.add_computed({{{read, Reading::kText}}, run}, {{name, fitted}});
}

std::optional<NamedColumn> Plan::data_column(const std::string& name, Frame& frame) {
  const auto found = std::ranges::find(data_->names(), name);
  Frame& first = frames_.front();
  if (found == data_->names().end() || !frame.is_choice_of(first)) return std::nullopt;
  const size_t index = found - data_->names().begin();
  const size_t read = first.add_base(index, {name, data_->native_type(index)},
                                     data_->schema()[index].type, {{name}});
  return NamedColumn{name, frame.carry(first, read).value()};
}

std::optional<std::string> Plan::lacking_input(const NamedColumn& column) const {
  for (const std::string& name : output_.frame->lineage(column.index).roots) {
    if (absent_.contains(name)) return name;
  }
  return std::nullopt;
}

bool Plan::is_training(const Lineage& folded) {
  folded_roots_.insert(folded.roots.begin(), folded.roots.end());
  if (options_.is_fitting || options_.training) return options_.is_fitting || *options_.training;
  if (!has_types_ || !state_.is_fitted()) return false;
  bool is_same = state_.fit.at("rows") == data_->num_rows();
  for (const auto& [name, digest] : state_.fit.at("digests").items()) {
    if (is_same && std::ranges::count(data_->names(), name) > 0)
      is_same = digest == digest_of_column(*context_, data_, name);
  }
  options_.training = is_same;
  return is_same;
}

Json Plan::identify_data(Context& context) const {
  Json digests = Json::object();
  for (const std::string& name : folded_roots_) {
    if (digests.size() < kMostDigests) digests[name] = digest_of_column(context, data_, name);
  }
  return {{"rows", data_->num_rows()}, {"digests", std::move(digests)}};
}

WorkflowState Plan::described() const {
  WorkflowState state = state_;
  state.inputs = inputs_;
  state.columns = Json::array();
  for (const NamedColumn& column : output_.columns) {
    Json entry = {{"name", column.name}};
    entry.update(describe_type(output_.frame->native_type(column.index)));
    entry.update({{"tags", column.tags},
                  {"properties", column.properties},
                  {"inputs", output_.frame->lineage(column.index).roots}});
    state.columns.push_back(std::move(entry));
  }
  return state;
}

void Plan::write_files(Context& context) const {
  for (const auto& write : writers_) write(context);
}

}  // namespace headrace
