#include "forest/init_forest.h"

#include <algorithm>
#include <map>

#include "core/options.h"
#include "core/text.h"
#include "forest/booster.h"
#include "model/learner.h"

namespace headrace {
namespace {

using Options = GradientBoostedTreesOptions;

constexpr size_t kWindowBytes = 128 * kMiB;

void inherit(std::string_view name, std::string& option, const std::string& value) {
  if (!option.empty() && option != value) {
    fail<OptionError>(
        "{} is {}, but init_model has {}. Leave it unset, or start without init_model.", name,
        quote(option), value.empty() ? "none" : quote(value));
  }
  option = value;
}

// One that is at its default counts as unset.
template <class T>
void inherit(std::string_view name, T Options::* member, Options& options, const Options& before) {
  std::string given =
      options.*member == Options().*member ? "" : fmt::format("{}", options.*member);
  inherit(name, given, fmt::format("{}", before.*member));
  options.*member = before.*member;
}

// A window at a time, since its bins are dense.
void score_table(Context& context, const Forest& forest, Source& source, LabelledRows& table) {
  const PieceRange own = own_pieces(context, source);
  const size_t outputs = forest.initial_scores().size();
  const uint64_t most_rows = kWindowBytes / (forest.bytes_per_row() + outputs * sizeof(float));
  for (PieceRange window{own.begin, own.begin}; window.end < own.end; window.begin = window.end) {
    ++window.end;
    while (window.end < own.end &&
           rows_of(source, {window.begin, window.end + 1}).rows <= most_rows)
      ++window.end;
    const auto [first_row, rows] = rows_of(source, window);
    const auto scores = context.make_store(outputs * rows * sizeof(float));
    scores->keep_in_memory(0);
    forest.score(context, source, window, *scores);
    for (size_t k = 0; k < outputs; ++k) {
      for (uint64_t done = 0; done < rows; done += kMaxBatchRows) {
        const size_t count = std::min<uint64_t>(kMaxBatchRows, rows - done);
        table.base_scores->write(k * table.rows() + first_row - table.first_row + done, count,
                                 scores->read<float>(k * rows + done, count).get());
      }
    }
  }
}

}  // namespace

InitForest::InitForest(Context& context, const GradientBoostedTreesOptions& options) {
  const Snapshot snapshot = open_init_model(context, options.init_model, kGbtName);
  // Twice, since its trees are copied into the result.
  forest_ = std::static_pointer_cast<const Forest>(
      Forest::load(ModelInfo::load(snapshot), snapshot, [&](size_t bytes) {
        reservation_ = context.budget().reserve(2 * bytes, "load init_model");
      }));
}

void InitForest::pass_on(GradientBoostedTreesOptions& options, Source& source) const {
  const Label& label = forest_->info().label;
  const auto before = options_from_json<GradientBoostedTreesOptions>(*forest_->info().options);
  inherit("label", options.label, label.name);
  inherit("task", options.task, label.task());
  inherit("group", options.group, label.group);
  inherit("loss", options.loss, before.loss);
  inherit("quantile", &Options::quantile, options, before);
  inherit("huber_delta", &Options::huber_delta, options, before);
  inherit("tweedie_power", &Options::tweedie_power, options, before);
  inherit("ndcg_truncation", &Options::ndcg_truncation, options, before);
  const bool chooses_columns = !options.features.empty() || !options.ignore.empty();
  for (const InputColumn& input : forest_->inputs()) {
    if (!chooses_columns) options.features.push_back(input.name);
    const bool is_category = input.kind == InputKind::kCategory || input.kind == InputKind::kList;
    if (is_category && std::ranges::count(source.names(), input.name) > 0)
      options.categorical.push_back(input.name);
  }
}

void InitForest::score(Context& context, TrainingData& data,
                       std::span<Source* const> sources) const {
  std::map<std::string, InputKind> kinds;
  for (const InputColumn& input : forest_->inputs()) kinds[input.name] = input.kind;
  for (const Feature& feature : data.features) {
    const auto found = kinds.find(feature.name);
    if (found == kinds.end() || found->second == input_of(feature).kind) continue;
    fail<DataError>(
        "Column {} of {} holds another kind of values than it did for init_model. Check its type, "
        "and categorical.",
        quote(feature.name), sources[0]->description());
  }
  for (size_t i = 0; i < data.tables.size(); ++i) {
    Source& source = *sources[i];
    LabelledRows& table = data.tables[i];
    data.make_room(context, source.least_memory() + forest_->least_memory());
    source.prepare(context);
    source.load(context);
    table.base_scores = context.make_store(data.label.outputs() * table.rows() * sizeof(float));
    table.base_scores->keep_in_memory(0);
    context.progress().begin("Applying init_model", table.rows(), "rows");
    score_table(context, *forest_, source, table);
    context.progress().end();
  }
  data.digests["init_model"] = forest_->digest();
}

void InitForest::join(std::vector<Feature>& features, std::vector<Tree>& trees) const {
  std::map<uint64_t, uint32_t> known;
  for (uint32_t f = 0; f < features.size(); ++f) known[hash_bytes(encode_feature(features[f]))] = f;
  std::vector<uint32_t> new_index;
  for (const Feature& feature : forest_->used_features()) {
    const auto [place, is_new] =
        known.try_emplace(hash_bytes(encode_feature(feature)), features.size());
    if (is_new) features.push_back(feature);
    new_index.push_back(place->second);
  }
  trees.insert(trees.begin(), forest_->trees().begin(), forest_->trees().end());
  for (size_t i = 0; i < forest_->num_trees(); ++i) trees[i].map_features(new_index);
}

}  // namespace headrace
