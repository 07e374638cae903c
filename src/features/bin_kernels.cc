#include "features/bin_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "features/bin_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "core/lookup-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kRun = 256;

uint8_t exact_bin(std::span<const double> edges, double number) {
  if (std::isnan(number)) return 0;
  return static_cast<uint8_t>(1 + (std::ranges::lower_bound(edges, number) - edges.begin()));
}

// Searches in floats, for twice the lanes. Rounding keeps the order, so only a number that rounds
// to the same float as an edge needs the exact search.
void bin_run(std::span<const double> edges, const float* tree, const double* numbers,
             uint8_t* bins) {
  const hn::ScalableTag<double> dd;
  const hn::Rebind<float, decltype(dd)> half;
  std::array<float, kRun> floats;
  for (size_t i = 0; i < kRun; i += hn::Lanes(dd)) {
    hn::StoreU(hn::DemoteTo(half, hn::LoadU(dd, numbers + i)), half, &floats[i]);
  }
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> di;
  const hn::Rebind<uint8_t, decltype(d)> d8;
  for (size_t i = 0; i < kRun; i += hn::Lanes(d)) {
    const auto x = hn::LoadU(d, &floats[i]);
    auto below = hn::Zero(di);
    auto tied = hn::FirstN(d, 0);
#pragma GCC unroll 8
    for (size_t level = 1; level < 256; level *= 2) {
      if (level >= edges.size()) break;
      const auto edge = lookup(d, tree + level, level, below);
      tied = hn::Or(tied, hn::Eq(x, edge));
      below = hn::Add(below, below);
      below = hn::IfThenElse(hn::RebindMask(di, hn::Gt(x, edge)), hn::Add(below, hn::Set(di, 1)),
                             below);
    }
    const auto bin =
        hn::IfThenElseZero(hn::RebindMask(di, hn::Eq(x, x)), hn::Add(below, hn::Set(di, 1)));
    hn::StoreU(hn::DemoteTo(d8, bin), d8, bins + i);
    if (hn::AllFalse(d, tied)) continue;
    for (size_t j = i; j < i + hn::Lanes(d); ++j) bins[j] = exact_bin(edges, numbers[j]);
  }
}

void bin_numbers_impl(std::span<const double> edges, std::span<const double> numbers,
                      uint8_t* bins) {
  size_t i = 0;
  if (hn::Lanes(hn::ScalableTag<float>()) >= 8 && numbers.size() >= kRun) {
    // The edges as a search tree, whose level of n nodes starts at index n.
    std::array<float, 256> tree{};
    for (size_t node = 1; node < edges.size(); ++node) {
      const size_t level = std::bit_floor(node);
      tree[node] =
          static_cast<float>(edges[(2 * (node - level) + 1) * edges.size() / (2 * level) - 1]);
    }
    for (; i + kRun <= numbers.size(); i += kRun)
      bin_run(edges, tree.data(), &numbers[i], bins + i);
  }
  for (; i < numbers.size(); ++i) bins[i] = exact_bin(edges, numbers[i]);
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(bin_numbers_impl);

void bin_numbers(std::span<const double> edges, std::span<const double> numbers, uint8_t* bins) {
  HWY_DYNAMIC_DISPATCH(bin_numbers_impl)(edges, numbers, bins);
}
}  // namespace headrace
#endif
