// Operators that give ids without a vocabulary.
#include "features/workflow/scope.h"

namespace headrace {
namespace {

void give_buckets(OpScope& scope, const NamedColumns& parts, const std::string& name) {
  const Json given = scope.option_for("num_buckets", name);
  if (given.is_null())
    scope.refuse(fmt::format("has no num_buckets for {}. Add it to the dict.", quote(name)));
  const uint64_t buckets = given;
  NamedColumn ids =
      scope.map(scope.add_hashes(parts), arrow::int32(), false,
                [=](const ArrayPointer& items, arrow::MemoryPool* pool) {
                  const auto* hashes = items->data()->GetValues<uint64_t>(1);
                  ArrayWriter out(items->length(), items->length() * sizeof(int32_t), pool);
                  for (int64_t i = 0; i < items->length(); ++i)
                    out.values<int32_t>()[i] = static_cast<int32_t>(hashes[i] % buckets);
                  return out.finish(arrow::int32(), items->length());
                });
  ids.name = name;
  scope.give_ids(ids, buckets);
}

void hash_bucket(OpScope& scope) {
  scope.check_names_in("num_buckets", scope.input().names());
  for (const NamedColumn& column : scope.columns()) {
    scope.require(column, Wanted::kValues, Lists::kToo);
    give_buckets(scope, {column}, column.name);
  }
}

void hashed_cross(OpScope& scope) {
  std::vector<NamedColumns> groups = scope.groups();
  if (std::ranges::all_of(groups, [](const NamedColumns& group) { return group.size() == 1; }))
    groups = {scope.columns()};
  std::vector<std::string> names;
  for (const NamedColumns& group : groups) {
    if (group.size() < 2)
      scope.refuse(
          fmt::format("needs two columns or more to cross, but has {}. Use HashBucket for one.",
                      group.empty() ? "none" : quote(group[0].name) + " alone"));
    for (const NamedColumn& column : group) scope.require(column, Wanted::kValues);
    names.push_back(joined_names(group, "_X_"));
  }
  scope.check_names_in("num_buckets", names);
  for (size_t i = 0; i < groups.size(); ++i) give_buckets(scope, groups[i], names[i]);
}

}  // namespace

OpKinds hashing_ops() {
  const OpOption buckets{"num_buckets", "int by column", OpOption::required(), "The number of ids.",
                         detail::between(1, INT32_MAX)};
  return {{"HashBucket", "Gives each value an id by its hash.", hash_bucket, {buckets}},
          {"HashedCross",
           "Gives each combination of values an id by its hash.",
           hashed_cross,
           {buckets}}};
}

}  // namespace headrace
