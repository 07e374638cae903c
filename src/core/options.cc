#include "core/options.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/text.h"

namespace headrace::detail {
namespace {

std::string range_in_words(const Rule& rule, bool show_high) {
  std::string low =
      fmt::format(fmt::runtime(rule.excludes_low ? "above {}" : "at least {}"), rule.low);
  if (!show_high) return low;
  return fmt::format("{} and {} {}", low, rule.excludes_high ? "below" : "at most", rule.high);
}

// What `value` should have been, or nothing if its type is right.
std::string_view wanted_type(const std::string& type, const Json& value) {
  const auto is_text = [](const Json& item) { return item.is_string(); };
  if (type == "bool") return value.is_boolean() ? "" : "true or false";
  if (type == "int") return value.is_number_integer() ? "" : "a whole number";
  if (type == "float") {
    return value.is_number() && std::isfinite(value.get<double>()) ? "" : "a finite number";
  }
  if (type == "str") return value.is_string() ? "" : "text";
  if (type == "list[int]") return "a list of whole numbers";
  return value.is_array() && std::all_of(value.begin(), value.end(), is_text) ? ""
                                                                              : "a list of names";
}

void check_value(const Json& field, const Json& value) {
  const std::string name = field["name"];
  if (field["type"] == "list[int]" && value.is_array()) {
    Json item = field;
    item["name"] = "An entry of " + name;
    item["type"] = "int";
    for (const Json& each : value) check_value(item, each);
    return;
  }
  const std::string shown = value.is_string()         ? quote(value.get<std::string>())
                            : value.is_number_float() ? fmt::format("{}", value.get<double>())
                                                      : printable(to_text(value));
  if (const auto wanted = wanted_type(field["type"], value); !wanted.empty()) {
    fail<OptionError>("{} is {}, but must be {}.", name, shown, wanted);
  }
  if (field.contains("range")) {
    const double number = value;
    const double low = field["low"];
    const double high = field.value("high", number);
    const bool on_open_end = (number == low && field["excludes_low"].get<bool>()) ||
                             (number == high && field["excludes_high"].get<bool>());
    if (number < low || on_open_end || number > high) {
      const std::string range = field["range"];
      const bool said = number <= high || range.find(" and ") != std::string::npos;
      fail<OptionError>("{} is {}, but must be {}.", name, shown,
                        said ? range : fmt::format("at most {:.0f}", high));
    }
  }
  if (field.contains("choices") && !value.get<std::string>().empty()) {
    const std::vector<std::string> choices = field["choices"];
    if (std::ranges::find(choices, value.get<std::string>()) == choices.end()) {
      fail<OptionError>("{} is {}, but must be one of {}.{}", name, shown, quote_list(choices),
                        suggest(value.get<std::string>(), choices));
    }
  }
}

}  // namespace

Json describe_field(std::string_view name, std::string_view type, const Json& default_value,
                    const Rule& rule, std::string_view help) {
  Json field = {{"name", name}, {"type", type}, {"default", default_value}, {"help", help}};
  if (std::isfinite(rule.low)) {
    // The limit of an integer type is checked, but is not worth a reader's attention.
    field["range"] = range_in_words(rule, rule.high < std::numeric_limits<int>::max());
    field["low"] = rule.low;
    if (std::isfinite(rule.high)) field["high"] = rule.high;
    field["excludes_low"] = rule.excludes_low;
    field["excludes_high"] = rule.excludes_high;
  }
  if (!rule.choices.empty()) field["choices"] = split(rule.choices, '|');
  return field;
}

void check_values(const Json& described, const Json& values) {
  if (!values.is_object()) fail<OptionError>("Options must be given as a JSON object.");
  std::vector<std::string> names;
  for (const Json& field : described) names.push_back(field["name"]);
  for (const auto& [name, value] : values.items()) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      const std::string hint = suggest(name, names);
      fail<OptionError>("There is no option {}.{}", quote(name),
                        hint.empty() ? " The options are " + quote_list(names, 100) + "." : hint);
    }
    if (!value.is_null()) check_value(described[found - names.begin()], value);
  }
}

}  // namespace headrace::detail
