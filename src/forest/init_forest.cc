#include "forest/init_forest.h"

#include <algorithm>
#include <map>

#include "core/options.h"
#include "core/text.h"
#include "forest/booster.h"
#include "model/learner.h"

namespace headrace {
namespace {

void inherit(std::string_view name, std::string& option, const std::string& value) {
  if (!option.empty() && option != value) {
    fail<OptionError>(
        "{} is {}, but init_model has {}. Leave it unset, or start without init_model.", name,
        quote(option), value.empty() ? "none" : quote(value));
  }
  option = value;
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
  if (options.loss.empty()) {
    options.quantile = before.quantile;
    options.huber_delta = before.huber_delta;
    options.tweedie_power = before.tweedie_power;
  }
  inherit("loss", options.loss, before.loss);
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
    forest_->score(context, source,
                   pieces_of_rank(source, context.comm().rank(), context.comm().size()),
                   *table.base_scores);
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
