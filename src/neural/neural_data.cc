#include "neural/neural_data.h"

#include <arrow/array/array_nested.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/hash.h"
#include "core/text.h"
#include "features/workflow/arrays.h"
#include "model/lookalikes.h"
#include "model/loss.h"
#include "model/roles.h"
#include "neural/encoding.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

// A sum over the rows, so that it does not depend on how they come in batches.
uint64_t digest_of(const ArrayPointer& array, uint64_t first_row) {
  const auto* lists = dynamic_cast<const arrow::ListArray*>(array.get());
  const arrow::ArrayData& items = lists != nullptr ? *lists->values()->data() : *array->data();
  const int64_t width = items.type->byte_width();
  const char* bytes = items.GetValues<char>(1, items.offset * width);
  uint64_t sum = 0;
  for (int64_t row = 0; row < array->length(); ++row) {
    const int64_t start = lists != nullptr ? lists->value_offset(row) : row;
    const int64_t count = lists != nullptr ? lists->value_length(row) : 1;
    sum += hash_bytes({bytes + start * width, static_cast<size_t>(count * width)}, first_row + row);
  }
  return sum;
}

// Only the first rows are looked at, since ids get no pass of their own.
std::optional<std::string> find_first_lookalikes(Context& context, const Source& source,
                                                 ColumnRequest column) {
  const Reservation reading = context.budget().reserve(source.reader_bytes({&column, 1}), "train");
  const Batch batch = source.read(0, {&column, 1})->next().value();
  const TextColumn text = batch.text(0);
  std::set<std::string_view> values;
  for (size_t row = 0, rows = batch.rows(); row < rows; ++row) {
    if (!text.is_missing(row)) values.insert(text[row].substr(0, kMaxCategoryBytes));
    if (values.size() > kMaxCategories) return std::nullopt;
  }
  return find_lookalikes(source.schema()[column.index].name,
                         std::vector<std::string>(values.begin(), values.end()));
}

// Of the training rows: the weight of each class, or the sums of w, wy and wy^2. Then their number.
void add_totals(const Label& label, const Batch& batch, std::vector<ExactSum>& totals) {
  const auto* targets = column_of(batch, kTargetColumn)->data()->GetValues<float>(1);
  const auto* weights = column_of(batch, kWeightColumn)->data()->GetValues<float>(1);
  const auto* held_out = column_of(batch, kHeldOutColumn)->data()->GetValues<uint8_t>(1);
  for (size_t row = 0, rows = batch.rows(); row < rows; ++row) {
    if (held_out[row] != 0) continue;
    const double weight = weights[row];
    totals[label.is_classification() ? static_cast<size_t>(targets[row]) : 0].add(weight);
    totals.back().add(1);
    if (label.is_classification()) continue;
    totals[1].add(weight * targets[row]);
    totals[2].add(weight * targets[row] * targets[row]);
  }
}

class Preparer {
 public:
  Preparer(Context& context, Source& source, WideAndDeepOptions& options,
           const NeuralSchema* inherited)
      : context_(context),
        source_(source),
        options_(options),
        inherited_(inherited),
        roles_(assign_roles(source, options)) {}

  NeuralData prepare(const Dataset& data, const Dataset* validation, bool digests) {
    open(source_);
    data_.rows = source_.num_rows();
    inherited_ != nullptr ? inherit_features() : choose_features();
    if (validation != nullptr) {
      for (const NeuralFeature& feature : data_.schema.inputs.features)
        validation->source().index_of(feature.name, "feature");
      open(validation->source());
    }
    RowRoles roles = survey_columns();
    resolve_validation(options_, data_.schema.label, data_.rows, validation != nullptr);
    announce();
    roles.held_out_ratio = options_.validation_ratio.value_or(0);
    data_.sources = {encode_source(data.shared_source(), data_.schema, roles)};
    if (validation != nullptr) {
      Source& given = validation->source();
      RowRoles all{.held_out_ratio = 1};
      if (roles.weights) {
        all.weights = Weights::measure(context_, given, own_pieces(context_, given),
                                       given.index_of(options_.weights, "weights"));
      }
      data_.sources.push_back(encode_source(validation->shared_source(), data_.schema, all));
    }
    for (size_t i = 0; i < data_.schema.inputs.features.size() + kAnswerColumns; ++i)
      data_.columns.push_back(std::to_string(i));
    data_.identity = std::make_shared<Json>(Json{{"the number of rows", data_.rows}});
    use_totals(check_rows(*data_.sources[0], digests));
    if (validation != nullptr) check_rows(*data_.sources[1], true);
    return std::move(data_);
  }

 private:
  void open(Source& source) {
    const size_t label = source.index_of(options_.label, "label");
    context_.budget().require(source.least_memory() + survey_least_memory(),
                              "train on " + source.description());
    source.prepare(context_);
    source.load(context_);
    if (context_.comm().size() > 1) check_ranks_agree(context_.comm(), identity_of(source, label));
    if (source.num_rows() == 0)
      fail<DataError>("There are no rows in {}. Give a table that has some.", source.description());
  }

