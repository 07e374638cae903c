#include "features/workflow/op_kind.h"

#include <algorithm>

#include "core/error.h"
#include "core/options.h"
#include "core/text.h"

namespace headrace {
namespace {

constexpr std::string_view kByColumn = " by column";

const OpKinds& all_ops() {
  static const OpKinds all = [] {
    OpKinds kinds;
    for (const auto some :
         {categorify_ops, date_ops, function_ops, groupby_ops, hashing_ops, join_ops, lag_ops,
          number_ops, schema_ops, sequence_ops, similarity_ops, statistic_ops}) {
      std::ranges::move(some(), std::back_inserter(kinds));
    }
    std::ranges::sort(kinds, {}, &OpKind::name);
    return kinds;
  }();
  return all;
}

void check_as(std::string_view type, const OpOption& option, const Json& value) {
  const Json field = detail::describe_field(option.name, type, nullptr, option.rule, "");
  if (value.is_null()) fail<OptionError>("{} holds None, where a value is needed.", option.name);
  detail::check_values(Json::array({field}), {{option.name, value}});
}

void check_value(std::string_view type, const OpOption& option, const Json& value) {
  const auto require = [&](bool holds, std::string_view wanted) {
    if (!holds)
      fail<OptionError>("{} is {}, but must be {}.", option.name, printable(to_text(value)),
                        wanted);
  };
  if (type.ends_with(kByColumn)) {
    type.remove_suffix(kByColumn.size());
    for (const Json& each : value.is_object() ? value : Json::array({value}))
      check_value(type, option, each);
  } else if (type.starts_with("list[") || type == "columns") {
    require(value.is_array(), "a list");
    for (const Json& each : value)
      check_as(type == "columns" ? "str" : type.substr(5, type.size() - 6), option, each);
  } else if (type == "value") {
    require(value.is_primitive(), "a number, a boolean or text");
  } else if (type == "dict") {
    require(value.is_object(), "a dict");
  } else if (type == "dtype") {
    check_as("str", option, value);
    require(value != "", "the name of a type");
  } else {
    const bool is_plain = type == "bool" || type == "int" || type == "float" || type == "str";
    require(is_plain, "no plain value");
    check_as(type, option, value);
  }
}

// Whether the node has the option in a form other than JSON.
bool is_attached(const Json& node, const OpOption& option) {
  if (option.type == "table")
    return std::ranges::count(node.value("tables", Json::array()), Json(option.name)) > 0;
  if (option.type == "columns")
    return node.value("arguments", Json::object()).contains(option.name);
  if (option.type == "renaming" || option.type == "list[float] by column")
    return node.contains("by_column");
  const bool has_function =
      node.contains("function") && (option.type == "function" || option.type == "condition");
  return has_function || (node.contains("expressions") &&
                          (option.type == "expressions" || option.type == "condition"));
}

void complete_options(const OpKind& kind, Json& node) {
  const Json& given = node.at("options");
  Json described = Json::array();
  Json names_only = Json::object();
  if (!given.is_object()) fail<OptionError>("Options must be given as a JSON object.");
  for (const OpOption& option : kind.options) described.push_back({{"name", option.name}});
  for (const auto& item : given.items()) names_only[item.key()] = nullptr;
  detail::check_values(described, names_only);
  Json options = Json::object();
  for (const OpOption& option : kind.options) {
    Json value = given.value(option.name, Json());
    if (!value.is_null()) {
      check_value(option.type, option, value);
    } else if (option.default_value != OpOption::required()) {
      value = option.default_value;
    } else if (!is_attached(node, option)) {
      fail<OptionError>("{} is required. {}", option.name, option.help);
    }
    options[std::string(option.name)] = std::move(value);
  }
  node["options"] = std::move(options);
  if (kind.check != nullptr) kind.check(node);
}

}  // namespace

const OpKind& find_op(const std::string& name) {
  std::vector<std::string> names;
  for (const OpKind& kind : all_ops()) {
    if (kind.name == name) return kind;
    names.emplace_back(kind.name);
  }
  fail<OptionError>("There is no operator {}.{}", quote(name), suggest(name, names));
}

void complete_op(Json& node) {
  const OpKind& kind = find_op(node.at("name"));
  try {
    complete_options(kind, node);
  } catch (const OptionError& error) {
    fail<OptionError>("{}: {}", kind.name, error.what());
  }
}

Json describe_ops() {
  Json described = Json::array();
  for (const OpKind& kind : all_ops()) {
    Json options = Json::array();
    for (const OpOption& option : kind.options) {
      const bool is_required = option.default_value == OpOption::required();
      options.push_back(detail::describe_field(option.name, option.type,
                                               is_required ? Json() : option.default_value,
                                               option.rule, option.help));
      options.back()["required"] = is_required;
    }
    described.push_back(
        {{"name", kind.name}, {"help", kind.help}, {"options", std::move(options)}});
  }
  return described;
}

}  // namespace headrace
