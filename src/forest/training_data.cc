#include "forest/training_data.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <mutex>
#include <nlohmann/json.hpp>

#include "core/random.h"
#include "core/text.h"
#include "model/learner.h"
#include "model/lookalikes.h"
#include "model/roles.h"
#include "model/validation.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

struct Workspace {
  std::array<double, kMaxBatchRows> numbers;
  std::array<Key, kMaxBatchRows> keys;
  std::array<float, kMaxBatchRows> floats;
  std::array<uint8_t, kMaxBatchRows> bytes;
  std::array<uint32_t, kMaxBatchRows> draws;
  uint64_t draws_first_row;
  size_t draws_rows;

  // A sum over rows, so that it does not depend on how they come in batches.
  template <class T>
  uint64_t digest(const Batch& batch, const T* values) {
    const size_t rows = batch.rows();
    if (draws_first_row != batch.first_row || draws_rows != rows) {
      random_bits(random_key(0, Purpose::kRowDigest), batch.first_row, {draws.data(), rows});
      draws_first_row = batch.first_row;
      draws_rows = rows;
    }
    using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, uint32_t>;
    uint64_t sum = 0;
#pragma GCC unroll 4
    for (size_t row = 0; row < rows; ++row) {
      sum += uint64_t{draws[row] | 1} * std::bit_cast<Bits>(values[row]);
    }
    return sum;
  }
};

// The survey knows categories by their hashes only. Their text is taken from the next pass.
class CategoryNamer {
 public:
  explicit CategoryNamer(std::span<Feature> features)
      : features_(features), states_(features.size()) {
    for (size_t f = 0; f < features.size(); ++f) {
      features[f].categories.resize(features[f].keys.size());
      states_[f].unnamed = features[f].keys.size();
    }
  }

  void see(size_t f, const Batch& batch, size_t column, const uint8_t* bins) {
    State& state = states_[f];
    if (state.unnamed == 0) return;
    const TextColumn text = batch.text(column);
    const std::scoped_lock lock(state.mutex);
    for (size_t row = 0, rows = batch.rows(); row < rows; ++row) {
      if (std::exchange(state.named[bins[row]], true)) continue;
      features_[f].categories[bins[row] - 2] = text[row].substr(0, kMaxCategoryBytes);
      --state.unnamed;
    }
  }

  void merge_ranks(Communicator& comm) {
    for (Feature& feature : features_) {
      if (comm.size() == 1 || feature.keys.empty()) continue;
      ByteWriter out;
      out.put(feature.categories);
      for (const std::string& bytes : comm.allgather(out.bytes())) {
        const auto names = ByteReader(bytes, "A worker's categories").get_vector<std::string>();
        for (size_t i = 0; i < names.size(); ++i) {
          if (!names[i].empty()) feature.categories[i] = names[i];
        }
      }
    }
  }

 private:
  struct State {
    std::mutex mutex;
    std::atomic<size_t> unnamed = 0;
    std::array<bool, kMaxBins> named = {true, true};
  };

  std::span<Feature> features_;
  std::vector<State> states_;
};

// Each feature's bins were chosen by one rank, and are empty on the others.
void share_bins(Communicator& comm, std::span<Feature> features, std::span<uint8_t> is_id) {
  constexpr size_t kAtOnce = 512;
  for (size_t first = 0; comm.size() > 1 && first < features.size(); first += kAtOnce) {
    ByteWriter out;
    for (size_t f = first; f < std::min(first + kAtOnce, features.size()); ++f) {
      if (features[f].edges.empty() && features[f].keys.empty() && is_id[f] == 0) continue;
      out.put<uint64_t>(f);
      out.put(features[f].edges);
      out.put(features[f].keys);
      out.put(is_id[f]);
    }
    for (const std::string& bytes : comm.allgather(out.bytes())) {
      for (ByteReader in(bytes, "A worker's bins"); !in.at_end();) {
        const auto f = in.get<uint64_t>();
        in.expect(f < features.size(), "there is no such feature");
        features[f].edges = in.get_vector<double>();
        features[f].keys = in.get_vector<Key>();
        is_id[f] = in.get<uint8_t>();
      }
    }
  }
}

