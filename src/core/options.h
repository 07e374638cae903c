// Validation, JSON and descriptions, written once for every struct that has `fields()`.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "core/json.h"
#include "headrace/field.h"

namespace headrace {
namespace detail {

/// One entry of `describe_options`.
Json describe_field(std::string_view name, std::string_view type, const Json& default_value,
                    const Rule& rule, std::string_view help);

/// Throws OptionError unless each member of `values` is described and within its rule.
void check_values(const Json& described, const Json& values);

template <class T>
struct Unwrapped {
  using Type = T;
};
template <class T>
struct Unwrapped<std::optional<T>> {
  using Type = T;
};

template <class T>
constexpr std::string_view type_name() {
  if (std::is_same_v<T, bool>) return "bool";
  if (std::is_integral_v<T>) return "int";
  if (std::is_floating_point_v<T>) return "float";
  if (std::is_same_v<T, std::vector<int>>) return "list[int]";
  return std::is_same_v<T, std::string> ? "str" : "list[str]";
}

template <class T>
Json value_to_json(const T& value) {
  return value;
}
template <class T>
Json value_to_json(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace detail

template <class O, class Visit>
void for_each_field(Visit visit) {
  std::apply([&](const auto&... field) { (visit(field), ...); }, O::fields());
}

/// An array of {name, type, default, help}, with `range` (in words) or `choices` where a field has
/// them. `type` is bool, int, float, str, list[int] or list[str]. A null default is one that
/// depends.
template <class O>
Json describe_options() {
  Json described = Json::array();
  const O defaults;
  for_each_field<O>([&](const auto& field) {
    using T = typename detail::Unwrapped<std::decay_t<decltype(defaults.*field.member)>>::Type;
    detail::Rule rule = field.rule;
    if constexpr (std::is_integral_v<T>) {
      rule.high = std::min(rule.high, std::min<double>(std::numeric_limits<T>::max(), 0x1p53));
    }
    described.push_back(detail::describe_field(field.name, detail::type_name<T>(),
                                               detail::value_to_json(defaults.*field.member), rule,
                                               field.help));
  });
  return described;
}

template <class O>
Json options_to_json(const O& options) {
  Json json = Json::object();
  for_each_field<O>([&](const auto& field) {
    json[std::string(field.name)] = detail::value_to_json(options.*field.member);
  });
  return json;
}

template <class O>
void check_options(const O& options) {
  detail::check_values(describe_options<O>(), options_to_json(options));
}

/// Absent and null members keep their defaults. An unknown name or a bad value is an OptionError.
template <class O>
O options_from_json(const Json& json) {
  detail::check_values(describe_options<O>(), json);
  O options;
  for_each_field<O>([&](const auto& field) {
    using T = typename detail::Unwrapped<std::decay_t<decltype(options.*field.member)>>::Type;
    const auto found = json.find(std::string(field.name));
    if (found != json.end() && !found->is_null()) options.*field.member = found->template get<T>();
  });
  return options;
}

}  // namespace headrace