  void choose_features() {
    NeuralInputs& inputs = data_.schema.inputs;
    const std::vector<size_t> numerical = source_.find_columns(options_.numerical, "numerical");
    for (const Feature& named : name_features(source_, options_, roles_, warnings_, true)) {
      const size_t column = roles_.features[inputs.features.size()];
      const ColumnType type = source_.schema()[column].type;
      const bool is_number = std::ranges::count(numerical, column) > 0;
      if (is_number && named.role == Role::kCategorical) {
        fail<OptionError>(
            "numerical names {}, which holds categories. Take it out of one or the other.",
            quote(named.name));
      }
      may_be_ids_.push_back(!is_number);
      inputs.features.push_back(
          {{named.name, type == ColumnType::kList          ? InputKind::kList
                        : named.role == Role::kCategorical ? InputKind::kCategory
                                                           : InputKind::kNumber}});
    }
    never_repeats_.resize(inputs.features.size());
    inputs.embedding_dim = options_.embedding_dim.value_or(0);
    inputs.find_crosses(options_.crosses.value_or(std::vector<std::string>()));
  }

  void inherit_features() {
    data_.schema = *inherited_;
    roles_.features.clear();
    for (const NeuralFeature& feature : data_.schema.inputs.features)
      roles_.features.push_back(source_.index_of(feature.name, "feature"));
  }

  RowRoles survey_columns() {
    RowRoles roles{.seed = static_cast<uint64_t>(options_.seed)};
    std::vector<SurveyRequest> requests;
    std::vector<std::function<void(const ColumnSummary&)>> uses;
    LabelChooser label(source_, roles_.label, options_.task);
    if (inherited_ == nullptr) {
      requests.push_back(label.request());
      uses.emplace_back([&](const ColumnSummary& summary) { label.see(summary); });
    }
    if (roles_.weights) {
      requests.push_back({.column = {*roles_.weights, Reading::kNumber}, .finds_largest = true});
      uses.emplace_back(
          [&](auto& summary) { roles.weights = Weights::from(options_.weights, summary); });
    }
    if (roles_.split) {
      requests.push_back(roles.split.emplace(options_, *roles_.split).request());
      uses.emplace_back([&](const ColumnSummary& summary) {
        roles.split->choose_cut(source_, choose_validation_ratio(options_, data_.rows, false),
                                summary);
      });
    }
    for (size_t f = 0; inherited_ == nullptr && f < roles_.features.size(); ++f) {
      if (data_.schema.inputs.features[f].kind != InputKind::kNumber) continue;
      requests.push_back(
          {{roles_.features[f], Reading::kNumber}, may_be_ids_[f] ? kFewValues + 1 : 0});
      uses.emplace_back([this, f](const ColumnSummary& summary) { see_numbers(f, summary); });
    }
    if (requests.empty()) return roles;
    survey(context_, source_, own_pieces(context_, source_), requests,
           [&](size_t request, const ColumnSummary& summary) { uses[request](summary); });
    if (inherited_ != nullptr) return roles;
    data_.schema.label = label.finish(context_, own_pieces(context_, source_));
    data_.schema.inputs.outputs = data_.schema.label.outputs();
    return roles;
  }

  void see_numbers(size_t f, const ColumnSummary& summary) {
    NeuralFeature& feature = data_.schema.inputs.features[f];
    const Column& column = source_.schema()[roles_.features[f]];
    if (may_be_ids_[f] && is_named_like_id(column, summary)) {
      feature.kind = InputKind::kCategory;
      return;
    }
    never_repeats_[f] = may_be_ids_[f] && looks_like_id(column, summary) ? 1 : 0;
    feature.fit_scale(summary.sample, summary.sample.size() < summary.sampled_rows);
  }

  void announce() {
    Progress& progress = context_.progress();
    const NeuralInputs& inputs = data_.schema.inputs;
    std::vector<Feature> features;
    std::vector<ColumnRequest> columns = {{roles_.label, data_.schema.label.reading()}};
    for (const NeuralFeature& feature : inputs.features) {
      const bool is_number = feature.kind == InputKind::kNumber;
      features.push_back({feature.name, is_number ? Role::kNumerical : Role::kCategorical});
      columns.push_back(request_for(source_, feature));
      if (feature.kind != InputKind::kCategory) continue;
      if (const auto warning = find_first_lookalikes(context_, source_, columns.back()))
        warnings_.push_back(*warning);
    }
    if (const auto warning = find_lookalikes(options_.label, data_.schema.label.classes))
      warnings_.push_back(*warning);
    progress.info("Rows: " + format_count(data_.rows));
    progress.info(data_.schema.label.describe());
    for (const std::string& line : describe_roles(source_, roles_, features)) progress.info(line);
    if (!inputs.crosses.empty()) progress.info("Crosses: " + quote_list(inputs.cross_names(), 50));
    for (size_t f = 0; f < never_repeats_.size(); ++f) {
      if (never_repeats_[f] == 0) continue;
      warnings_.push_back(fmt::format(
          "Column {} is used as a number, since none of its sampled values repeats. If it is an "
          "id, name it in ignore or in categorical, and otherwise in numerical.",
          quote(inputs.features[f].name)));
    }
    for (const std::string& line : warnings_) progress.warn(line);
    for (const std::string& line : source_.warnings(columns)) progress.warn(line);
    progress.info(describe_validation(options_));
  }

