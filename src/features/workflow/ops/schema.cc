// Operators that change names, tags and properties, and no value.
#include <array>

#include "features/workflow/scope.h"

namespace headrace {
namespace {

void rename(OpScope& scope) {
  if (!scope.option("name").is_null() && scope.columns().size() != 1) {
    scope.refuse(fmt::format("has one name for the columns {}. Give it one column, or a postfix.",
                             quote_list(scope.input().names())));
  }
  for (NamedColumn column : scope.columns()) {
    const Json name = scope.node().contains("by_column") ? scope.answer_for(column.name)
                      : scope.option("name").is_null()   ? Json(column.name + scope.text("postfix"))
                                                         : scope.option("name");
    if (!name.is_string() || name == "")
      fail<OptionError>("Rename: the new name of {} is {}, but must be text.", quote(column.name),
                        printable(to_text(name)));
    column.name = name;
    if (column.properties.contains("domain") && column.properties["domain"].is_object())
      column.properties["domain"]["name"] = name;
    scope.give(column);
  }
}

void check_rename(const Json& node) {
  const std::array given = {node.contains("by_column"), !node["options"]["postfix"].is_null(),
                            !node["options"]["name"].is_null()};
  if (std::ranges::count(given, true) != 1)
    fail<OptionError>("Give exactly one of f, postfix and name.");
}

void drop_low_cardinality(OpScope& scope) {
  for (const NamedColumn& column : scope.columns()) {
    const Json cardinality = column.properties.value("cardinality", Json());
    if (!cardinality.is_number() || cardinality >= scope.option("min_cardinality"))
      scope.give(column);
  }
}

void give_with(OpScope& scope, const std::vector<std::string>& tags, const Json& properties = {}) {
  for (NamedColumn column : scope.columns()) {
    column.tags.insert(tags.begin(), tags.end());
    if (!properties.is_null()) column.properties.update(properties);
    scope.give(column);
  }
}

void add_metadata(OpScope& scope) {
  const Json& options = scope.node()["options"];
  const Json tags = options.value("tags", Json());
  give_with(scope, tags.is_null() ? Json::array() : tags, options.value("properties", Json()));
}

}  // namespace

OpKinds schema_ops() {
  const OpOption tags{"tags", "list[str]", nullptr, "Tags to add."};
  const OpOption properties{"properties", "dict", nullptr, "Properties to add."};
  return {
      {"Rename",
       "Gives columns other names.",
       rename,
       {{"f", "renaming", nullptr, "A function from the old name to the new."},
        {"postfix", "str", nullptr, "Text to add to each name."},
        {"name", "str", nullptr, "The new name of a single column."}},
       check_rename},
      {"DropLowCardinality",
       "Drops the categories that have few ids.",
       drop_low_cardinality,
       {{"min_cardinality", "int", 4,
         "The fewest ids to keep a column, the reserved ones included.",
         detail::between(0, 0x1p53)}}},
      {"AddMetadata", "Adds tags and properties to the schema.", add_metadata, {tags, properties}},
      {"AddTags", "Adds tags to the schema.", add_metadata, {tags}},
      {"AddProperties", "Adds properties to the schema.", add_metadata, {properties}},
      {"TagAsUserID", "Adds the tags user and id.",
       [](OpScope& scope) { give_with(scope, {"user", "id"}); }},
      {"TagAsItemID", "Adds the tags item and id.",
       [](OpScope& scope) { give_with(scope, {"item", "id"}); }},
      {"TagAsUserFeatures", "Adds the tag user.",
       [](OpScope& scope) { give_with(scope, {"user"}); }},
      {"TagAsItemFeatures", "Adds the tag item.",
       [](OpScope& scope) { give_with(scope, {"item"}); }},
  };
}

}  // namespace headrace
