#include "forest/forest.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "forest/scoring.h"

namespace headrace {

Forest::Forest(ModelInfo info, std::vector<Feature> features, std::vector<float> initial_scores,
               std::vector<Tree> trees)
    : Predictor(std::move(info)),
      initial_scores_(std::move(initial_scores)),
      trees_(std::move(trees)) {
  std::vector<bool> is_used(features.size());
  for (const Tree& tree : trees_) {
    for (size_t i = 0; i < tree.nodes().size(); ++i) {
      if (!tree.is_leaf(i)) is_used[tree.nodes()[i].feature] = true;
    }
  }
  std::vector<uint32_t> new_index(features.size());
  for (const bool used : {true, false}) {
    for (size_t f = 0; f < features.size(); ++f) {
      if (is_used[f] != used) continue;
      new_index[f] = static_cast<uint32_t>(features_.size());
      const bool is_number = features[f].role == Role::kNumerical;
      inputs_.push_back(
          {features[f].name, is_number ? InputKind::kNumber : InputKind::kCategory, used});
      features_.push_back(std::move(features[f]));
    }
    if (used) used_ = features_.size();
  }
  for (Tree& tree : trees_) tree.map_features(new_index);
}

std::shared_ptr<const Predictor> Forest::load(ModelInfo info, const Snapshot& snapshot,
                                              const RequireMemory& require) {
  ByteReader features_in = snapshot.reader("features");
  const size_t feature_bytes = 3 * features_in.left();
  ByteReader in = snapshot.reader("trees");
  auto initial = in.get_vector<float>();
  auto trees = read_trees(in, snapshot.reader("features").get<uint64_t>(),
                          [&](size_t bytes, size_t) { require(feature_bytes + bytes); });
  auto features = read_features(features_in);
  in.expect(initial.size() == info.label.outputs() && trees.size() % initial.size() == 0 &&
                std::ranges::all_of(initial, [](float score) { return std::isfinite(score); }),
            "its scores do not match the label");
  return std::make_shared<Forest>(std::move(info), std::move(features), std::move(initial),
                                  std::move(trees));
}

void Forest::save(const AppendToPart& append) const {
  write_features(features_, [&](std::string_view bytes) { append("features", bytes); });
  ByteWriter initial;
  initial.put(initial_scores_);
  append("trees", initial.bytes());
  write_trees(trees_, [&](std::string_view bytes) { append("trees", bytes); });
}

void Forest::describe(Json& description) const {
  size_t leaves = 0;
  for (const Tree& tree : trees_) leaves += tree.leaves();
  description["num_trees"] = trees_.size() / initial_scores_.size();
  description["num_leaves"] = leaves;
  std::map<std::string, const Feature*> by_name;
  for (const Feature& feature : features_) by_name[feature.name] = &feature;
  for (const auto& [name, feature] : by_name) {
    description["features"].push_back(
        {{"name", name},
         {"role", feature->role == Role::kNumerical ? "numerical" : "categorical"},
         {"bins", feature->bins()}});
  }
}

size_t Forest::least_memory() const {
  return binning_least_memory(used_) + Tiler::least_memory(scoring_row_bytes(bytes_per_row()));
}

void Forest::score(Context& context, Source& source, PieceRange pieces, BlockStore& scores) const {
  const BinLayout layout(used_);
  const uint64_t rows = rows_of(source, pieces).rows;
  BinnedRows bins{layout, rows, context.make_store(rows * layout.row_bytes())};
  const size_t available = context.budget().available();
  bins.store->keep_in_memory(
      (available - std::min(available, source.least_memory() + least_memory())) / 2);
  if (used_ > 0) bin_rows(context, source, pieces, features().first(used_), bins);
  Tiler tiler(context, context.budget().available() / 2, scoring_row_bytes(layout.row_bytes()));
  fill_scores(tiler, initial_scores_, rows, scores);
  add_trees(tiler, trees_, initial_scores_.size(), bins, scores);
}

void Forest::score_few(size_t rows, std::span<const InputValues> values, float* scores) const {
  const size_t outputs = initial_scores_.size();
  std::call_once(laid_out_, [&] { few_rows_.emplace(features().first(used_), trees_, outputs); });
  for (size_t k = 0; k < outputs; ++k) std::fill_n(scores + k * rows, rows, initial_scores_[k]);
  if (rows > 0) few_rows_->add_to(rows, values, scores);
}

}  // namespace headrace
