#include "forest/row_sampler.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/random.h"

namespace headrace {
namespace {

constexpr uint64_t kMostPilotRows = 8192;
// Finer steps would come nearer to the share, and be crossed in more rounds.
constexpr int kThresholdBits = 4;
constexpr double kLargestScale = 1e37;
constexpr std::string_view kPurpose = "sample the rows";

double keep_bits(double value, int bits) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::round(std::ldexp(fraction, bits)), exponent - bits);
}

// The t for which min(1, size / t) adds up to `wanted`, or 0 if every size above 0 is needed.
double find_threshold(std::span<const double> sizes, double wanted) {
  // Each step makes more rows certain, and so lowers the threshold for the rest.
  if (sizes.empty()) return 0;
  double threshold = INFINITY;
  for (double last = -1;;) {
    double certain = 0;
    double rest = 0;
    for (const double size : sizes) {
      certain += size >= threshold ? 1 : 0;
      rest += size >= threshold ? 0 : size;
    }
    if (certain == std::exchange(last, certain) || certain >= wanted) return threshold;
    if (rest == 0) return 0;
    threshold = rest / (wanted - certain);
  }
}

}  // namespace

size_t RowSampler::memory_bytes(const SampleRule& rule) {
  // The pilot, its sizes as doubles, and the ranks' copies on their way.
  return rule.has_minimal_variance ? 4 * kMostPilotRows * sizeof(Sizes) : 0;
}

RowSampler::RowSampler(Context& context, const SampleRule& rule, uint64_t all_rows)
    : context_(context), rule_(rule), pilot_step_(divide_up(all_rows, kMostPilotRows)) {
  if (!rule.has_minimal_variance || rule.share >= 1) return;
  pilot_ = {context.budget(), divide_up(all_rows, pilot_step_), kPurpose};
  room_ = context.budget().reserve(3 * pilot_.span().size_bytes(), kPurpose);
}

void RowSampler::record_pilot(const GradientRun& run) {
  for (uint64_t slot = run.first_row / pilot_step_; slot * pilot_step_ < run.first_row + run.rows;
       ++slot) {
    // Not at even steps, which might fall in with a period of the table.
    const uint64_t i = slot * pilot_step_ + random_below(0, slot, pilot_step_) - run.first_row;
    if (i >= run.rows || run.skip[i] != 0) continue;
    const auto length = [&](const float* values) {
      double sum = 0;
      for (size_t k = 0; k < run.outputs; ++k)
        sum += double{values[k * run.rows + i]} * values[k * run.rows + i];
      return static_cast<float>(std::sqrt(sum));
    };
    pilot_[slot] = {length(run.gradients), length(run.hessians)};
  }
}

void RowSampler::sample(const GradientRun& run, uint64_t round, uint32_t* draws) {
  if (rule_.share >= 1) return;
  random_bits(random_key(rule_.seed, Purpose::kRowSample, round), run.first_row, {draws, run.rows});
  if (!rule_.has_minimal_variance) return sample_evenly(run, random_limit(rule_.share), draws);
  record_pilot(run);
  sample_by_size(run, scale_, draws);
}

bool RowSampler::settle() {
  if (pilot_.size() == 0) return true;
  // Each row is one rank's, and zeros on the others.
  static_assert(sizeof(Sizes) == sizeof(int64_t));
  context_.comm().allreduce({reinterpret_cast<int64_t*>(pilot_.data()), pilot_.size()},
                            Reduction::kSum);
  double gradients = 0;
  double hessians = 0;
  for (const Sizes row : pilot_.span()) {
    gradients += row.gradient;
    hessians += row.hessian;
  }
  // Hessians count about as much as gradients. With less, rows of small gradient would weigh so
  // much that splits of categories overfit.
  const double balance = gradients > 0 && hessians > 0 ? keep_bits(gradients / hessians, 1) : 1;
  std::vector<double> sizes;
  sizes.reserve(pilot_.size());
  for (const Sizes row : pilot_.span()) {
    const double hessian = balance * row.hessian;
    if (row.gradient > 0 || hessian > 0)
      sizes.push_back(std::sqrt(double{row.gradient} * row.gradient + hessian * hessian));
  }
  std::ranges::fill(pilot_.span(), Sizes{});
  const double threshold = keep_bits(
      find_threshold(sizes, rule_.share * static_cast<double>(sizes.size())), kThresholdBits);
  const auto over_threshold = [&](double value) {
    return static_cast<float>(threshold > 0 ? std::min(value / threshold, kLargestScale)
                                            : kLargestScale);
  };
  const ChanceScale scale = {over_threshold(1), over_threshold(balance)};
  return std::exchange(scale_, scale) == scale;
}

}  // namespace headrace
