#include "forest/random/votes.h"

#include <algorithm>
#include <numeric>

#include "core/random.h"

namespace headrace {
namespace {

constexpr size_t kRunRows = Bagger::kRunRows;
// So many rows go down a tree together, which hides the time that each waits for its node.
constexpr size_t kWalkedRows = 64;

template <bool kHasSets>
void walk(const CompactTree& tree, const BinBlocks& bins, std::span<const uint32_t> rows,
          uint32_t* at) {
  const CompactNode* nodes = tree.nodes.data();
  const BinSet* sets = tree.sets.data();
  const auto set_count = static_cast<uint32_t>(tree.sets.size());
  const uint8_t* const* columns = bins.columns.data();
  const size_t stride = bins.stride;
  for (uint32_t all_tests = 0; all_tests < CompactNode::kFirstLeaf;) {
    all_tests = UINT32_MAX;
    for (size_t i = 0; i < rows.size(); ++i) {
      const CompactNode node = nodes[at[i]];
      const uint32_t bin = columns[node.feature][rows[i] * stride];
      // No bin reaches what this makes of the test of a set or a leaf.
      auto right = static_cast<uint32_t>((bin - node.test % 2) % 256 >= node.test / 2);
      if constexpr (kHasSets) {
        const uint32_t set = node.test - CompactNode::kFirstSet;
        const auto is_set = static_cast<uint32_t>(set < set_count);
        right |= sets[set & -is_set].has(bin) & is_set;
      }
      at[i] = node.left + right;
      all_tests &= node.test;
    }
  }
}

// Calls `use(row, values)` for each of `rows`.
template <class Use>
void for_each_leaf(const CompactTree& tree, const BinBlocks& bins, std::span<const uint32_t> rows,
                   Use use) {
  for (size_t first = 0; first < rows.size(); first += kWalkedRows) {
    const auto some = rows.subspan(first, std::min(kWalkedRows, rows.size() - first));
    std::array<uint32_t, kWalkedRows> at{};
    // A forest without splits has no bins to read.
    if (tree.nodes.size() > 1) {
      (tree.sets.empty() ? walk<false> : walk<true>)(tree, bins, some, at.data());
    }
    for (size_t i = 0; i < some.size(); ++i) use(some[i], tree.values_of(tree.nodes[at[i]]));
  }
}

}  // namespace

void add_votes(const CompactTree& tree, const BinBlocks& bins, size_t rows, double* sums) {
  std::array<uint32_t, kWalkedRows> list;
  for (size_t first = 0; first < rows; first += list.size()) {
    const std::span some(list.data(), std::min(list.size(), rows - first));
    std::iota(some.begin(), some.end(), first);
    for_each_leaf(tree, bins, some, [&](size_t row, std::span<const float> values) {
      for (size_t k = 0; k < values.size(); ++k) sums[row * values.size() + k] += values[k];
    });
  }
}

void score_votes(const Label& label, double* sums, double trees, float* scores, size_t stride) {
  for (size_t k = 0; k < label.outputs(); ++k) sums[k] /= trees;
  if (!label.is_classification()) {
    scores[0] = static_cast<float>(sums[0]);
  } else if (label.outputs() == 1) {
    scores_for(label, std::array{1 - sums[0], sums[0]}.data(), scores, stride);
  } else {
    scores_for(label, sums, scores, stride);
  }
}

UnseenVotes::UnseenVotes(Context& context, const Label& label, const LabelledRows& table,
                         const Bagger* bagger)
    : label_(label),
      table_(table),
      bagger_(bagger),
      width_(label.outputs() + 1),
      sums_(context.make_store(table.rows() * width_ * sizeof(float))) {}

size_t UnseenVotes::tile_row_bytes(size_t features, size_t outputs) {
  return BinLayout(features).row_bytes() + LabelledRows::scored_row_bytes(outputs + 1);
}

void UnseenVotes::add(Tiler& tiler, const CompactTree& tree, size_t index) {
  const size_t row_bytes = tile_row_bytes(table_.bins.layout.features, width_ - 1);
  tiler.run(table_.rows(), row_bytes, [&](const Tile& tile) {
    const BinBlocks bins = table_.bins.read(tile);
    const auto held_out =
        table_.held_out ? table_.held_out->read<uint8_t>(tile.first, tile.rows) : nullptr;
    sums_->edit<float>(tile.first * width_, tile.rows * width_, tile.buffer, [&](float* sums) {
      std::array<uint32_t, kRunRows> draws{};
      std::array<uint32_t, kRunRows> unseen;
      for (size_t first = 0; first < tile.rows; first += kRunRows) {
        const size_t rows = std::min(kRunRows, tile.rows - first);
        if (bagger_ != nullptr) {
          bagger_->count(index, table_.first_row + tile.first + first, {draws.data(), rows});
        }
        for (size_t i = 0; held_out && i < rows; ++i) draws[i] *= 1 - held_out.get()[first + i];
        size_t count = 0;
        for (size_t i = 0; i < rows; ++i) {
          unseen[count] = static_cast<uint32_t>(first + i);
          count += draws[i] == 0 ? 1 : 0;
        }
        for_each_leaf(tree, bins, {unseen.data(), count}, [&](size_t row, auto values) {
          for (size_t k = 0; k < values.size(); ++k) sums[row * width_ + k] += values[k];
          sums[row * width_ + values.size()] += 1;
        });
      }
    });
  });
}

void UnseenVotes::show(Tiler& tiler, Evaluator& evaluator, bool held_out, double share) const {
  const size_t outputs = width_ - 1;
  const uint32_t limit = random_limit(share);
  tiler.run(table_.rows(), LabelledRows::scored_row_bytes(width_), [&](const Tile& tile) {
    ScoredTile open = table_.read(tile, *sums_, 0);
    const ScoredRows all = open.rows(0, tile.rows);
    const auto sums = sums_->read<float>(tile.first * width_, tile.rows * width_);
    // The chosen rows' targets, weights and scores, each with room for the whole tile.
    auto* targets = reinterpret_cast<float*>(tile.buffer.data());
    float* weights = targets + tile.rows;
    float* scores = weights + tile.rows;
    std::vector<double> own(width_);
    std::array<uint32_t, kRunRows> draws;
    size_t count = 0;
    for (size_t row = 0; row < tile.rows; ++row) {
      if (row % kRunRows == 0) {
        random_bits(random_key(0, Purpose::kRowSubset), table_.first_row + tile.first + row, draws);
      }
      if (draws[row % kRunRows] > limit || sums.get()[row * width_ + outputs] == 0) continue;
      if (open.held_out() != nullptr && (open.held_out()[row] != 0) != held_out) continue;
      std::copy_n(sums.get() + row * width_, width_, own.data());
      score_votes(label_, own.data(), own.back(), scores + count, tile.rows);
      weights[count] = all.weights != nullptr ? all.weights[row] : 1;
      targets[count++] = all.targets[row];
    }
    std::vector<const float*> starts(outputs);
    for (size_t k = 0; k < outputs; ++k) starts[k] = scores + k * tile.rows;
    evaluator.add(tile.worker, {count, starts, targets, all.weights != nullptr ? weights : nullptr},
                  nullptr);
  });
}

}  // namespace headrace
