#include "forest/training_data.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "forest/item_survey.h"
#include "forest/table_filler.h"
#include "model/lookalikes.h"
#include "model/roles.h"
#include "model/validation.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

// What the survey finds of a column, beside its bins.
struct Finding {
  uint8_t is_id = 0;
  std::vector<Key> vocabulary;
};

// Each feature's bins were chosen by one rank, and are empty on the others.
void share_bins(Communicator& comm, std::span<Feature* const> features, std::span<Finding> found) {
  for (size_t first = 0, end = 0; comm.size() > 1 && first < features.size(); first = end) {
    end = std::min(first + size_t{16} * comm.size(), features.size());
    ByteWriter out;
    for (size_t f = first + comm.rank(); f < end; f += comm.size()) {
      out.put<uint64_t>(f);
      out.put(features[f]->edges);
      out.put(features[f]->keys);
      out.put(found[f].is_id);
      out.put(found[f].vocabulary);
    }
    for (const std::string& bytes : comm.allgather(out.bytes())) {
      for (ByteReader in(bytes, "A worker's bins"); !in.at_end();) {
        const auto f = in.get<uint64_t>();
        in.expect(f < features.size(), "there is no such feature");
        features[f]->edges = in.get_vector<double>();
        features[f]->keys = in.get_vector<Key>();
        found[f] = {in.get<uint8_t>(), in.get_vector<Key>()};
      }
    }
  }
}

class Reader {
 public:
  Reader(Context& context, Source& source, Source* validation, const ReadingPlan& plan)
      : context_(context),
        source_(source),
        validation_(validation),
        plan_(plan),
        options_(plan.options),
        roles_(assign_roles(source, options_)) {
    if (roles_.split) split_.emplace(options_, *roles_.split);
    if (validation == nullptr) return;
    validation->index_of(options_.label, "label");
    if (roles_.weights) validation->index_of(options_.weights, "weights");
    if (roles_.group) validation->index_of(options_.group, "group");
  }

  TrainingData read(const MakeStore& make_store) {
    dense_ = roles_.features.size();
    const size_t early = TrainingData::memory_bytes(dense_);
    context_.budget().require(early + for_passes(), "train on " + source_.description());
    prepare(source_);
    data_.all_rows = source_.num_rows();
    columns_ = name_features(source_, options_, roles_, data_.warnings);
    data_.reservation = context_.budget().reserve(early, "train");
    if (validation_ != nullptr) {
      for (const Feature& column : columns_) validation_->index_of(column.name, "feature");
      prepare(*validation_);
    }
    choose_features();
    // The stores come first, so that a disk that is too small is refused before the long passes.
    add_table(source_, make_store);
    if (validation_ != nullptr) add_table(*validation_, make_store);
    survey_columns();
    announce(context_, data_);
    data_.reserve(context_.budget(), bytes_for_names(), for_passes());
    fill(source_, 0, weights_, make_store);
    data_.reserve(context_.budget(), 0, for_passes());
    warn_of_lookalikes(data_.label.name, data_.label.classes);
    for (const Feature& feature : data_.features)
      warn_of_lookalikes(feature.name, feature.categories);
    if (validation_ != nullptr) {
      const Weights weights =
          roles_.weights
              ? Weights::measure(context_, *validation_, own_pieces(context_, *validation_),
                                 validation_->index_of(options_.weights, "weights"))
              : Weights();
      fill(*validation_, 1, weights, make_store);
    }
    return std::move(data_);
  }

 private:
  size_t for_reading() const {
    size_t binning = binning_least_memory(roles_.features.size());
    if (!data_.features.empty()) binning = std::max(binning, binning_least_memory(data_.features));
    if (dense_ < data_.features.size()) binning += SparseWriter::kLeastBytes;
    for (const Feature& vocabulary : data_.vocabularies)
      binning += KeyPlaces::memory_bytes(vocabulary.keys.size());
    return std::max(source_.least_memory(),
                    validation_ != nullptr ? validation_->least_memory() : 0) +
           std::max(survey_least_memory(), binning + filling_least_memory());
  }

  size_t for_passes() const { return std::max(for_reading(), plan_.needed_later(dense_)); }

  // A vocabulary is given the text of typical ids here, and is counted again once it has its own.
  size_t bytes_for_names() const {
    size_t bytes = 0;
    for (const Feature& feature : data_.features) {
      bytes += (feature.role == Role::kMember ? 1 : feature.keys.size()) * (kMaxCategoryBytes + 16);
    }
    for (const Feature& vocabulary : data_.vocabularies) bytes += vocabulary.keys.size() * 48;
    return bytes;
  }

  void prepare(Source& source) {
    source.prepare(context_);
    source.load(context_);
    if (context_.comm().size() > 1) {
      const size_t label = source.index_of(options_.label, "label");
      check_ranks_agree(context_.comm(), identity_of(source, label));
    }
    if (source.num_rows() == 0) {
      fail<DataError>("There are no rows in {}. Give a table that has some.", source.description());
    }
  }

