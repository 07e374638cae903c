// Operators that give each row numbers that were learned for its key.
#include <algorithm>
#include <cmath>

#include "features/workflow/ops/notes.h"
#include "features/workflow/scope.h"

namespace headrace {
namespace {

// A value of `table` has a double for each column and then, if there are folds, as many for each.
struct NumbersByKey {
  TablePointer table;
  std::vector<NewColumn> columns;
  std::vector<double> unseen;
  size_t folds = 0;
  uint64_t seed = 0;

  Arrays operator()(const Batch& in, arrow::MemoryPool* pool) const {
    const size_t rows = in.rows();
    const Pooled<double> numbers(rows * columns.size(), pool);
    table->find_values(KeyBatch(column_of(in, 0)), pool, [&](size_t row, std::string_view value) {
      const size_t first =
          folds > 0 ? (1 + fold_of(in.first_row + row, folds, seed)) * columns.size() : 0;
      for (size_t c = 0; c < columns.size(); ++c)
        numbers[c * rows + row] = value.empty() ? unseen[c] : value_at<double>(value, first + c);
    });
    Arrays arrays;
    for (const NewColumn& column : columns)
      arrays.push_back(
          from_numbers(numbers.subspan(arrays.size() * rows, rows), column.type, pool));
    return arrays;
  }

  void give(OpScope& scope, ColumnRequest keys) const {
    const Computation lookup{
        {keys}, *this, {table}, kMaxBatchRows * columns.size() * sizeof(double)};
    for (const NamedColumn& column : scope.add_all(lookup, columns)) scope.give_measure(column);
  }
};

NamedColumns measures_in(OpScope& scope, const char* option) {
  NamedColumns measures = scope.columns_in(option);
  for (const NamedColumn& column : measures) scope.require(column, Wanted::kNumbers);
  return measures;
}

// The keys of a group, under the name that its table has.
struct Keys {
  Keys(OpScope& scope, const NamedColumns& group)
      : name(joined_names(group, scope.text("name_sep"))),
        coding(scope.coding_for(group, scope.known(Origin::kLearned, name))) {
    for (const NamedColumn& column : group) scope.require(column, Wanted::kValues);
    column = scope.add_keys(group, coding);
  }

  std::string name;
  KeyCoding coding;
  ColumnRequest column;
};

struct TargetEncoder {
  KeyCoding coding;
  Json given_means;
  double smoothing = 0;

  std::vector<double> means_of(const Tally& tally, const Blob& run) const {
    std::vector<Total> totals(tally.measures.size());
    tally.for_each(run, [&](std::string_view, const Tallied& tallied) {
      for (size_t m = 0; m < totals.size(); ++m) {
        for (const Total& fold : tallied.folds(m)) totals[m].merge(fold);
      }
    });
    std::vector<double> means;
    means.reserve(totals.size());
    for (const Total& total : totals)
      means.push_back(given_means[means.size()].is_null()
                          ? total.mean()
                          : given_means[means.size()].get<double>());
    return means;
  }

