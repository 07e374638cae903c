// Groupby: the rows pass through the external sort, and the groups wait on scratch, by column.
#include <algorithm>
#include <array>

#include "data/convert.h"
#include "data/recycling_pool.h"
#include "data/scan.h"
#include "features/workflow/ops/aggregator.h"
#include "features/workflow/ops/sorted_keys.h"

namespace headrace {
namespace {

constexpr size_t kPieceBytes = kMiB;

struct Recipe {
  /// The keys, the columns to sort by, and those to aggregate.
  std::vector<ColumnRequest> needs;
  size_t keys = 0;
  size_t sorted = 0;
  std::vector<std::vector<std::string>> aggs;
  bool is_ascending = true;
  /// The keys, and then the aggregates in order.
  std::vector<NewColumn> columns;
};

void put_sized(std::string_view bytes, std::string& out) {
  std::array<char, 10> size{};
  out.append(size.data(), put_varint(bytes.size(), size.data())).append(bytes);
}

std::string_view take_sized(const char*& in) {
  const size_t size = take_varint(in);
  return {std::exchange(in, in + size), size};
}

class Grouped final : public ForwardingSource {
 public:
  Grouped(Frame& rows, Recipe recipe)
      : rows_(rows), recipe_(std::move(recipe)), largest_(recipe_.columns.size()) {
    for (const NewColumn& column : recipe_.columns)
      schema_.push_back({names_.emplace_back(column.name), column_type_of(*column.type)});
  }

  const std::vector<std::string>& names() override { return names_; }
  const std::vector<Column>& schema() const override { return schema_; }
  const std::vector<Piece>& pieces() const override { return pieces_; }
  uint64_t fingerprint() override { return rows_.fingerprint(); }
  size_t least_memory() override { return rows_.least_memory() + 8 * kPieceBytes; }
  bool needs_scan() const override { return !is_prepared_; }
  void load(Context& /*context*/) const override {}
  std::string locate(uint64_t row) const override {
    return fmt::format("{}, group {}", description(), row + 1);
  }
  bool is_columnar() const override { return true; }
  size_t shared_bytes() const override { return 0; }
  TypePointer native_type(size_t index) const override { return recipe_.columns.at(index).type; }
  bool may_hold_nulls(size_t index) const override {
    return recipe_.columns.at(index).may_hold_nulls;
  }

  void prepare(Context& context) override {
    pieces_.clear();
    blobs_.clear();
    std::deque<Aggregator> aggregators;
    size_t bytes = 3 * kPieceBytes + kMaxBatchRows * recipe_.needs.size() * 2 * sizeof(double);
    for (const auto& aggs : recipe_.aggs)
      bytes += aggregators.emplace_back(context, aggs, recipe_.is_ascending).memory_bytes();
    const Reservation working = context.budget().reserve(bytes, "group rows");
    const Reservation sorting = context.reserve_for_sorting();
    Sorter sorter = context.make_sorter(sorting.bytes());
    context.progress().begin("Grouping", rows_.num_rows(), "rows");
    scan_in_order(context, rows_, recipe_.needs,
                  [&](const Batch& batch) { add_rows(batch, sorter); });
    aggregate(context, sorter, aggregators);
    context.progress().end();
    is_prepared_ = true;
  }

  size_t reader_bytes(std::span<const ColumnRequest> columns) const override {
    size_t bytes = 0;
    for (const ColumnRequest& request : columns) {
      const size_t own = largest_.at(request.index);
      bytes += 4 * own + kMaxBatchRows * 16 +
               conversion_bytes(*native_type(request.index), request.reading, kMaxBatchRows, own);
    }
    return bytes;
  }

  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override {
    struct OneBatch final : BatchReader {
      std::optional<Batch> batch;
      std::optional<Batch> next() override { return std::exchange(batch, std::nullopt); }
    };
    Arrays arrays;
    for (const ColumnRequest& request : columns) {
      std::string bytes;
      blobs_.at(piece * schema_.size() + request.index).read([&](std::string_view part) {
        bytes += part;
      });
      ValueDecoder decoder(native_type(request.index));
      for (std::string_view rest = bytes; !rest.empty();) decoder.take(rest);
      arrays.push_back(
          convert(decoder.finish(), *this, request, pieces_[piece].first_row, pool.get()));
    }
    auto reader = std::make_unique<OneBatch>();
    reader->batch = make_batch(*this, columns, std::move(arrays), piece, pieces_[piece].first_row,
                               pieces_[piece].rows);
    return reader;
  }