  void choose_features() {
    std::vector<Feature> sparse;
    for (const Feature& column : columns_) {
      if (!column.is_item()) {
        data_.features.push_back(column);
        continue;
      }
      context_.budget().require(
          std::max(source_.least_memory() + item_survey_memory(), for_passes()),
          "sample the items");
      ItemFeatures found = survey_items(context_, source_, own_pieces(context_, source_), column,
                                        options_.max_items);
      warn_of_items(column.name, found);
      std::ranges::move(found.frequent, std::back_inserter(data_.features));
      std::ranges::move(found.rare,
                        std::back_inserter(plan_.keeps_sparse ? sparse : data_.features));
    }
    dense_ = data_.features.size();
    std::ranges::move(sparse, std::back_inserter(data_.features));
    if (data_.features.empty()) {
      fail<DataError>(
          "No item of the lists or vectors of {} occurs twice, so there is nothing to learn from. "
          "Add rows or columns.",
          source_.description());
    }
    data_.reserve(context_.budget(), TrainingData::memory_bytes(columns_.size()), 0);
  }

  void warn_of_items(const std::string& column, const ItemFeatures& found) {
    if (found.left_out > 0) {
      data_.warnings.push_back(fmt::format(
          "Column {} has at least {} more items than the {} most frequent, which are used. To use "
          "more, raise max_items.",
          quote(column), format_count(found.left_out), format_count(options_.max_items)));
    } else if (found.frequent.empty() && found.rare.empty()) {
      data_.warnings.push_back(
          fmt::format("Column {} is left out, since none of its items repeats.", quote(column)));
    }
  }

  static MakeStore for_table(const MakeStore& make_store, size_t index) {
    return [&make_store, index](const std::string& part, uint64_t size) {
      return make_store(fmt::format("{}_{}", part, index), size);
    };
  }

  void add_table(const Source& source, const MakeStore& make_store) {
    const Piece rows = rows_of(source, own_pieces(context_, source));
    const BinLayout layout(dense_);
    const size_t index = data_.tables.size();
    const auto make = [&](const std::string& part, size_t row_bytes) {
      return for_table(make_store, index)(part, rows.rows * row_bytes);
    };
    // One at a time: GCC 12 destroys a nested aggregate twice if a later member throws.
    LabelledRows table{.first_row = rows.first_row, .bins = {layout, rows.rows}};
    table.bins.store = make("bins", layout.row_bytes());
    table.targets = make("targets", sizeof(float));
    if (roles_.weights) table.weights = make("weights", sizeof(float));
    if (split_) table.held_out = make("held_out", 1);
    if (roles_.group) table.groups = make("groups", sizeof(Key));
    if (dense_ < data_.features.size())
      table.bins.sparse = std::make_unique<SparseBins>(std::span(data_.features).subspan(dense_));
    data_.tables.push_back(std::move(table));
  }

  void choose_bins(Feature& feature, const ColumnSummary& summary, Finding& found) const {
    const Column& column = source_.schema()[source_.index_of(feature.name, "feature")];
    const bool is_number = feature.role == Role::kNumerical;
    if (is_number) feature.edges = choose_edges(summary);
    if (!is_number) feature.keys = choose_categories(summary);
    found.is_id =
        (is_number || column.type == ColumnType::kText) && looks_like_id(column, summary) ? 1 : 0;
    if (is_number || plan_.most_values == 0) return;
    if (repeating_values(summary, kMaxCategories + 1).size() > kMaxCategories)
      found.vocabulary = repeating_values(summary, plan_.most_values);
  }

  void survey_columns() {
    const bool is_number = plan_.objective != Objective::kUsual;
    LabelChooser label(source_, roles_.label, is_number ? "regression" : options_.task);
    std::vector<SurveyRequest> requests = {label.request()};
    if (plan_.label) requests[0] = {{roles_.label, plan_.label->reading()}};
    if (roles_.weights) {
      requests.push_back({.column = {*roles_.weights, Reading::kNumber}, .finds_largest = true});
    }
    if (split_) requests.push_back(split_->request());
    const size_t others = requests.size();
    std::vector<Feature*> plain;
    for (Feature& feature : data_.features) {
      if (feature.is_item()) continue;
      requests.push_back(
          {{source_.index_of(feature.name, "feature"), feature.reading()}, kMaxBins - 1});
      requests.back().owner = static_cast<int>(plain.size() % context_.comm().size());
      plain.push_back(&feature);
    }
    std::vector<Finding> found(plain.size());
    const auto use = [&](size_t request, const ColumnSummary& summary) {
      if (request >= others) {
        choose_bins(*plain[request - others], summary, found[request - others]);
      } else if (request == 0) {
        if (!plan_.label) label.see(summary);
      } else if (split_ && request == others - 1) {
        split_->choose_cut(source_, choose_validation_ratio(options_, data_.all_rows, false),
                           summary);
      } else {
        weights_ = Weights::from(options_.weights, summary);
      }
    };
    survey(context_, source_, own_pieces(context_, source_), requests, use);
    share_bins(context_.comm(), plain, found);
    data_.label =
        plan_.label ? *plan_.label : label.finish(context_, own_pieces(context_, source_));
    data_.label.objective = plan_.objective;
    data_.label.group = options_.group;
    if (data_.label.is_ranking() || data_.label.predicts_exponent()) data_.label.offset = 0;
    data_.weight_exponent = weights_.exponent;
    write_notes(requests);
    for (size_t f = 0; f < plain.size(); ++f) take_finding(*plain[f], std::move(found[f]));
  }

