#include "forest/flat_trees.h"

#include <algorithm>
#include <bit>

namespace headrace {
namespace {

// Keep a run to a megabyte or two, and a pass over a tile short enough for a prompt stop.
constexpr size_t kMostTrees = 512;
constexpr size_t kMostValues = 32768;

uint32_t four_times(uint32_t byte) { return byte * 0x01010101; }

}  // namespace

uint32_t FlatTrees::column_for(uint32_t feature, uint32_t turn) {
  column_of.resize(std::max<size_t>(column_of.size(), 2 * feature + 2), kNoColumn);
  uint32_t& column = column_of[2 * feature + turn];
  if (column == kNoColumn) column = static_cast<uint32_t>(columns++ * kBlockRows);
  return column;
}

bool FlatTrees::try_add(const Tree& tree) {
  const int depth = tree.depth();
  if (depth > kMaxDepth || values.size() >= kMostValues || depths.size() >= kMostTrees)
    return false;
  depths.push_back(static_cast<uint8_t>(depth));
  const size_t first_level = levels.size();
  const size_t first_value = values.size();
  levels.resize(first_level + depth);
  values.resize(first_value + (size_t{1} << depth));
  // As in a heap: the root is 1, and the children of n are 2n and 2n + 1.
  std::vector<uint32_t> places(tree.nodes().size(), 1);
  for (size_t i = 0; i < places.size(); ++i) {
    const int level = static_cast<int>(std::bit_width(places[i])) - 1;
    const uint32_t position = places[i] - (1U << level);
    if (tree.is_leaf(i)) {
      values[first_value + (position << (depth - level))] = tree.values()[i];  // It keeps left.
      continue;
    }
    const Node& node = tree.nodes()[i];
    places[node.left] = 2 * places[i];
    places[node.left + 1] = 2 * places[i] + 1;
    if (const auto threshold = node.right.as_threshold();
        threshold && threshold->first_right < kMaxBins) {
      thresholds.push_back({column_for(node.feature, threshold->turn), four_times(position),
                            four_times(255 - threshold->first_right)});
      ++levels[first_level + level].thresholds;
      continue;
    }
    SetSplit& split =
        sets.emplace_back(SetSplit{column_for(node.feature, 0), four_times(position), {}});
    for (size_t bin = 0; bin < kMaxBins; ++bin) {
      split.right[bin / 128 * 16 + bin % 16] |= node.right.has(bin) << bin / 16 % 8;
    }
    ++levels[first_level + level].sets;
  }
  return true;
}

}  // namespace headrace
