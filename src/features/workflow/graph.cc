// Graphs as programs build them, and their flat form.
#include <charconv>

#include "data/expression.h"
#include "features/workflow/op_kind.h"
#include "features/workflow/state.h"

namespace headrace {

struct Graph::Vertex {
  /// Without the numbers of other nodes.
  Json node;
  std::vector<Graph> inputs;
  std::map<std::string, Graph> arguments;
  Attachments attachments;
};

namespace {

Graph make(Json node, std::vector<Graph> inputs) {
  return Graph(std::make_shared<Graph::Vertex>(Graph::Vertex{std::move(node), std::move(inputs)}));
}

// [operation, value, operands...]. JSON has no infinity, so a float is {"float": text}.
Json to_json(const Expression& expression) {
  const Expression::Node& node = expression.node();
  const auto value_of = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, double>) return Json{{"float", fmt::format("{}", value)}};
    return Json(value);
  };
  Json json = Json::array({node.operation, std::visit(value_of, node.value)});
  for (const Expression& operand : node.operands) json.push_back(to_json(operand));
  return json;
}

Expression::Value value_from_json(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) return json.get<uint64_t>();
  if (json.is_number()) return json.get<int64_t>();
  const std::string text = json.at("float");
  double number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

class Flattener {
 public:
  WorkflowState state;

  size_t add(const Graph& graph) {
    const Graph::Vertex& vertex = graph.vertex();
    if (const auto found = numbers_.find(&vertex); found != numbers_.end()) return found->second;
    Json node = vertex.node;
    node["inputs"] = Json::array();
    for (const Graph& input : vertex.inputs) node["inputs"].push_back(add(input));
    for (const auto& [name, part] : vertex.arguments) node["arguments"][name] = add(part);
    // Functions with one name need not be the same function.
    if (node.contains("function")) {
      const std::string name = node["function"];
      if (const int uses = ++function_uses_[name]; uses > 1)
        node["function"] = fmt::format("{}#{}", name, uses);
    }
    const size_t number = state.nodes.size();
    if (node["kind"] == "op") state.attachments[number] = vertex.attachments;
    state.nodes.push_back(std::move(node));
    return numbers_[&vertex] = number;
  }

 private:
  std::map<const Graph::Vertex*, size_t> numbers_;
  std::map<std::string, int> function_uses_;
};

}  // namespace

Graph::Graph(std::initializer_list<std::string> columns) {
  Groups groups;
  for (const std::string& name : columns) groups.push_back({name});
  *this = of_groups(groups);
}

Graph Graph::of_groups(const Groups& groups) {
  return make({{"kind", "columns"}, {"groups", groups}}, {});
}

Graph Graph::operator>>(const Op& op) const {
  Json node = {
      {"kind", "op"}, {"name", op.name}, {"options", Json::parse(op.options, nullptr, false)}};
  for (const auto& [name, expression] : op.expressions)
    node["expressions"][name] = to_json(expression);
  for (const auto& [name, table] : op.tables) node["tables"].push_back(name);
  for (const auto& [name, part] : op.columns) node["arguments"][name] = 0;
  if (op.function) node["function"] = op.function_name;
  if (op.by_column) node["by_column"] = true;
  complete_op(node);
  return Graph(std::make_shared<Vertex>(
      Vertex{std::move(node), {*this}, op.columns, {op.tables, op.function, op.by_column}}));
}

Graph Graph::operator+(const Graph& other) const {
  // A long sum stays one level deep.
  std::vector<Graph> inputs =
      vertex_->node["kind"] == "join" ? vertex_->inputs : std::vector{*this};
  inputs.push_back(other);
  return make({{"kind", "join"}}, std::move(inputs));
}

Graph Graph::operator-(const Graph& other) const {
  return make({{"kind", "drop"}, {"names", Json::array()}}, {*this, other});
}

Graph Graph::without(const std::vector<std::string>& columns) const {
  return make({{"kind", "drop"}, {"names", columns}}, {*this});
}

Graph Graph::select(const Groups& groups, const std::vector<std::string>& tags) const {
  return make({{"kind", "keep"}, {"groups", groups}, {"tags", tags}}, {*this});
}

WorkflowState state_of(const Graph& graph) {
  Flattener flattener;
  flattener.add(graph);
  return std::move(flattener.state);
}

Expression expression_from_json(const Json& json) {
  std::vector<Expression> operands;
  for (size_t i = 2; i < json.size(); ++i) operands.push_back(expression_from_json(json[i]));
  return {json.at(0).get<std::string>(), value_from_json(json.at(1)), std::move(operands)};
}

}  // namespace headrace
