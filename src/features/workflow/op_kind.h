// The operators by name. Each declares its arguments once, for the checks, Python and the
// reference.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "headrace/field.h"

namespace headrace {

class OpScope;

struct OpOption {
  std::string_view name;
  /// One of an option table's, or:
  ///   "dtype"       the name of a type, which is one of the rule's choices
  ///   "value"       a number, a boolean or text
  ///   "list[int]", "list[float]", "dict"
  ///   "columns"     names, or a part of the graph
  ///   "table", "tables", "function", "condition", "expressions", "renaming"
  /// With " by column" after it, it may also be an object of those.
  std::string_view type;
  /// Null if it may be left out, and `required()` if it may not.
  Json default_value;
  std::string_view help;
  detail::Rule rule;

  static Json required() { return Json::object(); }
};

struct OpKind {
  std::string_view name;
  std::string_view help;
  /// Checks its input, and gives its columns. Any column may be of the null type.
  void (*bind)(OpScope& scope);
  /// In the order of Python's arguments, which is NVTabular's.
  std::vector<OpOption> options;
  /// For what the rules of single options cannot say. Gets the node, and throws an OptionError.
  void (*check)(const Json& node) = nullptr;
};

using OpKinds = std::vector<OpKind>;

/// Throws an OptionError that suggests the nearest name.
const OpKind& find_op(const std::string& name);
/// Checks the arguments in the node of an operator, and fills in the defaults.
void complete_op(Json& node);
/// [{name, help, options}], with the options as `describe_options` gives them, and `required`.
Json describe_ops();

// Each file of ops/ has one of these.
OpKinds categorify_ops();
OpKinds date_ops();
OpKinds function_ops();
OpKinds groupby_ops();
OpKinds hashing_ops();
OpKinds join_ops();
OpKinds lag_ops();
OpKinds number_ops();
OpKinds schema_ops();
OpKinds sequence_ops();
OpKinds similarity_ops();
OpKinds statistic_ops();

}  // namespace headrace
