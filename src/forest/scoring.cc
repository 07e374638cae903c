#include "forest/scoring.h"

#include <algorithm>

#include "forest/route_kernels.h"

namespace headrace {
namespace {

// With fewer rows, or more features for each tree, laying the trees out and turning the rows costs
// more than it saves.
constexpr size_t kFewestFlatRows = 512;
constexpr size_t kMostFeaturesPerFlatTree = 64;
// Bounds the time of a pass that walks trees, so that a stop is prompt.
constexpr size_t kMostWalkedTrees = 32;

void walk_sparse(const Tree& tree, const BinnedRows& bins, const Tile& tile, float* scores) {
  bins.read_filled(tile, bins.sparse_among(tree, 0, tree.nodes().size()),
                   [&](const BinBlocks& blocks, size_t first, size_t rows) {
                     walk_tree(tree, blocks, 0, rows, scores + first);
                   });
}

}  // namespace

TreeRun::TreeRun(std::span<const Tree> trees, size_t step, const BinnedRows& bins) : bins_(&bins) {
  // The trees use no more features than they have splits.
  const size_t features = std::min(bins.layout.features, kMostFeaturesPerFlatTree * 4);
  const bool flattens = FlatTrees::is_supported() && !bins.sparse && bins.rows >= kFewestFlatRows &&
                        features <= divide_up(trees.size(), step) * kMostFeaturesPerFlatTree;
  size_t next = 0;
  while (flattens && next < trees.size() && flat_.try_add(trees[next])) next += step;
  for (; flat_.depths.empty() && next < trees.size() && size() < kMostWalkedTrees; next += step)
    walked_.push_back(&trees[next]);
}

void TreeRun::add_to(const Tile& tile, const BinBlocks& blocks, BlockStore& scores,
                     size_t output) const {
  scores.edit<float>(output * bins_->rows + tile.first, tile.rows, tile.buffer, [&](float* out) {
    if (walked_.empty()) {
      flat_.add_to(blocks, tile.rows, tile.buffer.subspan(round_up(tile.rows * sizeof(float), 64)),
                   out);
    }
    for (const Tree* tree : walked_) {
      bins_->sparse ? walk_sparse(*tree, *bins_, tile, out)
                    : walk_tree(*tree, blocks, 0, tile.rows, out);
    }
  });
}

void fill_scores(Tiler& tiler, std::span<const float> initial, uint64_t rows, BlockStore& scores) {
  tiler.run(rows, sizeof(float), [&](const Tile& tile) {
    auto* out = reinterpret_cast<float*>(tile.buffer.data());
    for (size_t output = 0; output < initial.size(); ++output) {
      std::fill_n(out, tile.rows, initial[output]);
      scores.write(output * rows + tile.first, tile.rows, out);
    }
  });
}

void add_trees(Tiler& tiler, std::span<const Tree> trees, size_t outputs, const BinnedRows& bins,
               BlockStore& scores, const std::function<void(size_t)>& on_trees) {
  for (size_t output = 0; output < outputs; ++output) {
    for (size_t next = output; next < trees.size();) {
      const TreeRun run(trees.subspan(next), outputs, bins);
      tiler.run(bins.rows, scoring_row_bytes(bins.layout.row_bytes()), [&](const Tile& tile) {
        run.add_to(tile, bins.sparse ? BinBlocks() : bins.read(tile), scores, output);
      });
      if (on_trees) on_trees(run.size());
      next += run.size() * outputs;
    }
  }
}

}  // namespace headrace
