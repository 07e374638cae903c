#include "forest/gradients.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/random.h"
#include "forest/groups.h"

namespace headrace {
namespace {

constexpr size_t kMostRunRows = 1024;
constexpr double kSpreadSampleRows = 8192;
// One row in this many may lie beyond the range, and so take the slow path.
constexpr int64_t kRowsPerOutlier = 2000;
constexpr std::string_view kPurpose = "compute gradients";

size_t run_rows(size_t outputs) { return outputs <= 4 ? kMostRunRows : 256; }

// 127 + the least e with size <= 2^e, for a size above 0.
size_t biased_exponent(float size) { return ((std::bit_cast<uint32_t>(size) - 1) >> 23) + 1; }

int choose_unit(std::span<const int64_t, 256> exponents, float largest, int bits, uint64_t rows) {
  const int top = largest > 0 ? static_cast<int>(biased_exponent(largest)) : 0;
  const int64_t sampled = std::accumulate(exponents.begin(), exponents.end(), int64_t{0});
  // A small table may have a few as well, or its one outlier would set the unit.
  const int64_t allowed = std::max(sampled / kRowsPerOutlier, std::min<int64_t>(sampled / 16, 4));
  int range = top;
  for (int64_t beyond = 0; sampled > 0; --range) {
    beyond += exponents[range];
    if (beyond > allowed) break;
  }
  // Even if every row were the largest, the total must fit 62 bits.
  const int safe = top - 62 + static_cast<int>(std::bit_width(rows));
  return std::max({range - bits, safe, top - 58, 17}) - 127;
}

}  // namespace

size_t Gradients::bytes_per_worker(size_t outputs) {
  return outputs * (sizeof(Spread) + 2 * run_rows(outputs) * sizeof(float));
}

Gradients::Gradients(Context& context, const Label& label, const LabelledRows& rows,
                     uint64_t all_rows, const SampleRule& rule, int workers)
    : context_(context),
      label_(label),
      rows_(rows),
      all_rows_(all_rows),
      seed_(rule.seed),
      spread_step_(
          static_cast<uint64_t>(static_cast<double>(all_rows) * rule.share / kSpreadSampleRows) |
          1),
      sampler_(context, rule, all_rows),
      outputs_(label.outputs()),
      ranked_(label.is_ranking() ? context.make_store(2 * rows.rows() * sizeof(float)) : nullptr),
      scales_(outputs_),
      noise_(outputs_),
      spreads_(context.budget(), workers * outputs_, kPurpose),
      floats_(context.budget(), workers * outputs_ * 2 * run_rows(outputs_), kPurpose) {}

void Gradients::compute(Tiler& tiler, const BlockStore& scores, uint64_t round, BlockStore& codes) {
  if (ranked_) rank_groups(tiler, scores);
  do {
    tiler.run(rows_.rows(), row_bytes(outputs_), [&](const Tile& tile) {
      const GradientCode* own = encode_tile(tile, scores, round);
      for (size_t k = 0; k < outputs_; ++k)
        codes.write(k * rows_.rows() + tile.first, tile.rows, own + k * tile.rows);
    });
  } while (!settle());
}

bool Gradients::settle() {
  bool settled = sampler_.settle();
  for (size_t k = 0; k < outputs_; ++k) settled &= settle_scale(k);
  std::ranges::fill(spreads_.span(), Spread{});
  return settled;
}

void Gradients::rank_groups(Tiler& tiler, const BlockStore& scores) {
  std::vector rankers(tiler.workers(), GroupRanker(label_));
  tiler.run(rows_.rows(), row_bytes(1), [&](const Tile& tile) {
    TileGroups groups(rows_, scores, tile);
    const size_t rows = groups.end() - groups.begin();
    std::vector<float> both(2 * rows);
    groups.for_each([&](const ScoredRows& group, size_t first, bool is_held_out) {
      float* out = &both[first - groups.begin()];
      if (!is_held_out) rankers[tile.worker].gradients(group, out, out + rows);
    });
    for (size_t i = 0; i < 2; ++i)
      ranked_->write(i * rows_.rows() + tile.first + groups.begin(), rows, both.data() + i * rows);
  });
}

const GradientCode* Gradients::encode_tile(const Tile& tile, const BlockStore& scores,
                                           uint64_t round) {
  ScoredTile open = rows_.read(tile, scores, outputs_);
  auto* codes = reinterpret_cast<GradientCode*>(tile.buffer.data());
  const size_t most_rows = run_rows(outputs_);
  float* gradients = &floats_[tile.worker * outputs_ * 2 * most_rows];
  float* hessians = gradients + outputs_ * most_rows;
  std::array<std::shared_ptr<const float>, 2> ranked;
  for (size_t i = 0; ranked_ && i < 2; ++i)
    ranked[i] = ranked_->read<float>(i * rows_.rows() + tile.first, tile.rows);
  std::array<uint32_t, kMostRunRows> draws{};
  std::array<uint8_t, kMostRunRows> skip{};

  for (size_t first = 0; first < tile.rows; first += most_rows) {
    const size_t rows = std::min(most_rows, tile.rows - first);
    const GradientRun run{
        rows_.first_row + tile.first + first, rows, outputs_, gradients, hessians, skip.data()};
    skip.fill(0);
    if (open.held_out() != nullptr) std::copy_n(open.held_out() + first, rows, skip.begin());
    if (ranked_) {
      std::copy_n(ranked[0].get() + first, rows, gradients);
      std::copy_n(ranked[1].get() + first, rows, hessians);
    } else {
      compute_gradients(label_, open.rows(first, rows), gradients, hessians);
    }
    sampler_.sample(run, round, draws.data());
    for (size_t k = 0; k < outputs_; ++k) {
      Spread& spread = spreads_[tile.worker * outputs_ + k];
      GradientCode* out = codes + k * tile.rows + first;
      random_bits(random_key(seed_, Purpose::kRounding, round * outputs_ + k), run.first_row,
                  {draws.data(), rows});
      encode_gradients(rows, gradients + k * rows, hessians + k * rows, draws.data(), skip.data(),
                       scales_[k], out, spread.largest);
      measure_spread(run, k, out, spread);
    }
  }
  return codes;
}

void Gradients::measure_spread(const GradientRun& run, size_t output, const GradientCode* codes,
                               Spread& spread) const {
  const float* g = run.gradients + output * run.rows;
  const float* h = run.hessians + output * run.rows;
  for (uint64_t i = round_up(run.first_row, spread_step_) - run.first_row; i < run.rows;
       i += spread_step_) {
    if (run.skip[i] != 0) continue;
    if (g[i] != 0) ++spread.gradient_exponents[biased_exponent(std::abs(g[i]))];
    if (h[i] != 0) ++spread.hessian_exponents[biased_exponent(h[i])];
    const int64_t size = std::min(std::abs(gradient_field(codes[i])), kGradientRange);
    spread.squared_gradients += size * size;
    spread.hessians += std::min(hessian_field(codes[i]), kHessianRange);
  }
}

bool Gradients::settle_scale(size_t output) {
  std::array<int64_t, 514> sums{};
  std::array<int64_t, 2> largest{};  // Positive floats order as their bits do.
  for (size_t i = output; i < spreads_.size(); i += outputs_) {
    const Spread& spread = spreads_[i];
    for (size_t e = 0; e < 256; ++e) {
      sums[e] += spread.gradient_exponents[e];
      sums[256 + e] += spread.hessian_exponents[e];
    }
    sums[512] += spread.squared_gradients;
    sums[513] += spread.hessians;
    largest = {std::max<int64_t>(largest[0], std::bit_cast<int32_t>(spread.largest.gradient)),
               std::max<int64_t>(largest[1], std::bit_cast<int32_t>(spread.largest.hessian))};
  }
  context_.comm().allreduce(sums, Reduction::kSum);
  context_.comm().allreduce(largest, Reduction::kMax);
  const auto as_float = [](int64_t bits) {
    return std::bit_cast<float>(static_cast<int32_t>(bits));
  };
  const GradientScale scale = {choose_unit(std::span(sums).subspan<0, 256>(), as_float(largest[0]),
                                           kGradientBits, all_rows_),
                               choose_unit(std::span(sums).subspan<256, 256>(),
                                           as_float(largest[1]), kHessianBits, all_rows_)};
  noise_[output] = static_cast<double>(sums[512]) / static_cast<double>(sums[513] + 1);
  return std::exchange(scales_[output], scale) == scale;
}

}  // namespace headrace
