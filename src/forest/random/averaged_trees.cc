#include "forest/random/averaged_trees.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "forest/random/votes.h"

namespace headrace {
namespace {

// Bound the time of one pass over a tile, so that a stop is prompt.
constexpr size_t kMostMappedTrees = 16;
constexpr size_t kMostMappedBytes = 32 * kMiB;

std::vector<bool> find_used(Context& context, const TreeFile& trees, size_t features) {
  std::vector<bool> is_used(features);
  size_t used = 0;
  for (size_t i = 0; i < trees.size() && used < features; ++i) {
    context.check_stop();
    const CompactTree tree = trees.tree(i);
    for (const CompactNode& node : tree.nodes) {
      if (node.is_leaf() || is_used[node.feature]) continue;
      is_used[node.feature] = true;
      ++used;
    }
  }
  return is_used;
}

void map_features(Context& context, TreeFile& trees, std::span<const uint32_t> new_index) {
  std::vector<CompactNode> nodes;
  for (const TreeExtent& extent : trees.extents) {
    TreeHead head;
    trees.file->read_at(extent.offset, std::as_writable_bytes(std::span(&head, 1)));
    for (uint64_t first = 0; first < head.nodes(); first += nodes.size()) {
      context.check_stop();
      nodes.resize(std::min<uint64_t>(head.nodes() - first, 16 * kKiB));
      const uint64_t offset = extent.offset + sizeof head + first * sizeof(CompactNode);
      trees.file->read_at(offset, std::as_writable_bytes(std::span(nodes)));
      for (CompactNode& node : nodes) node.feature = node.is_leaf() ? 0 : new_index[node.feature];
      trees.file->write_at(offset, std::as_bytes(std::span(nodes)));
    }
  }
}

std::shared_ptr<File> keep_trees(const Snapshot& snapshot) {
  auto file = snapshot.file("trees");
  const bool is_small = file->size() <= SpillFile::kMostHeld;
  if (!is_small && !snapshot.files().is_remote()) return file;
  std::shared_ptr<File> copy =
      is_small ? std::make_shared<SpillFile>(nullptr) : local_file_system()->create_scratch("");
  Blob{file, 0, file->size()}.read([&](std::string_view bytes) {
    copy->write_at(copy->size(), std::as_bytes(std::span(bytes)));
  });
  return copy;
}

}  // namespace

std::shared_ptr<const AveragedTrees> AveragedTrees::make(Context& context, ModelInfo info,
                                                         std::vector<Feature> features,
                                                         TreeFile trees, Metrics out_of_bag) {
  const std::vector<bool> is_used = find_used(context, trees, features.size());
  std::vector<Feature> kept;
  std::vector<uint32_t> new_index(features.size());
  std::set<std::string> names;
  bool has_moved = false;
  for (const bool used : {true, false}) {
    for (size_t f = 0; f < features.size(); ++f) {
      // One feature is enough to say that its column must be there.
      if (is_used[f] != used || (!names.insert(features[f].name).second && !used)) continue;
      has_moved |= used && kept.size() != f;
      new_index[f] = static_cast<uint32_t>(kept.size());
      kept.push_back(std::move(features[f]));
    }
  }
  if (has_moved) map_features(context, trees, new_index);
  return std::make_shared<AveragedTrees>(std::move(info), std::move(kept),
                                         std::count(is_used.begin(), is_used.end(), true),
                                         std::move(trees), std::move(out_of_bag));
}

AveragedTrees::AveragedTrees(ModelInfo info, std::vector<Feature> features, size_t used,
                             TreeFile trees, Metrics out_of_bag)
    : TreeModel(std::move(info), std::move(features), used),
      trees_(std::move(trees)),
      largest_bytes_(trees_.largest_bytes()),
      out_of_bag_(std::move(out_of_bag)),
      zeros_(trees_.width) {}

std::shared_ptr<const Predictor> AveragedTrees::load(ModelInfo info, const Snapshot& snapshot,
                                                     const RequireMemory& require) {
  ByteReader in = snapshot.reader("forest");
  const auto used = in.get<uint64_t>();
  const auto count = in.get<uint64_t>();
  Metrics out_of_bag;
  while (!in.at_end()) {
    const auto metric = in.get<std::string>();
    in.expect(std::ranges::all_of(metric, [](char c) { return c > ' ' && c <= '~'; }),
              "a metric has no valid name");
    out_of_bag[metric] = in.get<double>();
  }
  TreeFile trees = TreeFile::open(snapshot.file("trees"), info.label.outputs());
  in.expect(count > 0 && count == trees.size(), "it does not match the trees");
  ByteReader features_in = snapshot.reader("features");
  require(3 * features_in.left() + 2 * count * sizeof(TreeExtent) + trees.largest_bytes());
  auto features = read_features(features_in);
  in.expect(used <= features.size(), "it uses features that are not there");
  in.expect(std::ranges::is_sorted(std::span(features).first(used), {}, &Feature::name),
            "its features are out of order");
  for (size_t i = 0; i < count; ++i) trees.check(i, used, info.label.is_classification());
  trees.file = keep_trees(snapshot);
  return std::make_shared<AveragedTrees>(std::move(info), std::move(features), used,
                                         std::move(trees), std::move(out_of_bag));
}

void AveragedTrees::save(const AppendToPart& append) const {
  write_features(features(), [&](std::string_view bytes) { append("features", bytes); });
  ByteWriter out;
  out.put<uint64_t>(used_features().size());
  out.put<uint64_t>(trees_.size());
  for (const auto& [metric, value] : out_of_bag_) {
    out.put(metric);
    out.put(value);
  }
  append("forest", out.bytes());
  for (size_t i = 0; i < trees_.size(); ++i) {
    trees_.blob(i).read([&](std::string_view bytes) { append("trees", bytes); });
  }
}

void AveragedTrees::describe(Json& description) const {
  uint64_t leaves = 0;
  for (const TreeExtent& extent : trees_.extents) {
    TreeHead head;
    trees_.file->read_at(extent.offset, std::as_writable_bytes(std::span(&head, 1)));
    leaves += head.leaves;
  }
  // All trees are kept, so the model's value is the last and not the best.
  for (const auto& [metric, values] : info().history) description["best_value"] = values.back();
  description["num_trees"] = trees_.size();
  description["num_leaves"] = leaves;
  description["out_of_bag"] = nullptr;
  for (const auto& [metric, value] : out_of_bag_) {
    const bool is_count = metric == "rows" && value >= 0 && value < 0x1p63;
    description["out_of_bag"][metric] = is_count ? Json(static_cast<uint64_t>(value)) : Json(value);
  }
  TreeModel::describe(description);
}

size_t AveragedTrees::bytes_per_row() const {
  return TreeModel::bytes_per_row() + trees_.width * sizeof(double);
}

size_t AveragedTrees::least_memory() const {
  return binning_least_memory(used_features()) + Tiler::least_memory(tile_row_bytes()) +
         largest_bytes_ + 2 * kPageBytes * kMostMappedTrees;
}

void AveragedTrees::score(Context& context, Source& source, PieceRange pieces,
                          BlockStore& scores) const {
  const BinnedRows bins = bin(context, source, pieces);
  Budget& budget = context.budget();
  const size_t width = trees_.width;
  const size_t spare = budget.available() - std::min(budget.available(), least_memory());
  const size_t room = largest_bytes_ + std::min(spare / 4, kMostMappedBytes);
  const Reservation mapped = budget.reserve(room + 2 * kPageBytes * kMostMappedTrees, "predict");
  Tiler tiler(context, Tiler::least_memory(tile_row_bytes()) + spare / 4, tile_row_bytes());
  const auto sums = context.make_store(bins.rows * width * sizeof(double));
  sums->keep_in_memory(budget.available());
  for (size_t next = 0; next < trees_.size();) {
    std::vector<CompactTree> run;
    for (size_t bytes = 0; next < trees_.size() && run.size() < kMostMappedTrees &&
                           (bytes += trees_.extents[next].size) <= room;) {
      run.push_back(trees_.tree(next++));
    }
    tiler.run(bins.rows, tile_row_bytes(), [&](const Tile& tile) {
      const BinBlocks blocks = bins.read(tile);
      sums->edit<double>(tile.first * width, tile.rows * width, tile.buffer, [&](double* own) {
        for (const CompactTree& tree : run) add_votes(tree, blocks, tile.rows, own);
        if (next < trees_.size()) return;
        auto* out = reinterpret_cast<float*>(&tile.buffer[tile.rows * width * sizeof(double)]);
        for (size_t row = 0; row < tile.rows; ++row) {
          score_votes(info().label, own + row * width, static_cast<double>(next), out + row,
                      tile.rows);
        }
        for (size_t k = 0; k < width; ++k) {
          scores.write(k * bins.rows + tile.first, tile.rows, out + k * tile.rows);
        }
      });
    });
  }
}

void AveragedTrees::score_few(size_t rows, std::span<const InputValues> values,
                              float* scores) const {
  std::call_once(mapped_, [&] { whole_file_ = trees_.file->map(0, trees_.file->size()); });
  vote(rows, values, scores,
       [&](size_t i) { return trees_.view(whole_file_.get() + trees_.extents[i].offset); });
}

void AveragedTrees::score_few_unmapped(size_t rows, std::span<const InputValues> values,
                                       float* scores) const {
  vote(rows, values, scores, [&](size_t i) { return trees_.tree(i); });
}

void AveragedTrees::vote(size_t rows, std::span<const InputValues> values, float* scores,
                         const std::function<CompactTree(size_t)>& tree_at) const {
  if (rows == 0) return;
  const std::vector<uint8_t> bins = bin_few(rows, values);
  BinBlocks blocks{.stride = few_stride()};
  for (size_t f = 0; f < used_features().size(); ++f) blocks.columns.push_back(&bins[f]);
  std::vector<double> sums(rows * trees_.width);
  for (size_t i = 0; i < trees_.size(); ++i) add_votes(tree_at(i), blocks, rows, sums.data());
  for (size_t row = 0; row < rows; ++row) {
    score_votes(info().label, &sums[row * trees_.width], static_cast<double>(trees_.size()),
                scores + row, rows);
  }
}

}  // namespace headrace
