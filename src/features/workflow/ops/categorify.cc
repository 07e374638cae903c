// Categorify: from values to the ids of a vocabulary.
#include <algorithm>

#include "features/workflow/ops/vocabulary.h"

namespace headrace {
namespace {

constexpr int64_t kMissingId = 1;
constexpr int64_t kFirstBucket = 2;

struct Vocabulary {
  std::string name;
  /// What is encoded with it: each a column, or the parts of a combination.
  std::vector<NamedColumns> users;
  std::vector<ColumnRequest> keys;
  int64_t buckets = 1;
  TablePointer table;

  uint64_t ids() const { return kFirstBucket + buckets + (table ? table->size() : 0); }
};

int64_t number_for(const OpScope& scope, const char* option, const std::string& name,
                   int64_t otherwise) {
  const Json value = scope.option_for(option, name);
  return value.is_null() ? otherwise : value.get<int64_t>();
}

std::vector<std::string> part_names(const Vocabulary& vocabulary) {
  if (vocabulary.users[0].size() == 1) return {vocabulary.name};
  std::vector<std::string> names;
  for (const NamedColumn& part : vocabulary.users[0]) names.push_back(part.name);
  return names;
}

VocabularyLimits limits_of(const OpScope& scope, const Vocabulary& vocabulary) {
  VocabularyLimits limits;
  limits.least_count = number_for(scope, "freq_threshold", vocabulary.name, 0);
  const int64_t most = number_for(scope, "max_size", vocabulary.name, 0);
  const int64_t reserved = kFirstBucket + vocabulary.buckets;
  if (most > 0 && most < reserved) {
    fail<OptionError>(
        "Categorify: max_size is {} for {}, but must be at least {}: it counts the ids for "
        "padding, missing and unseen values.",
        most, quote(vocabulary.name), reserved);
  }
  if (most > 0) limits.most_values = most - reserved;
  return limits;
}

void find_table(OpScope& scope, Vocabulary& vocabulary) {
  const std::string given = "vocabs:" + vocabulary.name;
  const bool is_given = scope.has_table(given);
  vocabulary.table = is_given ? scope.known(Origin::kGiven, given)
                              : scope.known(Origin::kLearned, vocabulary.name);
  KeyCoding coding = scope.coding_for(vocabulary.users[0], vocabulary.table);
  if (!vocabulary.table && vocabulary.users.size() > 1) {
    std::vector<TypePointer> types;
    types.reserve(vocabulary.users.size());
    for (const NamedColumns& user : vocabulary.users) types.push_back(scope.type(user[0]));
    coding = KeyCoding({KeyCoding::form_for(types)});
  }
  for (const NamedColumns& user : vocabulary.users)
    vocabulary.keys.push_back(scope.add_keys(user, coding));
  for (ColumnRequest& keys : vocabulary.keys)
    keys.may_be_coded =
        keys.reading == Reading::kText && (!vocabulary.table || vocabulary.buckets == 1);
  if (vocabulary.table) return;
  if (is_given) {
    const auto columns =
        vocabulary_columns(scope.given_table(given), vocabulary.name, part_names(vocabulary));
    scope.import(given, [=](Context& context, Source& table) {
      return import_vocabulary(context, table, columns);
    });
    return;
  }
  scope.learn(vocabulary.name, {.keys = vocabulary.keys},
              [coding, limits = limits_of(scope, vocabulary)](
                  Context& context, const Tally& tally, const Blob& run, size_t sorter_bytes) {
                return vocabulary_from_counts(context, tally, run, sorter_bytes, coding, limits);
              });
}

std::vector<Vocabulary> vocabularies_of(OpScope& scope) {
  std::vector<Vocabulary> all;
  std::vector<std::string> names;
  for (const NamedColumns& group : scope.groups()) {
    Vocabulary& vocabulary = all.emplace_back(
        Vocabulary{names.emplace_back(joined_names(group, scope.text("name_sep")))});
    const bool combines = scope.text("encode_type") == "combo" && group.size() > 1;
    for (const NamedColumn& column : group) {
      scope.require(column, Wanted::kValues, combines ? Lists::kNo : Lists::kToo);
      if (!combines || vocabulary.users.empty()) vocabulary.users.emplace_back();
      vocabulary.users.back().push_back(column);
    }
    vocabulary.buckets = number_for(scope, "num_buckets", vocabulary.name, 1);
    find_table(scope, vocabulary);
  }
  for (const char* option : {"freq_threshold", "max_size", "num_buckets"})
    scope.check_names_in(option, names);
  for (const std::string table : scope.node().value("tables", Json::array())) {
    const std::string name = table.substr(table.find(':') + 1);
    if (std::ranges::count(names, name) > 0) continue;
    scope.refuse(fmt::format("has {} in vocabs, which is none of its columns {}.{}", quote(name),
                             quote_list(names), suggest(name, names)));
  }
  return all;
}

// Takes the keys and, if there are several buckets, their hashes.
Kernel encoder(const Vocabulary& vocabulary, int64_t shift, const TypePointer& type) {
  return [table = vocabulary.table, buckets = vocabulary.buckets, shift, type](
             const Batch& in, arrow::MemoryPool* pool) {
    const ArrayPointer hashed = buckets > 1 ? mapped_items(column_of(in, 1)) : nullptr;
    return Arrays{map_items(column_of(in, 0), pool, [&](const ArrayPointer& items) {
      const KeyBatch keys(items);
      ArrayWriter out(keys.size(), keys.size() * sizeof(int64_t), pool);
      const std::span ids(out.values<int64_t>(), keys.size());
      table->find_ranks(keys, ids, pool);
      const uint64_t* hashes = hashed ? hashed->data()->GetValues<uint64_t>(1) : nullptr;
      for (size_t i = 0; i < ids.size(); ++i) {
        if (ids[i] != KeyTable::kNoRank) {
          ids[i] += shift + kFirstBucket + buckets;
        } else {
          ids[i] = shift +
                   (keys[i].empty()
                        ? kMissingId
                        : kFirstBucket +
                              (hashes != nullptr ? static_cast<int64_t>(hashes[i] % buckets) : 0));
        }
      }
      return cast_to(out.finish(arrow::int64(), ids.size()), type, pool,
                     "hold ids in the dtype of Categorify");
    })};
  };
}

void categorify(OpScope& scope) {
  const std::vector<Vocabulary> vocabularies = vocabularies_of(scope);
  const TypePointer type = type_named(scope.text("dtype"));
  const bool is_single = scope.option("single_table");
  const bool is_known = std::ranges::all_of(
      vocabularies, [](const Vocabulary& each) { return each.table != nullptr; });
  uint64_t total = 0;
  for (const Vocabulary& vocabulary : vocabularies) total += vocabulary.ids();
  int64_t shift = 0;
  for (const Vocabulary& vocabulary : vocabularies) {
    const TablePointer table = is_single && !is_known ? nullptr : vocabulary.table;
    const uint64_t ids = !table ? 0 : is_single ? total : vocabulary.ids();
    if (ids > with_number_type(*type, []<class T>(T) {
          return static_cast<long double>(std::numeric_limits<T>::max()) + 1;
        })) {
      scope.refuse(fmt::format(
          "has {} ids for {}, which dtype {} cannot hold. Choose a wider one, or set max_size.",
          format_count(ids), quote(vocabulary.name), scope.text("dtype")));
    }
    for (size_t i = 0; i < vocabulary.users.size(); ++i) {
      const NamedColumns& parts = vocabulary.users[i];
      Computation encoding{{vocabulary.keys[i]}, encoder(vocabulary, shift, type), {table}};
      if (vocabulary.buckets > 1) encoding.inputs.push_back({scope.add_hashes(parts).index});
      NamedColumn column = parts.size() == 1 ? parts[0] : NamedColumn{vocabulary.name};
      column.index =
          scope
              .add(std::move(encoding), {column.name, shaped_like(scope.type(parts[0]), type),
                                         is_list(*scope.type(parts[0]))})
              .index;
      scope.give_ids(column, ids);
    }
    if (table && !scope.text("out_path").empty()) {
      scope.after_fit([vocabulary, folder = scope.text("out_path"), shift](Context& context) {
        export_vocabulary(context, *vocabulary.table, folder, vocabulary.name,
                          part_names(vocabulary), shift + kFirstBucket + vocabulary.buckets);
      });
    }
    if (is_single) shift += static_cast<int64_t>(vocabulary.ids());
  }
}

}  // namespace

OpKinds categorify_ops() {
  using namespace detail;
  return {
      {"Categorify",
       "Gives each value the id that it has in a vocabulary.",
       categorify,
       {{"freq_threshold", "int by column", 0, "Keep only values that were seen this often.",
         between(0, 0x1p53)},
        {"out_path", "str", nullptr,
         "Folder in which fit writes categories/unique.<name>.parquet."},
        {"dtype", "dtype", "int64", "Type of the ids.",
         one_of("int8|int16|int32|int64|uint8|uint16|uint32|uint64")},
        {"encode_type", "str", "joint",
         "Whether a group shares a vocabulary, or its tuples are the values.",
         one_of("joint|combo")},
        {"name_sep", "str", "_", "What joins the names in a group."},
        {"num_buckets", "int by column", nullptr,
         "Ids for unseen and rare values, which are hashed. By default 1.", between(1, INT32_MAX)},
        {"vocabs", "tables", nullptr,
         "By column: a file, a table or a list of values, in place of counting."},
        {"max_size", "int by column", 0, "The most ids, the reserved ones included. 0 is no limit.",
         between(0, 0x1p53)},
        {"single_table", "bool", false, "Give all columns ids from one range, without overlap."}}}};
}

}  // namespace headrace