class Reader {
 public:
  Reader(Context& context, Source& source, const LearnerOptions& options)
      : context_(context),
        source_(source),
        options_(options),
        roles_(assign_roles(source, options)) {
    if (roles_.split) split_.emplace(options, *roles_.split);
  }

  size_t most_features() const { return roles_.features.size(); }

  void check_columns(Source& validation) const {
    validation.index_of(options_.label, "label");
    if (roles_.weights) validation.index_of(options_.weights, "weights");
  }

  TrainingData read(Source* validation, const MakeStore& make_store, size_t for_passes) {
    for_passes_ = for_passes;
    prepare(source_);
    data_.all_rows = source_.num_rows();
    data_.features = name_features(source_, options_, roles_, data_.warnings);
    data_.reservation =
        context_.budget().reserve(TrainingData::memory_bytes(data_.features.size()), "train");
    if (validation != nullptr) {
      for (const Feature& feature : data_.features) validation->index_of(feature.name, "feature");
      prepare(*validation);
    }
    // The stores come first, so that a disk that is too small is refused before the long passes.
    add_table(source_, make_store);
    if (validation != nullptr) add_table(*validation, make_store);
    survey_columns();
    announce(context_, data_);
    size_t categories = 0;
    for (const Feature& feature : data_.features) categories += feature.keys.size();
    reserve_for_features(categories * (kMaxCategoryBytes + 16));
    fill_table(source_, data_.tables[0], weights_);
    reserve_for_features(0);
    warn_of_lookalikes(data_.label.name, data_.label.classes);
    for (const Feature& feature : data_.features)
      warn_of_lookalikes(feature.name, feature.categories);
    if (validation != nullptr) {
      const Weights weights =
          roles_.weights ? Weights::measure(context_, *validation, my_pieces(*validation),
                                            validation->index_of(options_.weights, "weights"))
                         : Weights();
      fill_table(*validation, data_.tables[1], weights);
    }
    return std::move(data_);
  }

 private:
  PieceRange my_pieces(const Source& source) const {
    return pieces_of_rank(source, context_.comm().rank(), context_.comm().size());
  }

