#include "forest/scoring.h"

#include <algorithm>

#include "forest/flat_trees.h"
#include "forest/route_kernels.h"

namespace headrace {
namespace {

// With fewer rows or trees, laying the trees out and turning the rows costs more than it saves.
constexpr size_t kFewestFlatRows = 512;
constexpr size_t kFewestFlatTrees = 4;
// Bounds the time of a pass that walks trees, so that a stop is prompt.
constexpr size_t kMostWalkedTrees = 32;

void walk_sparse(const Tree& tree, const BinnedRows& bins, const Tile& tile, float* scores) {
  bins.read_filled(tile, bins.sparse_among(tree, 0, tree.nodes().size()),
                   [&](const BinBlocks& blocks, size_t first, size_t rows) {
                     walk_tree(tree, blocks, 0, rows, scores + first);
                   });
}

}  // namespace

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
  const bool flattens = FlatTrees::is_supported() && !bins.sparse && bins.rows >= kFewestFlatRows &&
                        trees.size() >= kFewestFlatTrees * outputs;
  for (size_t output = 0; output < outputs; ++output) {
    for (size_t next = output; next < trees.size();) {
      FlatTrees flat;
      while (flattens && next < trees.size() && flat.try_add(trees[next])) next += outputs;
      std::vector<const Tree*> walked;
      for (; flat.depths.empty() && next < trees.size() && walked.size() < kMostWalkedTrees;
           next += outputs) {
        walked.push_back(&trees[next]);
      }
      tiler.run(bins.rows, scoring_row_bytes(bins.layout.row_bytes()), [&](const Tile& tile) {
        const BinBlocks blocks = bins.sparse ? BinBlocks() : bins.read(tile);
        scores.edit<float>(
            output * bins.rows + tile.first, tile.rows, tile.buffer, [&](float* out) {
              if (walked.empty()) {
                flat.add_to(blocks, tile.rows,
                            tile.buffer.subspan(round_up(tile.rows * sizeof(float), 64)), out);
              }
              for (const Tree* tree : walked) {
                bins.sparse ? walk_sparse(*tree, bins, tile, out)
                            : walk_tree(*tree, blocks, 0, tile.rows, out);
              }
            });
      });
      if (on_trees) on_trees(flat.depths.size() + walked.size());
    }
  }
}

}  // namespace headrace
