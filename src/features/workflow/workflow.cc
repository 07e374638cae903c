// A Workflow's small members. Loading is in the catalog.
#include <algorithm>

#include "core/hash.h"
#include "features/workflow/state.h"

namespace headrace {

Workflow::Workflow(const Graph& graph) : state_(std::make_shared<WorkflowState>(state_of(graph))) {}

bool Workflow::is_fitted() const { return state_->is_fitted(); }

void Workflow::save(const std::string& path, const Resources& resources) const {
  std::string folder = path;
  const auto files = file_system_for(folder, resources.scratch);
  Communicator alone;
  SnapshotWriter writer(*files, alone, folder, kWorkflowKind);
  write_workflow(
      *this, [&](const std::string& part, std::string_view bytes) { writer.append(part, bytes); });
  writer.commit(Json::object());
  warn_of_functions(*this, resources);
}

Workflow Workflow::without_inputs(const std::vector<std::string>& columns) const {
  WorkflowState state = *state_;
  state.removed.insert(columns.begin(), columns.end());
  if (state.columns.is_null()) return Workflow(std::make_shared<WorkflowState>(std::move(state)));
  std::vector<std::string> inputs;
  for (const auto& input : state.inputs.items()) inputs.push_back(input.key());
  for (const std::string& name : columns) {
    if (state.inputs.contains(name)) continue;
    fail<OptionError>("The workflow has no input {}. It has {}.{}", quote(name), quote_list(inputs),
                      suggest(name, inputs));
  }
  state.columns = Json::array();
  for (const Json& column : state_->columns) {
    const std::vector<std::string> needed = column.at("inputs");
    if (std::ranges::find_first_of(needed, columns) == needed.end())
      state.columns.push_back(column);
  }
  if (state.columns.empty())
    fail<OptionError>("Every output of the workflow needs one of {}, so none would be left.",
                      quote_list(columns));
  return Workflow(std::make_shared<WorkflowState>(std::move(state)));
}

Workflow Workflow::without_statistics() const {
  return Workflow(std::make_shared<WorkflowState>(state_->forgetting()));
}

std::vector<std::string> Workflow::functions() const {
  std::vector<std::string> names;
  for (const auto& [node, name] : state_->functions()) names.push_back(name);
  return names;
}

Workflow Workflow::with_functions(const std::map<std::string, BatchFunction>& given) const {
  const std::vector<std::string> names = functions();
  for (const auto& [name, function] : given) {
    if (std::ranges::count(names, name) > 0) continue;
    fail<OptionError>("The workflow calls no function {}. It calls {}.", quote(name),
                      names.empty() ? "none" : quote_list(names, 100));
  }
  WorkflowState state = *state_;
  for (const auto& [node, name] : state.functions()) {
    if (given.contains(name)) state.attachments[node].function = given.at(name);
  }
  return Workflow(std::make_shared<WorkflowState>(std::move(state)));
}

std::string Workflow::describe() const {
  const WorkflowState& state = *state_;
  Json operators = Json::array();
  for (const Json& node : state.nodes) {
    if (node["kind"] == "op") operators.push_back(node["name"]);
  }
  std::set<std::string> needed;
  Json columns = state.columns;
  for (Json& column : columns) {
    for (const Json& input : column.at("inputs")) needed.insert(input);
    column.erase("served_inputs");
  }
  Json inputs = Json::array();
  Json fit_inputs = Json::array();
  for (const auto& input : state.inputs.items()) {
    fit_inputs.push_back(input.key());
    if (needed.contains(input.key())) inputs.push_back(input.key());
  }
  return to_text({{"kind", kWorkflowKind.name},
                  {"format_version", kWorkflowKind.version},
                  {"fitted", is_fitted()},
                  {"rows", is_fitted() ? state.fit.at("rows") : Json()},
                  {"operators", std::move(operators)},
                  {"functions", functions()},
                  {"inputs", std::move(inputs)},
                  {"fit_inputs", std::move(fit_inputs)},
                  {"columns", std::move(columns)},
                  {"fingerprint", to_hex(state.fingerprint())}});
}

}  // namespace headrace