  // Checks that the passes still fit, so that the figure in an error does.
  void reserve_for_features(size_t more) {
    for (const Feature& feature : data_.features) more += feature.memory_bytes();
    data_.reservation = {};
    context_.budget().require(more + for_passes_, "hold the categories");
    data_.reservation = context_.budget().reserve(more, "hold the categories");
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

  void add_table(const Source& source, const MakeStore& make_store) {
    const Piece rows = rows_of(source, my_pieces(source));
    const BinLayout layout(data_.features.size());
    const auto make = [&](std::string_view part, size_t row_bytes) {
      return make_store(fmt::format("{}_{}", part, data_.tables.size()), rows.rows * row_bytes);
    };
    data_.tables.push_back({.first_row = rows.first_row,
                            .bins = {layout, rows.rows, make("bins", layout.row_bytes())},
                            .targets = make("targets", sizeof(float)),
                            .weights = roles_.weights ? make("weights", sizeof(float)) : nullptr,
                            .held_out = split_ ? make("held_out", 1) : nullptr});
  }

  void survey_columns() {
    LabelChooser label(source_, roles_.label, options_.task);
    std::vector<SurveyRequest> requests = {label.request()};
    if (roles_.weights) {
      requests.push_back({.column = {*roles_.weights, Reading::kNumber}, .finds_largest = true});
    }
    if (split_) requests.push_back(split_->request());
    const size_t others = requests.size();
    for (size_t f = 0; f < data_.features.size(); ++f) {
      requests.push_back({{roles_.features[f], data_.features[f].reading()}, kMaxBins - 1});
      requests.back().owner = static_cast<int>(f % context_.comm().size());
    }
    std::vector<uint8_t> is_id(data_.features.size());
    const auto use = [&](size_t request, const ColumnSummary& summary) {
      if (request >= others) {
        const size_t f = request - others;
        Feature& feature = data_.features[f];
        const Column& column = source_.schema()[roles_.features[f]];
        if (feature.role == Role::kNumerical) feature.edges = choose_edges(summary);
        if (feature.role == Role::kCategorical) feature.keys = choose_categories(summary);
        const bool as_found = feature.role == Role::kNumerical || column.type == ColumnType::kText;
        is_id[f] = as_found && looks_like_id(column, summary) ? 1 : 0;
      } else if (request == 0) {
        label.see(summary);
      } else if (split_ && request == others - 1) {
        split_->choose_cut(source_, choose_validation_ratio(options_, data_.all_rows, false),
                           summary);
      } else {
        weights_ = Weights::from(options_.weights, summary);
      }
    };
    survey(context_, source_, my_pieces(source_), requests, use);
    share_bins(context_.comm(), data_.features, is_id);
    data_.label = label.finish(context_, my_pieces(source_));
    data_.weight_exponent = weights_.exponent;
    write_notes(requests, is_id);
  }

  void write_notes(std::span<const SurveyRequest> requests, std::span<const uint8_t> is_id) {
    data_.notes = describe_roles(source_, roles_, data_.features);
    data_.notes.insert(data_.notes.begin(), data_.label.describe());
    std::vector<ColumnRequest> columns;
    for (const SurveyRequest& request : requests) columns.push_back(request.column);
    for (std::string& line : source_.warnings(columns)) data_.warnings.push_back(std::move(line));
    for (size_t f = 0; f < is_id.size(); ++f) {
      if (is_id[f] == 0) continue;
      const Feature& feature = data_.features[f];
      data_.warnings.push_back(fmt::format(
          "Column {} looks like an id{}.", quote(feature.name),
          feature.role == Role::kNumerical
              ? ", but is used as a number. If it is one, name it in ignore or in categorical"
              : ": no value repeats, so trees cannot use it. Name it in ignore"));
    }
  }

  void warn_of_lookalikes(const std::string& column, std::span<const std::string> values) {
    if (const auto warning = find_lookalikes(column, values)) {
      context_.progress().warn(data_.warnings.emplace_back(*warning));
    }
  }

  void fill_table(Source& source, LabelledRows& table, const Weights& weights) {
    const bool is_training = &table == data_.tables.data();
    // Readers get at least half of the memory. The learner shares it out anew afterwards.
    const size_t available = context_.budget().available();
    const size_t needed = source.least_memory() + survey_least_memory() + sizeof(Workspace) +
                          binning_least_memory(data_.features.size());
    const size_t room = is_training ? (available - std::min(available, needed)) / 2 : 0;
    if (!is_training) share_memory(data_.tables[0], 0);
    share_memory(table, table.bins.store->size() <= room ? room : 0);

    const size_t features = data_.features.size();
    std::vector<std::atomic<uint64_t>> digests(features + 3);
    const Pages spaces(context_.threads() * sizeof(Workspace));
    const auto space_of = [&](int worker) -> Workspace& {
      return reinterpret_cast<Workspace*>(spaces.data())[worker];
    };
    const LabelEncoder encoder(data_.label, source);
    CategoryNamer namer(is_training ? std::span(data_.features) : std::span<Feature>());
    BinningHooks hooks{
        .others = {{source.index_of(options_.label, "label"), data_.label.reading()}},
        .bytes_per_thread = sizeof(Workspace)};
    if (table.weights)
      hooks.others.push_back({source.index_of(weights.name, "weights"), Reading::kNumber});
    if (table.held_out) hooks.others.push_back(split_->request().column);
    hooks.on_others = [&](const Batch& batch, int worker) {
      Workspace& space = space_of(worker);
      const auto keep = [&](BlockStore& store, const auto* values, size_t digest) {
        store.write(batch.first_row - table.first_row, batch.rows(), values);
        digests[features + digest] += space.digest(batch, values);
      };
      encoder.encode(batch, 0, space.numbers, space.floats.data());
      keep(*table.targets, space.floats.data(), 0);
      if (table.weights) {
        weights.encode(source, batch, 1, space.numbers, space.floats.data());
        keep(*table.weights, space.floats.data(), 1);
      }
      if (table.held_out) {
        split_->hold_out(batch, hooks.others.size() - 1, space.numbers, space.keys,
                         space.bytes.data());
        keep(*table.held_out, space.bytes.data(), 2);
      }
    };
    hooks.on_bins = [&](size_t f, const Batch& batch, size_t column, const uint8_t* bins,
                        int worker) {
      if (is_training) namer.see(f, batch, column, bins);
      digests[f] += space_of(worker).digest(batch, bins);
    };
    context_.progress().begin(is_training ? "Binning" : "Binning validation data", table.rows(),
                              "rows");
    bin_rows(context_, source, my_pieces(source), data_.features, table.bins, hooks);
    context_.progress().end();
    namer.merge_ranks(context_.comm());
    record_digests({digests.begin(), digests.end()}, is_training, source.num_rows());
  }

  void share_memory(LabelledRows& table, size_t bytes) {
    context_.share_memory(bytes, std::array{table.bins.store.get(), table.targets.get(),
                                            table.weights.get(), table.held_out.get()});
  }

  void record_digests(std::vector<uint64_t> sums, bool is_training, uint64_t rows) {
    context_.comm().allreduce({reinterpret_cast<int64_t*>(sums.data()), sums.size()},
                              Reduction::kSum);
    if (!is_training) {
      uint64_t digest = rows;
      for (const uint64_t sum : sums) digest = combine(digest, sum);
      data_.digests["the validation data"] = digest;
      return;
    }
    const size_t features = data_.features.size();
    for (size_t f = 0; f < features; ++f) {
      std::string encoded;
      write_features({&data_.features[f], 1}, [&](std::string_view bytes) { encoded += bytes; });
      data_.digests["column " + quote(data_.features[f].name)] += hash_bytes(encoded, sums[f]);
    }
    ByteWriter out;
    write_label(out, data_.label);
    data_.digests["label " + quote(options_.label)] = hash_bytes(out.bytes(), sums[features]);
    if (roles_.weights) {
      data_.digests["weights " + quote(options_.weights)] =
          combine(sums[features + 1], weights_.exponent);
    }
    if (split_) data_.digests["the validation split"] = sums[features + 2];
  }

  Context& context_;
  Source& source_;
  const LearnerOptions& options_;
  ColumnRoles roles_;
  std::optional<ColumnSplit> split_;
  Weights weights_;
  size_t for_passes_ = 0;
  TrainingData data_;
};

}  // namespace

TrainingData read_training_data(Context& context, Source& source, Source* validation,
                                const ReadingPlan& plan, const MakeStore& make_store) {
  check_ranks_agree(context.comm(), {{"whether there is validation data", validation != nullptr}});
  Reader reader(context, source, plan.options);
  if (validation != nullptr) reader.check_columns(*validation);
  const size_t features = reader.most_features();
  const size_t for_reading =
      std::max(source.least_memory(), validation != nullptr ? validation->least_memory() : 0) +
      std::max(survey_least_memory(), binning_least_memory(features) + sizeof(Workspace));
  const size_t for_passes = std::max(for_reading, plan.needed_later(features));
  context.budget().require(TrainingData::memory_bytes(features) + for_passes,
                           "train on " + source.description());
  return reader.read(validation, make_store, for_passes);
}

void announce(Context& context, const TrainingData& data) {
  context.progress().info("Rows: " + format_count(data.all_rows));
  for (const std::string& line : data.notes) context.progress().info(line);
  for (const std::string& line : data.warnings) context.progress().warn(line);
}

}  // namespace headrace
