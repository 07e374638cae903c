#include "forest/few_rows.h"

#include <algorithm>
#include <array>

namespace headrace {
namespace {

// Flat trees take as long for one row as for a whole block.
constexpr size_t kFewestFlatRows = 32;
constexpr size_t kTreesAtOnce = 16;

std::vector<std::vector<FlatTrees>> flatten(std::span<const Tree> trees, size_t outputs) {
  std::vector flat(outputs, std::vector<FlatTrees>(1));
  for (size_t i = 0; i < trees.size(); ++i) {
    std::vector<FlatTrees>& own = flat[i % outputs];
    if (!own.back().try_add(trees[i]) && !own.emplace_back().try_add(trees[i])) return {};
  }
  return flat;
}

}  // namespace

FewRowsScorer::FewRowsScorer(std::span<const Tree> trees, size_t outputs)
    : trees_(trees), outputs_(outputs), flat_(flatten(trees, outputs)) {}

// Several trees go down together, so that their loads overlap.
void FewRowsScorer::walk(const uint8_t* bins, float* scores, size_t stride) const {
  for (size_t first = 0, output = 0; first < trees_.size(); first += kTreesAtOnce) {
    const auto some = trees_.subspan(first, std::min(kTreesAtOnce, trees_.size() - first));
    std::array<uint32_t, kTreesAtOnce> at{};
    for (int level = std::ranges::max_element(some, {}, &Tree::depth)->depth(); level > 0;
         --level) {
      for (size_t i = 0; i < some.size(); ++i) {
        const Node& node = some[i].nodes()[at[i]];
        at[i] = node.left + node.right.has(bins[node.feature]);
      }
    }
    for (size_t i = 0; i < some.size(); ++i) {
      scores[output * stride] += some[i].values()[at[i]];
      output = output + 1 < outputs_ ? output + 1 : 0;
    }
  }
}

void FewRowsScorer::add_to(std::span<const uint8_t> bins, size_t stride, float* scores) const {
  const size_t rows = bins.size() / stride;
  if (rows < kFewestFlatRows || flat_.empty() || !FlatTrees::is_supported()) {
    for (size_t row = 0; row < rows; ++row) walk(&bins[row * stride], scores + row, rows);
    return;
  }
  BinBlocks blocks{.stride = stride};
  for (size_t f = 0; f < stride; ++f) blocks.columns.push_back(bins.data() + f);
  std::vector<std::byte> room(2 * stride * FlatTrees::kBlockRows);
  for (size_t output = 0; output < outputs_; ++output) {
    for (const FlatTrees& flat : flat_[output])
      flat.add_to(blocks, rows, room, scores + output * rows);
  }
}

}  // namespace headrace
