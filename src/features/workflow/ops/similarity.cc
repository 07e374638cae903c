// ColumnSimilarity. Its tables have, for each id, the Terms of its row in the order of the
// features.
#include <array>
#include <cmath>

#include "data/scan.h"
#include "features/workflow/scope.h"

namespace headrace {
namespace {

constexpr int64_t kRowsAtOnce = 256;

struct Term {
  uint64_t feature = 0;  // Its hash.
  double weight = 0;
};

// A term, before the number of rows is known.
struct Entry : Term {
  double rows_with_feature = 0;
};

template <class T>
std::string_view view_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// A record for each feature and id: the two as the key, and the sum of its values.
Blob sort_by_feature(Context& context, Source& table, const KeyCoding& coding, Sorter& sorter) {
  const std::array<ColumnRequest, 3> requests = {
      {{0, coding.reading(0, *table.native_type(0))}, {1, Reading::kText}, {2, Reading::kNumber}}};
  arrow::MemoryPool* const pool = arrow::system_memory_pool();
  std::string key;
  scan_in_order(context, table, requests, [&](const Batch& batch) {
    const KeyBatch ids(coding.encode({column_of(batch, 0)}, true, pool));
    const Pooled<uint64_t> features = hash_rows({column_of(batch, 1)}, pool);
    const Pooled<double> values = measures_of(column_of(batch, 2), table, 2, batch.first_row, pool);
    const TextColumn names = batch.text(1);
    for (size_t i = 0; i < batch.rows(); ++i) {
      key.clear();
      put_ordered(features[i], key);
      if (!ids[i].empty() && !names.is_missing(i) && !std::isnan(values[i]))
        sorter.add(key.append(ids[i]), view_of(values[i]));
    }
  });
  RecordWriter out(context.scratch_opener());
  double sum = 0;
  const auto end_key = [&] {
    if (sum != 0) out.add(key, view_of(sum));
    sum = 0;
  };
  sorter.drain([&](const KeyValue& record) {
    if (record.key != key) end_key();
    key = record.key;
    sum += value_at<double>(record.value, 0);
  });
  end_key();
  return out.finish();
}

// Gives `sorter` an Entry for each record, under its id. A second reader runs ahead to count.
void sort_by_id(const Blob& by_feature, Sorter& sorter) {
  RecordReader ahead(by_feature);
  RecordReader behind(by_feature);
  KeyValue next;
  for (bool has_next = ahead.next(next); has_next;) {
    const uint64_t feature = get_ordered(next.key);
    uint64_t count = 0;
    for (; has_next && get_ordered(next.key) == feature; has_next = ahead.next(next)) ++count;
    KeyValue record;
    for (uint64_t i = 0; i < count && behind.next(record); ++i) {
      sorter.add(
          record.key.substr(sizeof feature),
          view_of(Entry{{feature, value_at<double>(record.value, 0)}, static_cast<double>(count)}));
    }
  }
}

std::vector<Term> weigh(std::string_view entries, std::string_view metric, double rows) {
  std::vector<Term> terms;
  double squares = 0;
  for (size_t i = 0; i < entries.size() / sizeof(Entry); ++i) {
    const auto entry = value_at<Entry>(entries, i);
    const double weight =
        entry.weight * (metric == "tfidf" ? portable_log(rows / entry.rows_with_feature) : 1);
    terms.push_back({entry.feature, weight});
    squares += weight * weight;
  }
  for (Term& term : terms) term.weight /= metric != "inner" && squares > 0 ? std::sqrt(squares) : 1;
  return terms;
}

TablePointer import_matrix(Context& context, Source& table, const std::string& metric,
                           const Json& stated_rows) {
  const KeyCoding coding({KeyCoding::form_for(std::array{table.native_type(0)})});
  table.load(context);
  const Reservation sorting = context.reserve_for_sorting();
  Sorter sorter = context.make_sorter(sorting.bytes());
  sort_by_id(sort_by_feature(context, table, coding, sorter), sorter);
  RecordWriter rows(context.scratch_opener());
  uint64_t count = 0;
  std::string id;
  std::string entries;
  const auto end_row = [&] {
    if (entries.empty()) return;
    rows.add(id, std::exchange(entries, {}));
    ++count;
  };
  sorter.drain([&](const KeyValue& record) {
    if (record.key != id) end_row();
    id = record.key;
    entries += record.value;
  });
  end_row();
  const auto all_rows =
      static_cast<double>(std::max(count, stated_rows.is_null() ? 0 : stated_rows.get<uint64_t>()));
  KeyTableWriter out(context, KeyTableWriter::Use::kValues);
  size_t longest = 0;
  RecordReader reader(rows.finish());
  for (KeyValue record; reader.next(record);) {
    const std::vector<Term> terms = weigh(record.value, metric, all_rows);
    longest = std::max(longest, terms.size() * sizeof(Term));
    out.add(record.key, {reinterpret_cast<const char*>(terms.data()), terms.size() * sizeof(Term)});
  }
  return out.finish({{"forms", coding.forms()}, {"longest_row", longest}});
}

TablePointer matrix_of(OpScope& scope, const std::string& side) {
  const std::string name = side + "_features";
  if (TablePointer table = scope.known(Origin::kGiven, name)) return table;
  const std::vector<Column>& columns = scope.given_table(name).schema();
  if (columns.size() != 3 || is_nested(columns[0].type) || is_nested(columns[1].type) ||
      is_nested(columns[2].type) || columns[2].type == ColumnType::kText) {
    scope.refuse(fmt::format("needs three columns in {}: an id, a feature and a number. It has {}.",
                             name, quote_list(scope.given_table(name).names())));
  }
  return scope.import(
      name,
      [metric = scope.text("metric"), rows = scope.option((side + "_rows").c_str())](
          Context& context, Source& table) { return import_matrix(context, table, metric, rows); });
}

double dot(std::string_view a, std::string_view b) {
  double sum = 0;
  for (size_t i = 0, j = 0; i < a.size() / sizeof(Term) && j < b.size() / sizeof(Term);) {
    const auto x = value_at<Term>(a, i);
    const auto y = value_at<Term>(b, j);
    if (x.feature == y.feature) sum += x.weight * y.weight;
    i += x.feature <= y.feature ? 1 : 0;
    j += y.feature <= x.feature ? 1 : 0;
  }
  return sum;
}

Kernel compare(const TablePointer& left, const TablePointer& right) {
  return [=](const Batch& in, arrow::MemoryPool* pool) {
    const Pooled<double> results(in.rows(), pool);
    std::vector<std::string> rows(kRowsAtOnce);
    for (int64_t first = 0; std::cmp_less(first, in.rows()); first += kRowsAtOnce) {
      left->find_values(KeyBatch(column_of(in, 0)->Slice(first, kRowsAtOnce)), pool,
                        [&](size_t i, std::string_view row) { rows[i] = row; });
      right->find_values(
          KeyBatch(column_of(in, 1)->Slice(first, kRowsAtOnce)), pool,
          [&](size_t i, std::string_view row) { results[first + i] = dot(rows[i], row); });
    }
    return Arrays{from_numbers(results, arrow::float64(), pool)};
  };
}

void column_similarity(OpScope& scope) {
  const TablePointer left = matrix_of(scope, "left");
  const TablePointer right = scope.has_table("right_features") ? matrix_of(scope, "right") : left;
  std::vector<NamedColumns> pairs = scope.groups();
  if (pairs.size() == 2 && pairs[0].size() == 1 && pairs[1].size() == 1) pairs = {scope.columns()};
  for (const NamedColumns& pair : pairs) {
    if (pair.size() != 2)
      scope.refuse(
          fmt::format(R"(takes two columns, or pairs as in [["a", "b"], ["a", "c"]], but has {}.)",
                      quote_list(scope.input().names())));
    for (const NamedColumn& column : pair) scope.require(column, Wanted::kValues);
    const Computation comparing{
        {scope.add_keys({pair[0]}, scope.coding_for({pair[0]}, left)),
         scope.add_keys({pair[1]}, scope.coding_for({pair[1]}, right))},
        compare(left, right),
        {left, right},
        left ? kRowsAtOnce * left->note().at("longest_row").get<size_t>() : 0};
    scope.give_measure(
        scope.add(comparing, {joined_names(pair, "_") + "_sim", arrow::float64(), false}));
  }
}

}  // namespace

OpKinds similarity_ops() {
  using namespace detail;
  return {
      {"ColumnSimilarity",
       "Compares the rows that two ids have in sparse matrices.",
       column_similarity,
       {{"left_features", "table", OpOption::required(),
         "A SciPy sparse matrix, or a table of id, feature and value."},
        {"right_features", "table", nullptr, "Likewise for the second id. By default, the same."},
        {"metric", "str", "tfidf", "How rows are compared.", one_of("tfidf|cosine|inner")},
        {"left_rows", "int", nullptr,
         "For tfidf: the rows of the left matrix, empty ones included.", between(0, 0x1p53)},
        {"right_rows", "int", nullptr, "Likewise for the right.", between(0, 0x1p53)}}}};
}

}  // namespace headrace