 private:
  Source& inner() const override { return rows_; }

  // A record's value has the size of each part of the key, and each value with its number.
  void add_rows(const Batch& batch, Sorter& sorter) const {
    const Arrays arrays = comparable(batch, 0, recipe_.needs.size());
    std::vector<ValueEncoder> encoders;
    for (const ArrayPointer& array : arrays) encoders.emplace_back(*array->data());
    const size_t first = recipe_.keys + recipe_.sorted;
    std::vector<std::optional<Pooled<double>>> numbers(recipe_.aggs.size());
    for (size_t c = 0; c < numbers.size(); ++c) {
      if (std::ranges::none_of(recipe_.aggs[c], Aggregator::is_arithmetic)) continue;
      numbers[c].emplace(measures_of(arrays[first + c], rows_, recipe_.needs[first + c].index,
                                     batch.first_row, arrow::system_memory_pool()));
    }
    std::string key;
    std::string value;
    std::string part;
    for (size_t row = 0; row < batch.rows(); ++row) {
      key.clear();
      value.clear();
      for (size_t c = 0; c < encoders.size(); ++c) {
        part.clear();
        encoders[c].put(static_cast<int64_t>(row), part);
        if (c < recipe_.keys || c >= first) put_sized(part, value);
        if (c >= first && numbers[c - first])
          value += bytes_of(numbers[c - first]->subspan(row, 1));
        if (c >= first) continue;
        if (c >= recipe_.keys && !recipe_.is_ascending)
          std::ranges::for_each(part, [](char& byte) { byte = static_cast<char>(~byte); });
        key += part;
      }
      sorter.add(key, value);
    }
  }

  void aggregate(Context& context, Sorter& sorter, std::deque<Aggregator>& aggregators) {
    const auto file = std::make_shared<SpillFile>(context.scratch_opener());
    std::vector<std::string> out(schema_.size());
    std::vector<bool> has_number;
    has_number.reserve(recipe_.aggs.size());
    for (const auto& aggs : recipe_.aggs)
      has_number.push_back(std::ranges::any_of(aggs, Aggregator::is_arithmetic));
    std::string group;
    uint64_t groups = 0;
    const auto end_group = [&](bool is_last) {
      size_t column = recipe_.keys;
      for (Aggregator& each : aggregators)
        each.finish(std::span(out).subspan(std::exchange(column, column + each.results())));
      size_t bytes = 0;
      for (const std::string& each : out) bytes += each.size();
      if (++groups == kMaxBatchRows || bytes >= kPieceBytes || is_last)
        add_piece(file, out, std::exchange(groups, 0));
    };
    sorter.drain([&](const KeyValue& record) {
      const bool is_new = group.empty() || !record.key.starts_with(group);
      if (is_new && !group.empty()) end_group(false);
      if (is_new) group.clear();
      const char* in = record.value.data();
      for (size_t k = 0; k < recipe_.keys; ++k) {
        const std::string_view part = take_sized(in);
        if (is_new) group += part;
        if (is_new) out[k] += part;
      }
      size_t held = 0;
      for (size_t c = 0; c < aggregators.size(); ++c) {
        const std::string_view value = take_sized(in);
        aggregators[c].add(
            value, has_number[c] ? value_at<double>(
                                       {std::exchange(in, in + sizeof(double)), sizeof(double)}, 0)
                                 : 0);
        held += aggregators[c].held_bytes();
      }
      if (held > kPieceBytes / 4) context.budget().require(4 * held, "hold the list of one group");
    });
    if (!group.empty()) end_group(true);
  }

