#include "forest/forest.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "forest/scoring.h"

namespace headrace {

std::shared_ptr<const Forest> Forest::make(ModelInfo info, std::vector<Feature> features,
                                           std::vector<float> initial_scores,
                                           std::vector<Tree> trees) {
  std::vector<bool> is_used(features.size());
  for (const Tree& tree : trees) {
    for (size_t i = 0; i < tree.nodes().size(); ++i) {
      if (!tree.is_leaf(i)) is_used[tree.nodes()[i].feature] = true;
    }
  }
  std::vector<uint32_t> order(features.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](uint32_t f) {
    return std::pair<bool, const std::string&>(!is_used[f], features[f].name);
  });
  std::vector<Feature> kept;
  std::vector<uint32_t> new_index(features.size());
  std::set<std::string> names;
  for (const uint32_t f : order) {
    // One feature is enough to say that its column must be there.
    if (!names.insert(features[f].name).second && !is_used[f]) continue;
    new_index[f] = static_cast<uint32_t>(kept.size());
    kept.push_back(std::move(features[f]));
  }
  for (Tree& tree : trees) tree.map_features(new_index);
  return std::make_shared<Forest>(std::move(info), std::move(kept),
                                  std::count(is_used.begin(), is_used.end(), true),
                                  std::move(initial_scores), std::move(trees));
}

Forest::Forest(ModelInfo info, std::vector<Feature> features, size_t used,
               std::vector<float> initial_scores, std::vector<Tree> trees)
    : TreeModel(std::move(info), std::move(features), used),
      initial_scores_(std::move(initial_scores)),
      trees_(std::move(trees)) {}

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
  return make(std::move(info), std::move(features), std::move(initial), std::move(trees));
}

void Forest::save(const AppendToPart& append) const {
  write_features(features(), [&](std::string_view bytes) { append("features", bytes); });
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
  TreeModel::describe(description);
}

size_t Forest::least_memory() const {
  return binning_least_memory(used_features()) +
         Tiler::least_memory(scoring_row_bytes(bytes_per_row()));
}

void Forest::score(Context& context, Source& source, PieceRange pieces, BlockStore& scores) const {
  const BinnedRows bins = bin(context, source, pieces);
  Tiler tiler(context, context.budget().available() / 2, scoring_row_bytes(bytes_per_row()));
  fill_scores(tiler, initial_scores_, bins.rows, scores);
  add_trees(tiler, trees_, initial_scores_.size(), bins, scores);
}

void Forest::score_few(size_t rows, std::span<const InputValues> values, float* scores) const {
  const size_t outputs = initial_scores_.size();
  std::call_once(laid_out_, [&] { few_rows_.emplace(trees_, outputs); });
  for (size_t k = 0; k < outputs; ++k) std::fill_n(scores + k * rows, rows, initial_scores_[k]);
  if (rows > 0) few_rows_->add_to(bin_few(rows, values), few_stride(), scores);
}

}  // namespace headrace
