#include "features/workflow/state.h"

#include <algorithm>

#include "core/hash.h"
#include "features/workflow/op_kind.h"

namespace headrace {
namespace {

constexpr const char* kGraphPart = "workflow";
constexpr const char* kTablesPart = "workflow_tables";

Json to_json(const WorkflowState& state) {
  Json tables = Json::object();
  for (const auto& [id, table] : state.tables) tables[id] = table->header();
  return {{"nodes", state.nodes},     {"removed", state.removed}, {"inputs", state.inputs},
          {"columns", state.columns}, {"fit", state.fit},         {"tables", std::move(tables)}};
}

// So that a stored graph has no cycle, and no operator or option that this release lacks.
void check_node(Json& node, size_t index) {
  std::vector<size_t> inputs = node.at("inputs");
  for (const Json& input : node.value("arguments", Json::object())) inputs.push_back(input);
  const std::string kind = node.at("kind");
  const bool is_known =
      kind == "columns" || ((kind == "op" || kind == "join" || kind == "keep" || kind == "drop") &&
                            !node["inputs"].empty());
  if (!is_known || std::ranges::any_of(inputs, [&](size_t input) { return input >= index; })) {
    fail<OptionError>("Its step {} is not one that this Headrace has.", index);
  }
  if (kind == "op") complete_op(node);
}

// Throws a Json::exception unless each of those keys has that type.
template <class T>
void expect_keys(const Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) std::ignore = object.at(key).get<T>();
}

// What is read without a Plan, which reports all else.
void check_schemas(const WorkflowState& state) {
  using Names = std::vector<std::string>;
  const auto check_type = [](const Json& column) {
    expect_keys<std::string>(column, {"type"});
    expect_keys<bool>(column, {"is_list"});
  };
  if (state.inputs.is_null() && state.columns.is_null() && !state.is_fitted()) return;
  for (const auto& [name, input] : state.inputs.get_ref<const Json::object_t&>()) check_type(input);
  for (const Json& column : state.columns.get_ref<const Json::array_t&>()) {
    check_type(column);
    expect_keys<std::string>(column, {"name"});
    expect_keys<Names>(column, {"tags", "inputs"});
    expect_keys<std::map<std::string, Json>>(column, {"properties"});
    std::ignore = column.value("served_inputs", Names());
  }
  if (!state.is_fitted()) return;
  expect_keys<uint64_t>(state.fit, {"rows"});
  expect_keys<std::map<std::string, std::string>>(state.fit, {"digests"});
}

// Memory is taken by these counts, so none may exceed what the records could hold.
void check_counts(const Json& header, uint64_t bytes) {
  expect_keys<Json>(header, {"note"});
  for (const char* count : {"keys", "long_key_bytes", "value_bytes"}) {
    if (bytes == 0 && count != std::string_view("keys") && !header.contains(count)) continue;
    // A long key is held with its length.
    if (header.at(count).get<uint64_t>() > 2 * bytes) fail<OptionError>("Its tables end too soon.");
  }
}

}  // namespace

std::string table_id(size_t node, Origin origin, std::string_view name) {
  return fmt::format("{}/{}/{}", node, origin == Origin::kGiven ? "given" : "learned", name);
}

WorkflowState WorkflowState::forgetting() const {
  WorkflowState bare{.nodes = nodes, .attachments = attachments, .removed = removed};
  for (size_t node = 0; node < nodes.size(); ++node) {
    const auto attached = attachments.find(node);
    if (attached != attachments.end() &&
        (attached->second.by_column || !attached->second.tables.empty()))
      continue;
    const std::string start = table_id(node, Origin::kGiven, "");
    for (auto at = tables.lower_bound(start); at != tables.end() && at->first.starts_with(start);
         ++at)
      bare.tables.insert(*at);
  }
  return bare;
}

uint64_t WorkflowState::fingerprint() const { return hash_bytes(to_text(to_json(*this))); }

std::map<size_t, std::string> WorkflowState::functions() const {
  std::map<size_t, std::string> names;
  for (size_t node = 0; node < nodes.size(); ++node) {
    if (nodes[node].contains("function")) names[node] = nodes[node]["function"];
  }
  return names;
}

void write_state(const WorkflowState& state, const AppendToPart& append) {
  append(kGraphPart, to_text(to_json(state)));
  append(kTablesPart, "");
  for (const auto& [id, table] : state.tables) {
    table->records().read([&](std::string_view bytes) { append(kTablesPart, bytes); });
  }
}

WorkflowState read_state(const Snapshot& snapshot, bool is_remote) {
  const std::shared_ptr<File> stored = snapshot.file(kTablesPart);
  Blob rest{stored, 0, stored->size()};
  if (is_remote)
    rest = std::make_shared<SpillFile>([] {
             return local_file_system()->create_scratch("");
           })->append(rest);
  try {
    const Json json = Json::parse(snapshot.read(kGraphPart));
    WorkflowState state{.nodes = json.at("nodes"),
                        .removed = json.at("removed"),
                        .inputs = json.at("inputs"),
                        .columns = json.at("columns"),
                        .fit = json.at("fit")};
    if (state.nodes.empty()) fail<OptionError>("It has no steps.");
    for (size_t node = 0; node < state.nodes.size(); ++node) check_node(state.nodes.at(node), node);
    check_schemas(state);
    for (const auto& [id, header] : json.at("tables").items()) {
      const uint64_t bytes = header.at("bytes");
      if (bytes > rest.size) fail<OptionError>("Its tables end too soon.");
      check_counts(header, bytes);
      state.tables[id] = std::make_shared<KeyTable>(header, Blob{rest.file, rest.offset, bytes});
      rest = {rest.file, rest.offset + bytes, rest.size - bytes};
    }
    return state;
  } catch (const Json::exception& error) {
    fail<SnapshotError>("{} is not a valid workflow: {}", snapshot.file(kGraphPart)->name(),
                        error.what());
  } catch (const OptionError& error) {
    fail<SnapshotError>("{} cannot be used. {} If a newer Headrace wrote it, upgrade.",
                        snapshot.file(kGraphPart)->name(), error.what());
  }
}

void write_workflow(const Workflow& workflow, const AppendToPart& append) {
  const WorkflowState& state = workflow.state();
  for (const auto& [node, attached] : state.attachments) {
    if (state.is_fitted() || (attached.tables.empty() && !attached.by_column)) continue;
    fail<OptionError>(
        "{} has been given a table or a function, which only fit takes in. Fit the workflow before "
        "you save it.",
        state.nodes[node]["name"].get<std::string>());
  }
  write_state(state, append);
}

void warn_of_functions(const Workflow& workflow, const Resources& resources) {
  const std::vector<std::string> names = workflow.functions();
  if (names.empty()) return;
  Progress(resources.quiet, resources.on_message)
      .warn(fmt::format("The workflow calls functions, which are not saved: {}. Give them again "
                        "when you load it, or use expressions.",
                        quote_list(names, 100)));
}

bool has_workflow(const Snapshot& snapshot) { return snapshot.has(kGraphPart); }

Workflow read_workflow(const Snapshot& snapshot, bool is_remote) {
  return Workflow(std::make_shared<WorkflowState>(read_state(snapshot, is_remote)));
}

}  // namespace headrace