  void write_notes(std::span<const SurveyRequest> requests) {
    data_.notes = describe_roles(source_, roles_, columns_);
    data_.notes.insert(data_.notes.begin(), data_.label.describe());
    std::vector<ColumnRequest> columns;
    for (const SurveyRequest& request : requests) columns.push_back(request.column);
    for (std::string& line : source_.warnings(columns)) data_.warnings.push_back(std::move(line));
  }

  void take_finding(const Feature& feature, Finding found) {
    if (!found.vocabulary.empty()) {
      data_.vocabularies.push_back(
          {.name = feature.name, .role = Role::kStatistic, .keys = std::move(found.vocabulary)});
      data_.vocabularies.back().key_bins.resize(data_.vocabularies.back().keys.size());
    }
    if (found.is_id == 0) return;
    data_.warnings.push_back(fmt::format(
        "Column {} looks like an id{}.", quote(feature.name),
        feature.role == Role::kNumerical
            ? ", but is used as a number. If it is one, name it in ignore or in categorical"
            : ": no value repeats, so trees cannot use it. Name it in ignore"));
  }

  void warn_of_lookalikes(const std::string& column, std::span<const std::string> values) {
    if (const auto warning = find_lookalikes(column, values)) {
      context_.progress().warn(data_.warnings.emplace_back(*warning));
    }
  }

  void fill(Source& source, size_t index, const Weights& weights, const MakeStore& make_store) {
    LabelledRows& table = data_.tables[index];
    const MakeStore make = for_table(make_store, index);
    if (const size_t columns = data_.vocabularies.size(); columns > 0)
      table.codes = make("codes", columns * table.rows() * sizeof(CategoryCode));
    // Readers get at least half of the memory. The learner shares it out anew afterwards.
    const size_t available = context_.budget().available();
    const size_t needed = for_reading() + survey_least_memory();
    const size_t room = index == 0 ? (available - std::min(available, needed)) / 2 : 0;
    if (index > 0) context_.share_memory(0, data_.tables[0].stores());
    context_.share_memory(table.bins.store->size() <= room ? room : 0, table.stores());
    fill_table(context_, source, data_, index, weights, split_ ? &*split_ : nullptr, make);
  }

  Context& context_;
  Source& source_;
  Source* validation_;
  const ReadingPlan& plan_;
  const ForestOptions& options_;
  ColumnRoles roles_;
  std::vector<Feature> columns_;  // One for each, without bins.
  size_t dense_ = 0;
  std::optional<ColumnSplit> split_;
  Weights weights_;
  TrainingData data_;
};

}  // namespace

void TrainingData::reserve(Budget& budget, size_t more, size_t spared) {
  for (const auto* all : {&features, &vocabularies}) {
    for (const Feature& feature : *all) more += feature.memory_bytes();
  }
  reservation = {};
  budget.require(more + spared, "hold the categories");
  reservation = budget.reserve(more, "hold the categories");
}

void TrainingData::make_room(Context& context, size_t bytes) const {
  if (context.budget().available() >= 4 * bytes) return;
  for (const LabelledRows& table : tables) context.share_memory(0, table.stores());
}

std::string encode_feature(const Feature& feature) {
  std::string encoded;
  write_features({&feature, 1}, [&](std::string_view bytes) { encoded += bytes; });
  return encoded;
}

TrainingData read_training_data(Context& context, Source& source, Source* validation,
                                const ReadingPlan& plan, const MakeStore& make_store) {
  check_ranks_agree(context.comm(), {{"whether there is validation data", validation != nullptr}});
  return Reader(context, source, validation, plan).read(make_store);
}

void announce(Context& context, const TrainingData& data) {
  context.progress().info("Rows: " + format_count(data.all_rows));
  for (const std::string& line : data.notes) context.progress().info(line);
  for (const std::string& line : data.warnings) context.progress().warn(line);
}

}  // namespace headrace