  void add_piece(const std::shared_ptr<SpillFile>& file, std::vector<std::string>& columns,
                 uint64_t rows) {
    pieces_.push_back({num_rows(), rows});
    for (size_t c = 0; c < columns.size(); ++c) {
      blobs_.push_back({file, file->size(), columns[c].size()});
      file->write_at(file->size(), std::as_bytes(std::span(columns[c])));
      largest_[c] = std::max(largest_[c], columns[c].size());
      std::string().swap(columns[c]);
    }
  }

  Frame& rows_;
  Recipe recipe_;
  std::vector<std::string> names_;
  std::vector<Column> schema_;
  std::vector<Piece> pieces_;
  std::vector<Blob> blobs_;  // By piece, and then by column.
  std::vector<size_t> largest_;
  std::atomic<bool> is_prepared_ = false;
};

// Adds the aggregate to the recipe, and returns it with its tags.
NamedColumn add_aggregate(const OpScope& scope, const NamedColumn& from, const std::string& agg,
                          Recipe& recipe) {
  const bool is_end = agg == "first" || agg == "last";
  scope.require(from, Aggregator::is_arithmetic(agg) ? Wanted::kNumbers : Wanted::kValues,
                is_end ? Lists::kToo : Lists::kNo);
  const bool keeps_values = is_end || agg == "list" || agg == "min" || agg == "max";
  NamedColumn column = keeps_values ? from : NamedColumn{.tags = {"continuous"}};
  column.name = from.name + scope.text("name_sep") + agg;
  const bool counts = agg == "count" || agg == "nunique";
  const TypePointer type = keeps_values ? scope.type(from)
                           : counts     ? arrow::int32()
                                        : arrow::float32();
  recipe.columns.push_back({column.name, agg == "list" ? arrow::list(type) : type,
                            keeps_values ? scope.may_be_missing(from) : !counts});
  return column;
}

void groupby(OpScope& scope) {
  NamedColumns given = scope.columns_in("groupby_cols");
  const NamedColumns keys = given;
  const NamedColumns sorted = scope.columns_in("sort_cols");
  Recipe recipe{
      key_requests(scope, keys), keys.size(), sorted.size(), {}, scope.option("ascending")};
  std::ranges::copy(key_requests(scope, sorted), std::back_inserter(recipe.needs));
  for (const NamedColumn& key : keys)
    recipe.columns.push_back({key.name, scope.type(key), scope.may_be_missing(key)});
  scope.check_names_in("aggs", scope.input().names());
  for (const NamedColumn& column : scope.columns()) {
    const Json aggs = scope.option_for("aggs", column.name);
    const bool is_key = std::ranges::count(keys, column.name, &NamedColumn::name) > 0;
    if (aggs.empty() || (is_key && !scope.option("aggs").is_object())) continue;
    recipe.needs.push_back({column.index});
    for (const std::string& agg : recipe.aggs.emplace_back(aggs))
      given.push_back(add_aggregate(scope, column, agg, recipe));
  }
  scope.relate_rows();
  scope.replace_rows(std::make_shared<Grouped>(scope.frame(), recipe), recipe.needs);
  for (size_t i = 0; i < given.size(); ++i) {
    given[i].index =
        scope.frame().add_base(i, recipe.columns[i], column_type_of(*recipe.columns[i].type), {});
    scope.give(given[i]);
  }
}

void check_groupby(const Json& node) {
  if (node["options"]["groupby_cols"].empty())
    fail<OptionError>("groupby_cols names no column. Name at least one.");
}

}  // namespace

OpKinds groupby_ops() {
  return {
      {"Groupby",
       "Gives one row for each key, with lists and statistics of its rows.",
       groupby,
       {{"groupby_cols", "list[str]", OpOption::required(), "The columns of the key."},
        {"sort_cols", "list[str]", nullptr, "What orders the rows of a group."},
        {"aggs", "list[str] by column", Json::array({"list"}), "What to give of the other columns.",
         detail::one_of("list|first|last|count|nunique|min|max|sum|mean|std|var|median")},
        {"name_sep", "str", "_", "What joins the parts of a name."},
        {"ascending", "bool", true, "Whether sort_cols rise."}},
       check_groupby}};
}

}  // namespace headrace
