#include "forest/leaf_fitter.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "forest/float_order.h"

namespace headrace {
namespace {

constexpr size_t kWaveLeaves = 256;
constexpr size_t kCells = 256;
constexpr float kWeightUnits = 0x1p28F;  // Leaves room for 2^35 rows.
constexpr std::string_view kPurpose = "fit the leaves";

}  // namespace

// The leaves that one series of passes serves.
struct LeafFitter::Wave {
  Tiler& tiler;
  const BlockStore& scores;
  const BlockStore* nodes;
  std::span<const NodeId> leaf_of;
  size_t first;
  size_t size;
};

LeafFitter::LeafFitter(Context& context, const Label& label, const LabelledRows& rows, int workers)
    : context_(context),
      label_(label),
      rows_(rows),
      cells_(context.budget(), workers * kWaveLeaves * kCells, kPurpose),
      sums_(context.budget().reserve(workers * kWaveLeaves * 2 * sizeof(ExactSum), kPurpose)) {
  static_assert(kWaveLeaves * (kCells * sizeof(int64_t) + 2 * sizeof(ExactSum)) <= kWorkerBytes);
}

// Calls `visit(worker, leaf in the wave, residual, weight)`.
template <class Visit>
void LeafFitter::for_each_row(const Wave& wave, Visit visit) const {
  const size_t row_bytes = LabelledRows::scored_row_bytes(1) + sizeof(NodeId);
  wave.tiler.run(rows_.rows(), row_bytes, [&](const Tile& tile) {
    ScoredTile open = rows_.read(tile, wave.scores, 1);
    const ScoredRows rows = open.rows(0, tile.rows);
    const uint8_t* held_out = open.held_out();
    const auto nodes =
        wave.nodes != nullptr ? wave.nodes->read<NodeId>(tile.first, tile.rows) : nullptr;
    for (size_t row = 0; row < tile.rows; ++row) {
      const size_t leaf = wave.leaf_of[nodes ? nodes.get()[row] : 0] - wave.first;
      if (leaf >= wave.size) continue;
      const float trains = held_out != nullptr && held_out[row] != 0 ? 0 : 1;
      visit(tile.worker, leaf, rows.targets[row] - rows.scores[0][row],
            rows.weights != nullptr ? trains * rows.weights[row] : trains);
    }
  });
}

void LeafFitter::select_quantiles(const Wave& wave, std::span<double> values) {
  const double share = label_.objective == Objective::kHuber ? 0.5 : label_.parameter;
  const size_t size = wave.size * kCells;
  const auto cells = cells_.span().first(wave.tiler.workers() * size);
  std::vector<uint64_t> prefixes(wave.size);
  std::vector<int64_t> wanted(wave.size);  // The weight that is yet to be passed.
  for (int shift = 24; shift >= 0; shift -= 8) {
    std::ranges::fill(cells, 0);
    for_each_row(wave, [&](int worker, size_t leaf, float residual, float weight) {
      const uint64_t key = to_ordered(residual + 0.0F) >> shift;  // Makes -0 into 0.
      if (key / kCells != prefixes[leaf]) return;
      cells[worker * size + leaf * kCells + key % kCells] +=
          static_cast<int64_t>(weight * kWeightUnits);
    });
    for (size_t first = size; first < cells.size(); first += size) {
      for (size_t i = 0; i < size; ++i) cells[i] += cells[first + i];
    }
    context_.comm().allreduce(cells.first(size), Reduction::kSum);
    for (size_t leaf = 0; leaf < wave.size; ++leaf) {
      const auto own = cells.subspan(leaf * kCells, kCells);
      if (shift == 24) {
        const int64_t all = std::accumulate(own.begin(), own.end(), int64_t{0});
        wanted[leaf] =
            std::min(all, static_cast<int64_t>(std::ceil(share * static_cast<double>(all))));
      }
      size_t cell = 0;
      while (own[cell] < wanted[leaf]) wanted[leaf] -= own[cell++];
      prefixes[leaf] = prefixes[leaf] * kCells + cell;
    }
  }
  for (size_t leaf = 0; leaf < wave.size; ++leaf)
    values[leaf] = wanted[leaf] > 0 ? from_ordered(static_cast<uint32_t>(prefixes[leaf])) : 0;
}

// Friedman's one step from the median towards the least Huber loss.
void LeafFitter::add_clipped_means(const Wave& wave, std::span<double> values) {
  const size_t size = 2 * wave.size;
  std::vector<ExactSum> sums(wave.tiler.workers() * size);
  for_each_row(wave, [&](int worker, size_t leaf, float residual, float weight) {
    ExactSum* own = &sums[worker * size + 2 * leaf];
    own[0].add(weight);
    own[1].add(weight * std::clamp(residual - values[leaf], -label_.parameter, label_.parameter));
  });
  for (size_t i = size; i < sums.size(); ++i) sums[i % size].add(sums[i]);
  // All in one call, through the cells.
  const size_t digits = sums[0].digits().size();
  for (size_t i = 0; i < size; ++i) std::ranges::copy(sums[i].digits(), &cells_[i * digits]);
  context_.comm().allreduce(cells_.span().first(size * digits), Reduction::kSum);
  for (size_t i = 0; i < size; ++i)
    std::copy_n(&cells_[i * digits], digits, sums[i].digits().begin());
  for (size_t leaf = 0; leaf < wave.size; ++leaf) {
    if (const double weight = sums[2 * leaf].value(); weight > 0)
      values[leaf] += sums[2 * leaf + 1].value() / weight;
  }
}

std::vector<double> LeafFitter::fit(Tiler& tiler, const BlockStore& scores, const BlockStore* nodes,
                                    std::span<const NodeId> leaf_of, size_t leaves) {
  std::vector<double> values(leaves);
  for (size_t first = 0; first < leaves; first += kWaveLeaves) {
    const Wave wave{tiler, scores, nodes, leaf_of, first, std::min(kWaveLeaves, leaves - first)};
    select_quantiles(wave, std::span(values).subspan(first));
    if (label_.objective == Objective::kHuber)
      add_clipped_means(wave, std::span(values).subspan(first));
  }
  return values;
}

}  // namespace headrace
