// Prediction and evaluation for any Predictor. Rows are scored a window of pieces at a time, which
// keeps all threads busy and the output in order.
#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/options.h"
#include "core/simd.h"
#include "core/text.h"
#include "data/writer.h"
#include "features/workflow/transform.h"
#include "headrace/model.h"
#include "model/group_sorter.h"
#include "model/metrics.h"
#include "model/predictor.h"
#include "model/unseen_columns.h"

namespace headrace {
namespace {

constexpr int kScoreBits = 20;

// The scores of a window's rows.
struct Window {
  PieceRange pieces;
  Piece rows;
  const BlockStore& store;
  size_t outputs;

  // Calls `use(scores, done, count)` over rows `[first_row, first_row + rows)` of the table, in
  // runs short enough for `bytes_per_thread`.
  template <class Use>
  void for_each_run(uint64_t first_row, size_t count, Use use) const {
    std::vector<std::shared_ptr<const float>> blocks(outputs);
    std::vector<const float*> scores(outputs);
    for (size_t done = 0; done < count; done += run_rows(outputs)) {
      const size_t run = std::min(run_rows(outputs), count - done);
      for (size_t k = 0; k < outputs; ++k) {
        blocks[k] = store.read<float>(k * rows.rows + first_row - rows.first_row + done, run);
        scores[k] = blocks[k].get();
      }
      use(std::span<const float* const>(scores), done, run);
    }
  }

  static size_t run_rows(size_t outputs) { return std::max<size_t>(256, kMaxBatchRows / outputs); }
  static size_t bytes_per_thread(size_t outputs) {
    return outputs * (run_rows(outputs) * sizeof(float) + 8 * kKiB);
  }
};

// Refuses absent columns and too small a budget before any row is read.
void prepare(Context& context, const Model& model, Source& source, size_t other_bytes) {
  const Predictor& predictor = model.predictor();
  for (const std::string& name : predictor.feature_names()) source.index_of(name, "feature");
  other_bytes +=
      predictor.least_memory() + Window::bytes_per_thread(predictor.info().label.outputs());
  context.budget().require(source.least_memory() + other_bytes, "predict");
  source.prepare(context);
  source.load(context);
  other_bytes += predictor.reading_bytes(source);
  predictor.open_tables_within(context, other_bytes);
  context.budget().require(other_bytes, "predict");
  // A workflow's codes would mean nothing to the user.
  if (!model.workflow()) warn_of_unseen_columns(context, predictor, source);
}

void for_each_window(Context& context, const Predictor& predictor, Source& source,
                     uint64_t progress_per_row, const std::function<void(const Window&)>& use) {
  const size_t outputs = predictor.info().label.outputs();
  const size_t available = context.budget().available();
  const size_t needed = predictor.reading_bytes(source) + predictor.least_memory();
  const size_t room = (available - std::min(available, needed)) / 3;
  const uint64_t most_rows = std::min(room, context.threads() * (16 * kMiB)) /
                             (predictor.bytes_per_row() + outputs * sizeof(float));
  const auto& pieces = source.pieces();
  context.progress().begin("Predicting", progress_per_row * source.num_rows(), "rows");
  for (PieceRange range; range.end < pieces.size(); range.begin = range.end) {
    ++range.end;
    while (range.end < pieces.size() &&
           rows_of(source, {range.begin, range.end + 1}).rows <= most_rows) {
      ++range.end;
    }
    const Piece rows = rows_of(source, range);
    const auto store = context.make_store(rows.rows * outputs * sizeof(float));
    store->keep_in_memory(room);
    predictor.score(context, source, range, *store);
    use({range, rows, *store, outputs});
  }
  context.progress().end();
}

size_t width_of(const Label& label) { return std::max<size_t>(1, label.classes.size()); }

void convert(const Label& label, std::span<const float* const> scores, size_t rows, double* values,
             int32_t* likeliest) {
  for (size_t row = 0; row < rows; ++row) {
    predict_row(label, scores, row, values + row * width_of(label));
    if (label.is_classification()) {
      likeliest[row] = static_cast<int32_t>(likeliest_class(scores, row));
    }
  }
}

std::vector<OutputColumn> output_columns(const Label& label) {
  std::vector<OutputColumn> columns = {{"prediction", label.classes, label.type}};
  for (const std::string& name : label.classes) columns.push_back({"probability_" + name});
  return columns;
}

std::vector<ColumnRequest> kept_columns(Source& source, const std::vector<std::string>& keep,
                                        const std::vector<OutputColumn>& computed) {
  std::vector<ColumnRequest> columns;
  for (const std::string& name : keep) {
    if (std::ranges::count(keep, name) + std::ranges::count(computed, name, &OutputColumn::name) >
        1) {
      fail<OptionError>("keep would give the output two columns named {}. Drop or rename one.",
                        quote(name));
    }
    columns.push_back({source.index_of(name, "keep"), Reading::kNative});
  }
  return columns;
}

// Turns scores into rows of a TableWriter.
class PredictionWriter {
 public:
  PredictionWriter(Context& context, const Label& label, TableWriter& writer)
      : context_(context),
        label_(label),
        writer_(writer),
        values_(context.budget(), Window::run_rows(label.outputs()) * width_of(label), "predict"),
        likeliest_(context.budget(), Window::run_rows(label.outputs()), "predict") {
    if (label.is_classification()) columns_.push_back({.indexes = likeliest_.data()});
    for (size_t k = 0; k < width_of(label); ++k) columns_.push_back({&values_[k], width_of(label)});
  }

