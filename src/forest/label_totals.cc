#include "forest/label_totals.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "model/validation.h"

namespace headrace {

LabelTotals LabelTotals::of(Context& context, Tiler& tiler, const Label& label,
                            const LabelledRows& table) {
  struct alignas(64) Part {
    std::vector<ExactSum> sums;
    float largest = 0;
    int64_t held_out = 0;
  };
  std::vector parts(tiler.workers(),
                    Part{std::vector<ExactSum>(std::max<size_t>(2, label.classes.size()))});
  tiler.run(table.rows(), LabelledRows::scored_row_bytes(0), [&](const Tile& tile) {
    ScoredTile open = table.read(tile, *table.targets, 0);
    const ScoredRows rows = open.rows(0, tile.rows);
    Part& own = parts[tile.worker];
    for (size_t row = 0; row < tile.rows; ++row) {
      const bool held_out = open.held_out() != nullptr && open.held_out()[row] != 0;
      const double weight = held_out ? 0 : rows.weights != nullptr ? rows.weights[row] : 1;
      own.held_out += held_out ? 1 : 0;
      own.sums[label.is_classification() ? static_cast<size_t>(rows.targets[row]) : 0].add(weight);
      if (!label.is_classification()) own.sums[1].add(weight * rows.targets[row]);
      own.largest = std::max(own.largest, weight > 0 ? std::abs(rows.targets[row]) : 0);
    }
  });
  LabelTotals totals;
  for (size_t k = 0; k < parts[0].sums.size(); ++k) {
    ExactSum sum;
    for (const Part& part : parts) sum.add(part.sums[k]);
    context.comm().allreduce(sum.digits(), Reduction::kSum);
    totals.sums.push_back(sum.value());
  }
  totals.weight = label.is_classification()
                      ? std::accumulate(totals.sums.begin(), totals.sums.end(), 0.0)
                      : totals.sums[0];
  if (totals.weight == 0) refuse_empty_training(table.weights != nullptr);
  int64_t held_out = 0;
  int64_t largest = 0;  // Positive floats order as their bits do.
  for (const Part& part : parts) {
    held_out += part.held_out;
    largest = std::max<int64_t>(largest, std::bit_cast<int32_t>(part.largest));
  }
  context.comm().allreduce({&held_out, 1}, Reduction::kSum);
  context.comm().allreduce({&largest, 1}, Reduction::kMax);
  totals.held_out = held_out;
  totals.largest = std::bit_cast<float>(static_cast<int32_t>(largest));
  return totals;
}

}  // namespace headrace
