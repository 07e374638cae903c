#include "model/roles.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "data/types.h"
#include "features/workflow/arrays.h"

namespace headrace {
namespace {

std::vector<bool> pick(Source& source, std::span<const std::string> patterns,
                       std::string_view option) {
  std::vector<bool> picked(source.names().size());
  for (const size_t column : source.find_columns(patterns, option)) picked[column] = true;
  return picked;
}

bool is_named(std::span<const std::string> names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

bool has_role(const ColumnRoles& roles, size_t column) {
  return column == roles.label || column == roles.weights || column == roles.split ||
         column == roles.group;
}

// Nothing for a type that cannot be a feature.
std::optional<Role> role_of(Source& source, size_t column, bool is_named_categorical, bool embeds) {
  const ColumnType type = source.schema()[column].type;
  if (!is_nested(type)) {
    const bool is_category =
        is_named_categorical || type == ColumnType::kText || source.has_tag(column, "categorical");
    return is_category ? Role::kCategorical : Role::kNumerical;
  }
  if (type == ColumnType::kVector && !embeds) return Role::kComponent;
  if (type != ColumnType::kList) return std::nullopt;
  const ColumnType item = column_type_of(*item_type_of(source.native_type(column)));
  if (is_nested(item)) return std::nullopt;
  // A matrix comes as lists of one size.
  const bool is_matrix =
      !embeds && source.native_type(column)->id() == arrow::Type::FIXED_SIZE_LIST;
  if (is_named_categorical || item == ColumnType::kText ||
      (item == ColumnType::kInteger && !is_matrix))
    return embeds ? Role::kCategorical : Role::kMember;
  return item <= ColumnType::kFloat && !embeds ? std::optional(Role::kComponent) : std::nullopt;
}

}  // namespace

void check_learner_options(const LearnerOptions& options) {
  if (options.label.empty()) fail<OptionError>("label is not set. Name the column to predict.");
  if (options.weights == options.label || is_named(options.features, options.label)) {
    fail<OptionError>("{} is the label, so it cannot also be {}.", quote(options.label),
                      options.weights == options.label ? "the weights" : "one of the features");
  }
  if (options.task == "ranking" && options.group.empty()) {
    fail<OptionError>(
        "task is 'ranking', which needs the option group of learner 'gbt'. Set it to the column of "
        "the query or user.");
  }
  if (!options.group.empty() && options.group == options.label) {
    fail<OptionError>("{} is the label, so it cannot also be the group.", quote(options.label));
  }
  const bool by_time = !options.validation_time.empty();
  const bool by_group = !options.validation_group.empty();
  if (options.validation_time == options.label || options.validation_group == options.label) {
    fail<OptionError>("{} is the label, so it cannot also split the rows. Name another column.",
                      quote(options.label));
  }
  if (by_time && by_group) {
    fail<OptionError>("validation_time and validation_group are both set. Choose one.");
  }
  if ((by_time || by_group) && options.validation_ratio == 0.0) {
    fail<OptionError>("{} is set, but validation_ratio is 0, so no row is held out. Drop one.",
                      by_time ? "validation_time" : "validation_group");
  }
}

ColumnRoles assign_roles(Source& source, const LearnerOptions& options) {
  ColumnRoles roles{.label = source.index_of(options.label, "label")};
  if (!options.weights.empty()) roles.weights = source.index_of(options.weights, "weights");
  if (!options.validation_time.empty()) {
    roles.split = source.index_of(options.validation_time, "validation_time");
  } else if (!options.validation_group.empty()) {
    roles.split = source.index_of(options.validation_group, "validation_group");
  }
  if (!options.group.empty()) roles.group = source.index_of(options.group, "group");
  const auto wanted = pick(source, options.features, "features");
  const auto ignored = pick(source, options.ignore, "ignore");
  pick(source, options.categorical, "categorical");
  const auto& names = source.names();
  for (size_t i = 0; i < names.size(); ++i) {
    if (ignored[i] || (has_role(roles, i) && !is_named(options.features, names[i]))) continue;
    if (options.features.empty() || wanted[i]) roles.features.push_back(i);
  }
  std::ranges::sort(roles.features, {}, [&](size_t i) -> const std::string& { return names[i]; });
  return roles;
}

std::vector<Feature> name_features(Source& source, const LearnerOptions& options,
                                   ColumnRoles& roles, std::vector<std::string>& warnings,
                                   bool embeds) {
  const auto& schema = source.schema();
  const auto categorical = pick(source, options.categorical, "categorical");
  std::erase_if(roles.features, [&](size_t i) {
    // What a separator at the end of each line leaves.
    if (schema[i].type == ColumnType::kNull && schema[i].name.starts_with("Unnamed: ")) return true;
    // A network keeps its features from day to day, so it must not guess at one.
    if (embeds && schema[i].type == ColumnType::kNull && !categorical[i]) {
      warnings.push_back(
          fmt::format("Column {} is left out, since it has no value.", quote(schema[i].name)));
      return true;
    }
    if (role_of(source, i, categorical[i], embeds)) return false;
    if (is_named(options.features, schema[i].name)) {
      fail<DataError>(
          "Column {} of {} holds lists or other nested values, which cannot be a "
          "feature. Flatten it, or take it out of features.",
          quote(schema[i].name), source.description());
    }
    warnings.push_back(fmt::format("Column {} is left out, since its type cannot be a feature.",
                                   quote(schema[i].name)));
    return true;
  });
  if (roles.features.empty()) {
    fail<DataError>(
        "No column of {} is left to learn from. Its columns are {}. Check features "
        "and ignore.",
        source.description(), quote_list(source.names()));
  }
  std::vector<Feature> features;
  features.reserve(roles.features.size());
  for (const size_t i : roles.features) {
    features.push_back(
        {schema[i].name, role_of(source, i, categorical[i], embeds).value_or(Role{})});
  }
  return features;
}

bool is_named_like_id(const Column& column, const ColumnSummary& summary) {
  static constexpr std::string_view kPatterns[] = {"id",  "*_id", "* id", "*.id",    "*Id",
                                                   "*ID", "uid",  "qid",  "*userid", "*itemid"};
  const auto named = [&](std::string_view pattern) { return matches(pattern, column.name); };
  // pandas makes floats of integers that have gaps.
  const auto is_whole = [](Key key) { return number_of(key) == std::floor(number_of(key)); };
  return std::ranges::any_of(kPatterns, named) &&
         (!summary.distinct || summary.distinct->size() > kFewValues) &&
         (column.type == ColumnType::kInteger ||
          (column.type == ColumnType::kFloat && std::ranges::all_of(summary.sample, is_whole)));
}

bool looks_like_id(const Column& column, const ColumnSummary& summary) {
  const auto sample = summary.sample;
  const bool all_differ =
      sample.size() >= 100 && std::ranges::adjacent_find(sample) == sample.end();
  return (all_differ &&
          (column.type == ColumnType::kText || column.type == ColumnType::kInteger)) ||
         is_named_like_id(column, summary);
}

std::vector<std::string> describe_roles(Source& source, const ColumnRoles& roles,
                                        std::span<const Feature> features) {
  const auto& names = source.names();
  std::vector<std::string> lines;
  const auto add = [&](std::string_view role, const std::vector<std::string>& columns) {
    if (columns.empty()) return;
    lines.push_back(fmt::format("{} ({}): {}", role, columns.size(), quote_list(columns, 50)));
  };
  for (const auto& [role, title] : {std::pair{Role::kNumerical, "Numerical"},
                                    {Role::kCategorical, "Categorical"},
                                    {Role::kMember, "Sets"},
                                    {Role::kComponent, "Vectors"}}) {
    std::vector<std::string> columns;
    for (const Feature& feature : features) {
      if (feature.role == role) columns.push_back(feature.name);
    }
    add(title, columns);
  }
  if (roles.weights) lines.push_back("Weights: " + quote(names[*roles.weights]));
  if (roles.split) lines.push_back("Validation split: " + quote(names[*roles.split]));
  std::vector<bool> used(names.size());
  for (const size_t i : roles.features) used[i] = true;
  std::vector<std::string> ignored;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!used[i] && !has_role(roles, i)) ignored.push_back(names[i]);
  }
  add("Ignored", ignored);
  return lines;
}

}  // namespace headrace