  // Finds a bad label before any training, and returns the totals.
  std::vector<double> check_rows(Source& encoded, bool digests) {
    const auto& features = data_.schema.inputs.features;
    const Label& label = data_.schema.label;
    std::vector<ColumnRequest> columns(kAnswerColumns + (digests ? features.size() : 0));
    const size_t answers = encoded.schema().size() - kAnswerColumns;
    for (size_t i = 0; i < columns.size(); ++i)
      columns[i].index = i < kAnswerColumns ? answers + i : answers - columns.size() + i;
    const size_t count = (label.is_classification() ? label.classes.size() : 3) + 1;
    std::vector totals(context_.threads(), std::vector<ExactSum>(count));
    std::vector<std::atomic<uint64_t>> sums(columns.size());
    const PieceRange pieces = own_pieces(context_, encoded);
    context_.progress().begin("Checking", rows_of(encoded, pieces).rows, "rows");
    scan(context_, encoded, pieces, columns, kAnswerColumns, count * sizeof(ExactSum),
         [&](const Batch& batch, int worker) {
           if (batch.first_column == 0) add_totals(label, batch, totals[worker]);
           for (size_t i = 0; digests && i < batch.columns(); ++i)
             sums[batch.first_column + i] += digest_of(column_of(batch, i), batch.first_row);
         });
    context_.progress().end();
    record_digests({sums.begin(), sums.end()}, &encoded == data_.sources[0].get());
    std::vector<double> values;
    for (size_t k = 0; k < count; ++k) {
      ExactSum sum;
      for (const auto& own : totals) sum.add(own[k]);
      context_.comm().allreduce(sum.digits(), Reduction::kSum);
      values.push_back(sum.value());
    }
    return values;
  }

  void record_digests(std::vector<uint64_t> sums, bool is_training) {
    context_.comm().allreduce({reinterpret_cast<int64_t*>(sums.data()), sums.size()},
                              Reduction::kSum);
    Json& identity = *data_.identity;
    if (!is_training) {
      identity["the validation data"] = to_hex(
          hash_bytes({reinterpret_cast<const char*>(sums.data()), sums.size() * sizeof(uint64_t)}));
      return;
    }
    ByteWriter label;
    write_label(label, data_.schema.label);
    identity["label " + quote(options_.label)] = to_hex(hash_bytes(label.bytes(), sums[0]));
    if (roles_.weights) identity["weights " + quote(options_.weights)] = to_hex(sums[1]);
    if (roles_.split) identity["the validation split"] = to_hex(sums[2]);
    for (size_t f = 0; f + kAnswerColumns < sums.size(); ++f) {
      const NeuralFeature& feature = data_.schema.inputs.features[f];
      identity["column " + quote(feature.name)] = to_hex(combine(
          sums[kAnswerColumns + f], combine(key_of(feature.center), key_of(feature.scale))));
    }
  }

  void use_totals(std::vector<double> totals) {
    const Label& label = data_.schema.label;
    const double rows = totals.back();
    totals.pop_back();
    double weight = totals[0];
    for (size_t k = 1; k < label.classes.size(); ++k) weight += totals[k];
    if (weight == 0) refuse_empty_training(roles_.weights.has_value());
    report_split(context_.progress(), options_, label, data_.rows - static_cast<uint64_t>(rows),
                 data_.rows, totals);
    data_.weight_scale = rows / weight;
    data_.initial_scores = initial_scores(label, totals);
    if (label.is_classification() || inherited_ != nullptr) return;
    const double mean = totals[1] / weight;
    const double deviation = std::sqrt(std::max(totals[2] / weight - mean * mean, 0.0));
    data_.schema.score_unit = deviation > 1e-30 ? deviation : 1;
    data_.initial_scores = {static_cast<float>(mean / data_.schema.score_unit)};
  }

  Context& context_;
  Source& source_;
  WideAndDeepOptions& options_;
  const NeuralSchema* inherited_;
  ColumnRoles roles_;
  std::vector<bool> may_be_ids_;
  std::vector<uint8_t> never_repeats_;
  std::vector<std::string> warnings_;
  NeuralData data_;
};

}  // namespace

NeuralData prepare_neural_data(Context& context, const Dataset& data, const Dataset* validation,
                               WideAndDeepOptions& options, const NeuralSchema* inherited,
                               bool digests) {
  check_ranks_agree(context.comm(), {{"whether there is validation data", validation != nullptr}});
  return Preparer(context, data.source(), options, inherited).prepare(data, validation, digests);
}

}  // namespace headrace
