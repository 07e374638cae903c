// How an options struct declares its members. Validation, JSON, flags, Python keywords and the
// reference page all come from the struct's `fields()`.
#pragma once

#include <limits>
#include <string_view>

namespace headrace::detail {

struct Rule {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool excludes_low = false;
  bool excludes_high = false;
  std::string_view choices;  // Separated by '|'. An empty value is always allowed: it means unset.
};

constexpr Rule any() { return {}; }
constexpr Rule at_least(double low) { return {.low = low}; }
constexpr Rule between(double low, double high) { return {.low = low, .high = high}; }
constexpr Rule above_zero_up_to(double high) {
  return {.low = 0, .high = high, .excludes_low = true};
}
constexpr Rule from_zero_below(double high) {
  return {.low = 0, .high = high, .excludes_high = true};
}
constexpr Rule one_of(std::string_view choices) { return {.choices = choices}; }

template <class Options, class T>
struct Field {
  constexpr Field(std::string_view name, T Options::* member, Rule rule, std::string_view help)
      : name(name), member(member), rule(rule), help(help) {}

  std::string_view name;
  T Options::* member;
  Rule rule;
  std::string_view help;
};

}  // namespace headrace::detail
