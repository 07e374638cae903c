#include "model/sample.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/random.h"
#include "core/text.h"
#include "features/workflow/transform.h"

namespace headrace {
namespace {

// Shuffling every column takes time for rows times columns.
constexpr size_t kDefaultValues = 1'000'000;
constexpr size_t kFewestDefaultRows = 1'000;
constexpr size_t kMostDefaultRows = 10'000;
// For a row's number, label and group, and for the lists of rows that scoring and charts make.
constexpr size_t kRowBytes = 128;
// A list can be long, so few are copied at once.
constexpr size_t kListRows = 64;
constexpr size_t kReadingBytes = 2 * kMiB;
constexpr size_t kScoredRows = 1024;

bool has_items(const InputColumn& input) { return input.kind >= InputKind::kList; }

void gather(const InputValues& from, std::span<const uint32_t> rows, InputValues& to) {
  const auto append = [&](int64_t first, int64_t end) {
    if (!from.numbers.empty()) {
      to.numbers.insert(to.numbers.end(), from.numbers.begin() + first, from.numbers.begin() + end);
    }
    if (!from.keys.empty()) {
      to.keys.insert(to.keys.end(), from.keys.begin() + first, from.keys.begin() + end);
    }
  };
  if (from.offsets.empty()) {
    to.numbers.resize(from.numbers.empty() ? 0 : rows.size());
    to.keys.resize(from.keys.empty() ? 0 : rows.size());
    for (size_t i = 0; i < to.numbers.size(); ++i) to.numbers[i] = from.numbers[rows[i]];
    for (size_t i = 0; i < to.keys.size(); ++i) to.keys[i] = from.keys[rows[i]];
    return;
  }
  to.offsets.assign(1, 0);
  for (const uint32_t row : rows) {
    append(from.offsets[row], from.offsets[row + 1]);
    to.offsets.push_back(std::ssize(to.keys));
  }
}

// The most that `gather` makes of one run of `rows`, with room for its vectors to double.
size_t gathered_bytes(const InputValues& from, std::span<const uint32_t> rows) {
  if (from.numbers.empty() && from.keys.empty() && from.offsets.empty()) return 0;
  size_t most = 0;
  for (size_t i = 0, items = 0; !from.offsets.empty() && i < rows.size(); ++i) {
    items = (i % kScoredRows == 0 ? 0 : items) + from.offsets[rows[i] + 1] - from.offsets[rows[i]];
    most = std::max(most, items);
  }
  return 8 * kScoredRows + 48 * most;
}

}  // namespace

Dataset rows_to_explain(Context& context, const Model& model, const Dataset& data,
                        const std::vector<std::string>& also) {
  const Predictor& predictor = model.predictor();
  std::vector<std::string> columns = predictor.feature_names();
  for (const std::string& name : also) {
    if (!name.empty() && std::ranges::count(columns, name) == 0) columns.push_back(name);
  }
  Dataset served = model.workflow()
                       ? serve(context, *model.workflow(), data, columns, {}, also.empty()).outputs
                       : data;
  Source& source = served.source();
  for (const InputColumn& input : predictor.inputs()) source.index_of(input.name, "feature");
  if (!also.empty()) source.index_of(also[0], "label");
  context.budget().require(source.least_memory() + predictor.least_memory(), "explain the model");
  source.prepare(context);
  source.load(context);
  return served;
}

RowSample::RowSample(Context& context, const Model& model, SampleScorer scorer, const Dataset& data,
                     const ExplainOptions& options)
    : context_(context),
      predictor_(model.predictor()),
      scorer_(std::move(scorer)),
      served_(rows_to_explain(context, model, data, {label().name, label().group})),
      values_(predictor_.inputs().size()) {
  if (source().num_rows() == 0) {
    fail<DataError>("There are no rows in {}, so there is nothing to explain.",
                    source().description());
  }
  const size_t columns = std::ranges::count(predictor_.inputs(), true, &InputColumn::is_read);
  const size_t usual =
      std::clamp(kDefaultValues / (columns + 1), kFewestDefaultRows, kMostDefaultRows);
  const size_t most = std::min<uint64_t>(options.sample_rows.value_or(usual), source().num_rows());
  hold(most * (kRowBytes + 8 * columns + 3 * sizeof(float) * label().outputs()));
  const uint64_t key = random_key(options.seed, Purpose::kValueSample);
  label().is_ranking() ? choose_groups(most, key) : choose_rows(most, key);
  measure_lists();
  read();
  predictor_.open_tables_within(context, context.budget().available() / 2);
}

// Leaves enough to read and to score, so that a refusal names a budget that would do.
void RowSample::hold(size_t bytes) {
  const std::string purpose = "hold as many rows as " + option_and_flag("sample_rows") + " allows";
  context_.budget().require(
      bytes + source().least_memory() + predictor_.least_memory() + kReadingBytes, purpose);
  held_.merge(context_.budget().reserve(bytes, purpose));
}

// One from each of `most` equal stretches, which takes no pass over the rows.
void RowSample::choose_rows(size_t most, uint64_t key) {
  const auto start = [&](size_t i) -> uint64_t {
    return __uint128_t{source().num_rows()} * i / most;
  };
  for (size_t i = 0; i < most; ++i) {
    row_numbers_.push_back(start(i) + random_below(key, i, start(i + 1) - start(i)));
  }
}

// The groups with the lowest hashes. One that does not fit is left out, unless it is the first.
void RowSample::choose_groups(size_t most, uint64_t key) {
  using Entry = std::pair<uint64_t, uint64_t>;  // A group's hash, and a row.
  std::vector<Entry> lowest;
  InputValues groups;
  const ColumnRequest request{source().index_of(label().group, "group"), Reading::kText};
  context_.progress().begin("Choosing groups", source().num_rows(), "rows");
  scan_in_order(context_, source(), {&request, 1}, [&](const Batch& batch) {
    groups.read(batch, 0, InputKind::kCategory);
    for (size_t row = 0; row < batch.rows(); ++row) {
      const Entry entry{combine(key, groups.keys[row]), batch.first_row + row};
      if (lowest.size() > most) {
        if (entry > lowest.front()) continue;
        std::ranges::pop_heap(lowest);
        lowest.pop_back();
      }
      lowest.push_back(entry);
      std::ranges::push_heap(lowest);
    }
  });
  std::ranges::sort(lowest);
  if (const uint64_t last = lowest.back().first; lowest.size() > most) {
    lowest.pop_back();
    while (last != lowest.front().first && lowest.back().first == last) lowest.pop_back();
  }
  for (const auto& [hash, row] : lowest) row_numbers_.push_back(row);
  std::ranges::sort(row_numbers_);
  for (size_t i = 0; i < lowest.size(); ++i) {
    if (i == 0 || lowest[i].first != lowest[i - 1].first) groups_.emplace_back();
    groups_.back().push_back(std::ranges::lower_bound(row_numbers_, lowest[i].second) -
                             row_numbers_.begin());
  }
}

template <class Use>
void RowSample::for_each_run(const Batch& batch, size_t most_rows, Use use) const {
  const auto place = [&](uint64_t row) -> size_t {
    return std::ranges::lower_bound(row_numbers_, row) - row_numbers_.begin();
  };
  const uint64_t end = batch.first_row + batch.rows();
  for (size_t first = place(batch.first_row), last = place(end); first < last;) {
    const size_t count = place(std::min(end, row_numbers_[first] + most_rows)) - first;
    use(batch.slice(row_numbers_[first] - batch.first_row,
                    row_numbers_[first + count - 1] + 1 - row_numbers_[first]),
        first, count);
    first += count;
  }
}

void RowSample::measure_lists() {
  size_t items = 0;
  for (size_t i = 0; i < values_.size(); ++i) {
    const InputColumn& input = predictor_.inputs()[i];
    if (!input.is_read || !has_items(input)) continue;
    std::vector<int64_t>& offsets = values_[i].offsets;
    offsets.resize(rows() + 1);
    const ColumnRequest request = request_for(source(), input);
    const auto visit = [&](const Batch& batch, int) {
      InputValues some;
      for_each_run(batch, kListRows, [&](const Batch& slice, size_t first, size_t count) {
        some.read(slice, 0, input.kind);
        for (size_t row = first; row < first + count; ++row) {
          const size_t at = row_numbers_[row] - row_numbers_[first];
          offsets[row + 1] = some.offsets[at + 1] - some.offsets[at];
        }
      });
    };
    context_.progress().begin("Measuring " + quote(input.name), source().num_rows(), "rows");
    scan(context_, source(), {0, source().pieces().size()}, {&request, 1}, 1, kReadingBytes, visit);
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    items += offsets.back();
  }
  hold(items * (sizeof(Key) + sizeof(double)));
}

void RowSample::read() {
  std::vector<ColumnRequest> requests = {
      {source().index_of(label().name, "label"), label().reading()}};
  std::vector<size_t> inputs = {0};  // By request.
  for (size_t i = 0; i < values_.size(); ++i) {
    const InputColumn& input = predictor_.inputs()[i];
    if (!input.is_read) continue;
    requests.push_back(request_for(source(), input));
    inputs.push_back(i);
    const size_t size = has_items(input) ? values_[i].offsets.back() : rows();
    if (input.kind != InputKind::kNumber) values_[i].keys.resize(size);
    if (input.kind == InputKind::kNumber || input.kind == InputKind::kVector) {
      values_[i].numbers.resize(size);
    }
  }
  targets_.resize(rows());
  const LabelEncoder encoder(label(), source());
  const auto read_column = [&](const Batch& slice, size_t column, size_t first, size_t count) {
    const auto at = [&](size_t row) { return row_numbers_[row] - row_numbers_[first]; };
    InputValues some;
    if (slice.first_column + column == 0) {
      some.numbers.resize(slice.rows());
      std::vector<float> targets(slice.rows());
      encoder.encode(slice, 0, some.numbers, targets.data());
      for (size_t row = first; row < first + count; ++row) targets_[row] = targets[at(row)];
      return;
    }
    const size_t input = inputs[slice.first_column + column];
    some.read(slice, column, predictor_.inputs()[input].kind);
    InputValues& own = values_[input];
    for (size_t row = first; row < first + count; ++row) {
      const bool is_list = !own.offsets.empty();
      const size_t from = is_list ? some.offsets[at(row)] : at(row);
      const size_t to = is_list ? own.offsets[row] : row;
      const size_t size =
          is_list ? std::min(own.offsets[row + 1] - to, some.keys.size() - from) : 1;
      if (!own.keys.empty()) std::copy_n(some.keys.data() + from, size, own.keys.data() + to);
      if (own.numbers.empty()) continue;
      std::copy_n(some.numbers.data() + from, size, own.numbers.data() + to);
    }
  };
  const bool has_lists = std::ranges::any_of(predictor_.inputs(), has_items);
  const auto visit = [&](const Batch& batch, int) {
    for_each_run(batch, has_lists ? kListRows : kMaxBatchRows,
                 [&](const Batch& slice, size_t first, size_t count) {
                   for (size_t c = 0; c < slice.columns(); ++c) read_column(slice, c, first, count);
                 });
  };
  context_.progress().begin("Sampling", source().num_rows(), "rows");
  scan(context_, source(), {0, source().pieces().size()}, requests, 1, kReadingBytes, visit);
  context_.progress().end();
}

std::vector<std::string> RowSample::texts(size_t input, std::span<const uint32_t> rows) const {
  const ColumnRequest request = request_for(source(), predictor_.inputs()[input]);
  const Reservation reading =
      context_.budget().reserve(source().reader_bytes({&request, 1}), "read categories");
  RangeReader reader(source(), [&](size_t piece) { return source().read(piece, {&request, 1}); });
  std::vector<std::string> texts;
  for (const uint32_t row : rows) {
    context_.check_stop();
    const Batch batch = reader.read(row_numbers_[row], row_numbers_[row] + 1);
    texts.emplace_back(batch.text(0).is_missing(0) ? "" : batch.text(0)[0]);
  }
  return texts;
}

SampleScores RowSample::score(std::span<const uint32_t> rows, size_t input,
                              std::span<const uint32_t> donors) const {
  const size_t outputs = label().outputs();
  SampleScores scores{{context_.budget(), outputs * rows.size(), "score the sample"}};
  for (size_t k = 0; k < outputs; ++k) scores.outputs.push_back(&scores.buffer[k * rows.size()]);
  const std::vector<InputColumn>& inputs = predictor_.inputs();
  const auto origins = [&](size_t i) {
    return !donors.empty() && inputs[i].name == inputs[input].name ? donors : rows;
  };
  size_t bytes = predictor_.least_memory() +
                 kScoredRows * (2 * predictor_.bytes_per_row() + 4 * outputs * sizeof(float));
  for (size_t i = 0; i < values_.size(); ++i) bytes += gathered_bytes(values_[i], origins(i));
  const int workers = context_.workers_within(context_.budget().available(), bytes);
  const Reservation held = context_.budget().reserve(workers * bytes, "score the sample");
  context_.parallel_for(divide_up(rows.size(), kScoredRows), workers, [&](size_t run, int) {
    const size_t first = run * kScoredRows;
    const size_t count = std::min(kScoredRows, rows.size() - first);
    std::vector<InputValues> values(values_.size());
    for (size_t i = 0; i < values.size(); ++i) {
      gather(values_[i], origins(i).subspan(first, count), values[i]);
    }
    std::vector<float> own(outputs * count);
    scorer_(count, values, own.data());
    for (size_t k = 0; k < outputs; ++k) {
      std::copy_n(&own[k * count], count, &scores.buffer[k * rows.size() + first]);
    }
  });
  return scores;
}

std::vector<uint32_t> RowSample::every_row() const {
  std::vector<uint32_t> all(rows());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

}  // namespace headrace