  static size_t memory_bytes(const Label& label) {
    return Window::run_rows(label.outputs()) * (width_of(label) + 1) * sizeof(double);
  }

  void write(const Window& window, Piece rows, const Batch* kept) {
    window.for_each_run(rows.first_row, rows.rows, [&](auto scores, size_t done, size_t count) {
      context_.check_stop();
      convert(label_, scores, count, values_.data(), likeliest_.data());
      const Batch slice = kept != nullptr ? kept->slice(done, count) : Batch();
      writer_.write(count, kept != nullptr ? &slice : nullptr, columns_);
    });
  }

 private:
  Context& context_;
  const Label& label_;
  TableWriter& writer_;
  Buffer<double> values_;
  Buffer<int32_t> likeliest_;
  std::vector<OutputValues> columns_;
};

// `also` are the label and the weights. Without them, each row must get an answer.
ServedRows rows_for(Context& context, const Model& model, const Dataset& data,
                    const std::vector<std::string>& keep,
                    const std::vector<std::string>& also = {}) {
  if (!model.workflow()) return {data, data};
  std::vector<std::string> outputs = model.predictor().feature_names();
  for (const std::string& name : also) {
    if (!name.empty() && std::ranges::count(outputs, name) == 0) outputs.push_back(name);
  }
  return serve(context, *model.workflow(), data, outputs, keep, also.empty());
}

void warn_unless_aligned(Context& context, const Source& answered, const Dataset& data) {
  if (answered.num_rows() == data.source().num_rows()) return;
  context.progress().warn(
      fmt::format("The model's workflow turns these {} rows into {}, so the predictions do not "
                  "line up with them. "
                  "To tell which is which, write them to a file and set {}.",
                  format_count(data.source().num_rows()), format_count(answered.num_rows()),
                  option_and_flag("keep")));
}

struct Answers {
  std::array<double, kMaxBatchRows> numbers;
  std::array<float, kMaxBatchRows> targets;
  std::array<float, kMaxBatchRows> weights;
  std::array<Key, kMaxBatchRows> groups;
};

Predictions predict_in_place(const Predictor& predictor, Source& source) {
  std::vector<ColumnRequest> columns;
  for (const InputColumn& input : predictor.inputs()) {
    source.index_of(input.name, "feature");
    if (input.is_read) columns.push_back(request_for(source, input));
  }
  Predictions all{.width = width_of(predictor.info().label)};
  std::vector<InputValues> values(predictor.inputs().size());
  for (size_t piece = 0; piece < source.pieces().size(); ++piece) {
    const auto reader = source.read(piece, columns);
    while (const auto batch = reader->next()) {
      for (size_t i = 0, column = 0; i < values.size(); ++i) {
        const InputColumn& input = predictor.inputs()[i];
        if (input.is_read) values[i].read(*batch, column++, input.kind);
      }
      const Predictions some = predict_few(predictor, batch->rows(), values);
      all.values.insert(all.values.end(), some.values.begin(), some.values.end());
      all.likeliest.insert(all.likeliest.end(), some.likeliest.begin(), some.likeliest.end());
    }
  }
  return all;
}

}  // namespace

bool has_few_rows(const Model& model, const Dataset& data, const Resources& resources) {
  return !model.workflow() && resources.memory.empty() && resources.scratch.empty() &&
         data.source().is_in_memory() && data.source().num_rows() <= kFewRows;
}

Predictions predict_few(const Predictor& predictor, size_t rows,
                        std::span<const InputValues> values) {
  const DefaultFloatMode float_mode;
  cap_simd_from_environment();
  const Label& label = predictor.info().label;
  std::vector<float> scores(label.outputs() * rows);
  predictor.score_few(rows, values, scores.data());
  std::vector<const float*> starts(label.outputs());
  for (size_t k = 0; k < starts.size(); ++k) starts[k] = scores.data() + k * rows;
  Predictions out{width_of(label), std::vector<double>(rows * width_of(label)),
                  std::vector<int32_t>(label.is_classification() ? rows : 0)};
  convert(label, starts, rows, out.values.data(), out.likeliest.data());
  return out;
}

Predictions Model::predict(const Dataset& data, const Resources& resources) const {
  if (has_few_rows(*this, data, resources)) {
    if (resources.threads) check_options(resources);
    return predict_in_place(*predictor_, data.source());
  }
  Context context(resources);
  const ServedRows served = rows_for(context, *this, data, {});
  Source& source = served.outputs.source();
  const Label& label = predictor_->info().label;
  prepare(context, *this, source, 0);
  warn_unless_aligned(context, source, data);
  Predictions out{.width = width_of(label)};
  out.values.resize(source.num_rows() * out.width);
  out.likeliest.resize(label.is_classification() ? source.num_rows() : 0);
  for_each_window(context, *predictor_, source, 1, [&](const Window& window) {
    const int workers = context.workers_within(context.budget().available(),
                                               Window::bytes_per_thread(window.outputs));
    context.parallel_for(divide_up(window.rows.rows, kMaxBatchRows), workers, [&](size_t i, int) {
      const uint64_t first = window.rows.first_row + i * kMaxBatchRows;
      const size_t rows = std::min<uint64_t>(kMaxBatchRows, window.rows.rows - i * kMaxBatchRows);
      window.for_each_run(first, rows, [&](auto scores, size_t done, size_t count) {
        convert(label, scores, count, &out.values[(first + done) * out.width],
                out.likeliest.empty() ? nullptr : &out.likeliest[first + done]);
      });
    });
  });
  return out;
}

void Model::predict_to_file(const Dataset& data, const std::string& path,
                            const std::vector<std::string>& keep,
                            const Resources& resources) const {
  TableWriter::check_path(path);
  Context context(resources);
  const Label& label = predictor_->info().label;
  if (!path.empty() && data.source().reads_file(path)) {
    fail<OptionError>("output is {}, which holds the data to predict. Name another file.",
                      quote(path));
  }
  const auto computed = output_columns(label);
  const ServedRows served = rows_for(context, *this, data, keep);
  Source& source = served.outputs.source();
  Source& copied = served.kept.source();
  const auto kept = kept_columns(copied, keep, computed);
  prepare(context, *this, source,
          TableWriter::memory_bytes(path, kept.size() + computed.size()) +
              PredictionWriter::memory_bytes(label));
  if (keep.empty()) warn_unless_aligned(context, source, data);
  copied.load(context);
  const auto table = TableWriter::open(context, path, copied, kept, computed);
  PredictionWriter writer(context, label, *table);
  for_each_window(context, *predictor_, source, 1, [&](const Window& window) {
    if (kept.empty()) {
      writer.write(window, window.rows, nullptr);
      return;
    }
    const Reservation reading =
        context.budget().reserve(copied.reader_bytes(kept), "read the columns to keep");
    for (size_t piece = window.pieces.begin; piece < window.pieces.end; ++piece) {
      const auto reader = copied.read(piece, kept);
      while (const auto batch = reader->next()) {
        writer.write(window, {batch->first_row, batch->rows()}, &*batch);
      }
    }
  });
  table->finish();
}

std::map<std::string, double> Model::evaluate(const Dataset& data, const EvaluateOptions& options,
                                              const Resources& resources) const {
  Context context(resources);
  const Label& label = predictor_->info().label;
  const ServedRows served =
      rows_for(context, *this, data, {}, {label.name, options.weights, label.group});
  Source& source = served.outputs.source();
  std::vector<ColumnRequest> columns = {{source.index_of(label.name, "label"), label.reading()}};
  const bool weighted = !options.weights.empty();
  if (weighted) columns.push_back({source.index_of(options.weights, "weights"), Reading::kNumber});
  const bool ranks = label.is_ranking();
  if (ranks) columns.push_back({source.index_of(label.group, "group"), Reading::kText});
  static_assert(GroupRanker::kMostBytes * 2 < size_t{16} << kScoreBits);  // Either needs that room.
  const size_t bins = ranks || label.classes.size() == 2 ? Evaluator::memory_bytes(kScoreBits) : 0;
  prepare(context, *this, source, bins + sizeof(Answers));
  if (source.num_rows() == 0) {
    fail<DataError>("There are no rows in {}, so there is nothing to evaluate.",
                    source.description());
  }
  const Weights weights =
      weighted ? Weights::measure(context, source, {0, source.pieces().size()}, columns[1].index)
               : Weights();
  const LabelEncoder encoder(label, source);
  Evaluator evaluator(context, label, reported_metrics(label), kScoreBits);
  std::optional<GroupSorter> groups;
  if (ranks) groups.emplace(context, label);
  for_each_window(context, *predictor_, source, 2, [&](const Window& window) {
    const Pages spaces(context.threads() * sizeof(Answers));
    const auto visit = [&](const Batch& batch, int worker) {
      Answers& answers = reinterpret_cast<Answers*>(spaces.data())[worker];
      encoder.encode(batch, 0, answers.numbers, answers.targets.data());
      if (weighted) weights.encode(source, batch, 1, answers.numbers, answers.weights.data());
      if (ranks) read_groups(label, source, batch, columns.size() - 1, answers.groups);
      window.for_each_run(batch.first_row, batch.rows(), [&](auto scores, size_t done, size_t n) {
        const float* row_weights = weighted ? &answers.weights[done] : nullptr;
        const ScoredRows rows{n, scores, &answers.targets[done], row_weights};
        groups ? groups->add(rows, &answers.groups[done], batch.first_row + done)
               : evaluator.add(worker, rows, nullptr);
      });
    };
    scan(context, source, window.pieces, columns, columns.size(),
         sizeof(Answers) + Window::bytes_per_thread(window.outputs), visit);
  });
  if (groups) groups->drain([&](const ScoredRows& group) { evaluator.add_group(0, group); });
  return evaluator.finish();
}

}  // namespace headrace
