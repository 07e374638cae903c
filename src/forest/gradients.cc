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
                     uint64_t all_rows, uint64_t seed, double subsample, int workers)
    : context_(context),
      label_(label),
      rows_(rows),
      all_rows_(all_rows),
      seed_(seed),
      subsample_(subsample),
      outputs_(label.outputs()),
      codes_(context.make_store(outputs_ * rows.rows() * sizeof(GradientCode))),
      ranked_(label.is_ranking() ? context.make_store(2 * rows.rows() * sizeof(float)) : nullptr),
      scales_(outputs_),
      noise_(outputs_),
      spreads_(context.budget(), workers * outputs_, kPurpose),
      floats_(context.budget(), workers * outputs_ * 2 * run_rows(outputs_), kPurpose) {}

void Gradients::compute(Tiler& tiler, const BlockStore& scores, uint64_t round) {
  if (ranked_) rank_groups(tiler, scores);
  // The right scale is known only after the pass. The last round's usually is the same, and when
  // it is not, the pass runs again.
  for (bool settled = false; !settled;) {
    std::ranges::fill(spreads_.span(), Spread{});
    tiler.run(rows_.rows(), row_bytes(outputs_),
              [&](const Tile& tile) { encode_tile(tile, scores, round); });
    settled = true;
    for (size_t k = 0; k < outputs_; ++k) settled &= settle_scale(k);
  }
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

void Gradients::encode_tile(const Tile& tile, const BlockStore& scores, uint64_t round) {
  ScoredTile open = rows_.read(tile, scores, outputs_);
  auto* codes = reinterpret_cast<GradientCode*>(tile.buffer.data());
  const size_t run = run_rows(outputs_);
  float* gradients = &floats_[tile.worker * outputs_ * 2 * run];
  float* hessians = gradients + outputs_ * run;
  const uint64_t sample_step =
      static_cast<uint64_t>(static_cast<double>(all_rows_) * subsample_ / kSpreadSampleRows) | 1;
  std::array<std::shared_ptr<const float>, 2> ranked;
  for (size_t i = 0; ranked_ && i < 2; ++i)
    ranked[i] = ranked_->read<float>(i * rows_.rows() + tile.first, tile.rows);
  std::array<uint32_t, kMostRunRows> draws{};
  std::array<uint8_t, kMostRunRows> skip{};

  for (size_t first = 0; first < tile.rows; first += run) {
    const size_t rows = std::min(run, tile.rows - first);
    const uint64_t first_row = rows_.first_row + tile.first + first;
    skip.fill(0);
    if (open.held_out() != nullptr) std::copy_n(open.held_out() + first, rows, skip.begin());
    if (subsample_ < 1) {
      random_bits(random_key(seed_, Purpose::kRowSample, round), first_row, {draws.data(), rows});
      const uint32_t limit = random_limit(subsample_);
      for (size_t i = 0; i < kMostRunRows; ++i) skip[i] |= draws[i] > limit ? 1 : 0;
    }
    if (!ranked_) compute_gradients(label_, open.rows(first, rows), gradients, hessians);
    for (size_t k = 0; k < outputs_; ++k) {
      Spread& spread = spreads_[tile.worker * outputs_ + k];
      const float* g = ranked_ ? ranked[0].get() + first : gradients + k * rows;
      const float* h = ranked_ ? ranked[1].get() + first : hessians + k * rows;
      GradientCode* out = codes + k * tile.rows + first;
      random_bits(random_key(seed_, Purpose::kRounding, round * outputs_ + k), first_row,
                  {draws.data(), rows});
      encode_gradients(rows, g, h, draws.data(), skip.data(), scales_[k], out, spread.largest);
      for (uint64_t i = round_up(first_row, sample_step) - first_row; i < rows; i += sample_step) {
        if (skip[i] != 0) continue;
        if (g[i] != 0) ++spread.gradient_exponents[biased_exponent(std::abs(g[i]))];
        if (h[i] != 0) ++spread.hessian_exponents[biased_exponent(h[i])];
        const int64_t size = std::min(std::abs(gradient_field(out[i])), kGradientRange);
        spread.squared_gradients += size * size;
        spread.hessians += std::min(hessian_field(out[i]), kHessianRange);
      }
    }
  }
  for (size_t k = 0; k < outputs_; ++k) {
    codes_->write(k * rows_.rows() + tile.first, tile.rows, codes + k * tile.rows);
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
