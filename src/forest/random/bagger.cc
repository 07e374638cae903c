#include "forest/random/bagger.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>

#include "core/random.h"
#include "model/validation.h"

namespace headrace {
namespace {

// Sums stay below 2^62 even if every row is drawn as often as it can be.
constexpr int kSumBits = 58;

// The columns of some rows, beside their bins.
struct Labels {
  Labels(const LabelledRows& table, uint64_t first, size_t rows)
      : targets(table.targets->read<float>(first, rows)),
        weights(table.weights ? table.weights->read<float>(first, rows) : nullptr),
        held_out(table.held_out ? table.held_out->read<uint8_t>(first, rows) : nullptr) {}

  // Rounds up, so that only a row that must not count has none.
  uint32_t weight(size_t row) const {
    const double units = BagRow::kWeightUnits * (weights ? std::min(weights.get()[row], 1.F) : 1);
    const auto whole = static_cast<uint32_t>(units);
    return held_out && held_out.get()[row] != 0 ? 0 : whole + (whole < units ? 1 : 0);
  }

  std::shared_ptr<const float> targets;
  std::shared_ptr<const float> weights;
  std::shared_ptr<const uint8_t> held_out;
};

// Each class's weight or, for regression, the weight and the weighted sums of the targets, their
// sizes and their squares. Then the rows that are held out.
std::vector<double> add_up(Context& context, Tiler& tiler, const TrainingData& data) {
  const LabelledRows& table = data.tables[0];
  const size_t classes = data.label.classes.size();
  const size_t count = (classes > 0 ? classes : 4) + 1;
  std::vector<ExactSum> sums(count);
  std::mutex mutex;
  tiler.run(table.rows(), LabelledRows::scored_row_bytes(0), [&](const Tile& tile) {
    const Labels labels(table, tile.first, tile.rows);
    std::vector<int64_t> whole(count);
    std::array<ExactSum, 3> moments;
    for (size_t row = 0; row < tile.rows; ++row) {
      const double target = labels.targets.get()[row];
      const uint32_t weight = labels.weight(row);
      whole[classes > 0 ? static_cast<size_t>(target) : 0] += weight;
      whole.back() += labels.held_out ? labels.held_out.get()[row] : 0;
      if (classes > 0) continue;
      moments[0].add(weight * target);
      moments[1].add(weight * std::abs(target));
      moments[2].add(weight * target * target);
    }
    const std::scoped_lock lock(mutex);
    for (size_t k = 0; k < count; ++k) sums[k].add(static_cast<double>(whole[k]));
    for (size_t k = 0; classes == 0 && k < moments.size(); ++k) sums[k + 1].add(moments[k]);
  });
  std::vector<double> totals;
  for (ExactSum& sum : sums) {
    context.comm().allreduce(sum.digits(), Reduction::kSum);
    totals.push_back(sum.value());
  }
  return totals;
}

double scale_for(double total) {
  return total > 0 ? std::ldexp(1, kSumBits - 1 - std::ilogb(total)) : 1;
}

}  // namespace

Bagger::Bagger(Context& context, Tiler& tiler, const TrainingData& data,
               const RandomForestOptions& options, ForestRules& rules)
    : rules_(rules) {
  limits_.fill(UINT32_MAX);
  double chance = portable_exp(-options.subsample);
  double at_most = 0;
  for (size_t k = 0; !options.without_replacement && k < limits_.size(); ++k) {
    at_most += chance;
    limits_[k] = random_limit(std::min(at_most, 1.0));
    chance *= options.subsample / static_cast<double>(k + 1);
  }
  if (options.without_replacement)
    limits_[0] = static_cast<uint32_t>((1 - options.subsample) * UINT32_MAX);

  const std::vector<double> totals = add_up(context, tiler, data);
  const double weight =
      rules.is_regression ? totals[0] : std::accumulate(totals.begin(), totals.end() - 1, 0.0);
  if (weight == 0) refuse_empty_training(data.tables[0].weights != nullptr);
  report_split(context.progress(), options, data.label, static_cast<uint64_t>(totals.back()),
               data.all_rows, totals);
  for (size_t k = 0; k < rules.outputs; ++k) {
    rules.prior.push_back(static_cast<float>(totals[rules.by_class() ? k : 1] / weight));
  }
  if (rules.is_regression) {
    rules.value_scale = scale_for(totals[2]);
    rules.square_scale = scale_for(totals[3] * rules.value_scale * rules.value_scale);
  }
  rules.gain_scale = std::ldexp(1 / BagRow::kWeightUnits / rules.value_scale / rules.value_scale,
                                data.weight_exponent);
}

void Bagger::count(size_t tree, uint64_t first_row, std::span<uint32_t> draws) const {
  random_bits(random_key(rules_.seed, Purpose::kRowSample, tree), first_row, draws);
  const auto limits = limits_;
  for (uint32_t& draw : draws) {
    const uint32_t bits = draw;
    // A limit of 0 stands for certainty.
    uint32_t times = std::max(bits, 1U) > limits[0] ? 1 : 0;
#pragma GCC unroll 3
    for (size_t k = 1; k < 4; ++k) times += bits > limits[k] ? 1 : 0;
    for (size_t k = 4; k < limits.size() && bits > limits[k]; ++k) ++times;
    draw = times;
  }
}

std::span<BagRow> Bagger::fill(size_t tree, const LabelledRows& table, uint64_t first, size_t rows,
                               BagRow* room) const {
  const Labels labels(table, first, rows);
  const bool by_class = rules_.by_class();
  const bool is_plain = !labels.weights && !labels.held_out;
  const double scale = rules_.value_scale;
  std::array<uint32_t, kRunRows> draws;
  size_t size = 0;
  for (size_t begin = 0; begin < rows; begin += kRunRows) {
    const size_t end = std::min(rows, begin + kRunRows);
    count(tree, table.first_row + first + begin, {draws.data(), end - begin});
    for (size_t row = begin; row < end; ++row) {
      const uint32_t times = draws[row - begin];
      const auto once = is_plain ? static_cast<uint32_t>(BagRow::kWeightUnits) : labels.weight(row);
      const double target = labels.targets.get()[row];
      room[size] = {static_cast<uint32_t>(row), times * once,
                    by_class ? static_cast<int64_t>(target)
                             : times * static_cast<int64_t>(once * target * scale)};
      size += times * once > 0 ? 1 : 0;
    }
  }
  return {room, size};
}

}  // namespace headrace