  TablePointer operator()(Context& context, const Tally& tally, const Blob& run,
                          size_t /*sorter_bytes*/) const {
    const std::vector<double> means = means_of(tally, run);
    const size_t variants = tally.folds > 1 ? 1 + tally.folds : 1;
    std::vector<double> encodings(variants * means.size());
    KeyTableWriter out(context, KeyTableWriter::Use::kValues);
    tally.for_each(run, [&](std::string_view key, const Tallied& tallied) {
      for (size_t i = 0; i < encodings.size(); ++i) {
        const size_t m = i % means.size();
        Total total;
        for (size_t fold = 0; fold < tally.folds; ++fold) {
          if (fold + 1 != i / means.size()) total.merge(tallied.folds(m)[fold]);
        }
        encodings[i] = total.count == 0 ? means[m]
                                        : (total.value() + smoothing * means[m]) /
                                              (static_cast<double>(total.count) + smoothing);
      }
      out.add(key, bytes_of(encodings));
    });
    Json note = {{"forms", coding.forms()}};
    for (const double mean : means) note["means"].push_back(or_null(mean));
    return out.finish(std::move(note));
  }
};

void target_encoding(OpScope& scope) {
  const NamedColumns targets = measures_in(scope, "target");
  const std::vector<NamedColumns> groups = scope.groups();
  const Json& names = scope.option("out_col");
  if (targets.empty()) scope.refuse("has no target. Name the label.");
  if (!names.is_null() && names.size() != groups.size() * targets.size()) {
    scope.refuse(fmt::format("gives {} columns, but out_col has {} names.",
                             groups.size() * targets.size(), names.size()));
  }
  Json means = Json::array();
  std::vector<std::string> target_names;
  for (const NamedColumn& target : targets)
    means.push_back(scope.option_for("target_mean", target_names.emplace_back(target.name)));
  scope.check_names_in("target_mean", target_names);
  const size_t folds = scope.option("kfold");
  const uint64_t seed = scope.option("fold_seed");
  size_t given = 0;
  for (const NamedColumns& group : groups) {
    const Keys keys(scope, group);
    const Tally tally{{keys.column}, requests_for(targets), folds, seed};
    NumbersByKey lookup{.folds = folds > 1 && scope.is_training(tally) ? folds : 0, .seed = seed};
    lookup.table =
        scope.learn(keys.name, tally, TargetEncoder{keys.coding, means, scope.option("p_smooth")});
    for (const NamedColumn& target : targets) {
      const Json mean =
          lookup.table ? lookup.table->note().at("means").at(lookup.columns.size()) : Json();
      const std::string name = names.is_null() ? fmt::format("TE_{}_{}", keys.name, target.name)
                                               : names[given++].get<std::string>();
      lookup.columns.push_back({name, type_named(scope.text("out_dtype")), mean.is_null()});
      lookup.unseen.push_back(or_nan(mean));
    }
    lookup.give(scope, keys.column);
  }
}

void join_groupby(OpScope& scope) {
  std::vector<std::string> stats = scope.option("stats");
  const bool counts = std::erase(stats, "count") > 0;
  const NamedColumns measures = stats.empty() ? NamedColumns() : measures_in(scope, "cont_cols");
  if (measures.empty() && !(counts && stats.empty()))
    scope.refuse("has nothing to compute. Name cont_cols, or ask only for count.");
  const std::string separator = scope.text("name_sep");
  for (const NamedColumns& group : scope.groups()) {
    const Keys keys(scope, group);
    const auto finish = [=, forms = keys.coding.forms()](Context& context, const Tally& tally,
                                                         const Blob& run, size_t) {
      KeyTableWriter out(context, KeyTableWriter::Use::kValues);
      std::vector<double> values;
      tally.for_each(run, [&](std::string_view key, const Tallied& tallied) {
        values.assign(counts ? 1 : 0,
                      static_cast<double>(std::min<int64_t>(tallied.rows(), INT32_MAX)));
        for (size_t m = 0; m < tally.measures.size(); ++m) {
          for (const std::string& stat : stats)
            values.push_back(tallied.moments(m).statistic(stat));
        }
        out.add(key, bytes_of(values));
      });
      return out.finish({{"forms", forms}});
    };
    NumbersByKey lookup{scope.learn(keys.name, {{keys.column}, requests_for(measures)}, finish)};
    if (counts) lookup.columns.push_back({keys.name + separator + "count", arrow::int32(), false});
    lookup.unseen.assign(lookup.columns.size(), 0);
    for (const NamedColumn& measure : measures) {
      for (const std::string& stat : stats) {
        const bool is_wide = stat == "sum" || stat == "min" || stat == "max";
        lookup.columns.push_back(
            {fmt::format("{0}{3}{1}{3}{2}", keys.name, measure.name, stat, separator),
             is_wide ? arrow::float64() : arrow::float32()});
        lookup.unseen.push_back(kNoNumber);
      }
    }
    lookup.give(scope, keys.column);
  }
}

}  // namespace

OpKinds statistic_ops() {
  using namespace detail;
  const OpOption name_sep{"name_sep", "str", "_", "What joins the parts of a name."};
  return {
      {"TargetEncoding",
       "Gives each key the smoothed mean of a target, without the row's own fold.",
       target_encoding,
       {{"target", "columns", OpOption::required(), "The label, or several."},
        {"target_mean", "float by column", nullptr,
         "What rare keys are drawn towards. By default, the mean of all rows."},
        {"kfold", "int", 3, "Folds of the training rows. With 1, a row sees its own label.",
         between(1, 100)},
        {"fold_seed", "int", 42, "Decides the folds.", between(0, 0x1p53)},
        {"p_smooth", "float", 20, "How many rows the mean counts for.", at_least(0)},
        {"out_col", "list[str]", nullptr,
         "Names for the results: for each group, one for each target."},
        {"out_dtype", "dtype", "float32", "Type of the result.", one_of("float32|float64")},
        name_sep}},
      {"JoinGroupby",
       "Gives each key statistics of the rows that have it.",
       join_groupby,
       {{"cont_cols", "columns", nullptr, "The columns of which to take statistics."},
        {"stats", "list[str]", Json::array({"count"}), "The statistics.",
         one_of("count|sum|mean|std|var|min|max")},
        name_sep}},
  };
}

}  // namespace headrace
