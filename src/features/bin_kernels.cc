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

// The edges as a search tree, whose level of n nodes starts at index n.
template <class Round>
std::array<float, 256> make_tree(std::span<const double> edges, Round round) {
  std::array<float, 256> tree{};
  for (size_t node = 1; node < edges.size(); ++node) {
    const size_t level = std::bit_floor(node);
    tree[node] = round(edges[(2 * (node - level) + 1) * edges.size() / (2 * level) - 1]);
  }
  return tree;
}

// Searches in floats, for twice the lanes. If they are rounded from `exact` numbers, that has kept
// their order, so only one that equals a rounded edge needs the exact search.
template <bool kAreRounded>
void bin_run(std::span<const double> edges, const float* tree, const float* floats,
             const double* exact, uint8_t* bins) {
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> di;
  const hn::Rebind<uint8_t, decltype(d)> d8;
  for (size_t i = 0; i < kRun; i += hn::Lanes(d)) {
    const auto x = hn::LoadU(d, floats + i);
    auto below = hn::Zero(di);
    auto tied = hn::FirstN(d, 0);
#pragma GCC unroll 8
    for (size_t level = 1; level < 256; level *= 2) {
      if (level >= edges.size()) break;
      const auto edge = lookup(d, tree + level, level, below);
      if (kAreRounded) tied = hn::Or(tied, hn::Eq(x, edge));
      below = hn::Add(below, below);
      below = hn::IfThenElse(hn::RebindMask(di, hn::Gt(x, edge)), hn::Add(below, hn::Set(di, 1)),
                             below);
    }
    const auto bin =
        hn::IfThenElseZero(hn::RebindMask(di, hn::Eq(x, x)), hn::Add(below, hn::Set(di, 1)));
    hn::StoreU(hn::DemoteTo(d8, bin), d8, bins + i);
    if (!kAreRounded || hn::AllFalse(d, tied)) continue;
    for (size_t j = i; j < i + hn::Lanes(d); ++j) bins[j] = exact_bin(edges, exact[j]);
  }
}

bool vectors_pay(size_t count) { return hn::Lanes(hn::ScalableTag<float>()) >= 8 && count >= kRun; }

void bin_doubles_impl(std::span<const double> edges, std::span<const double> numbers,
                      uint8_t* bins) {
  size_t i = 0;
  if (vectors_pay(numbers.size())) {
    const auto tree = make_tree(edges, [](double edge) { return static_cast<float>(edge); });
    const hn::ScalableTag<double> d;
    const hn::Rebind<float, decltype(d)> half;
    std::array<float, kRun> floats;
    for (; i + kRun <= numbers.size(); i += kRun) {
      for (size_t j = 0; j < kRun; j += hn::Lanes(d)) {
        hn::StoreU(hn::DemoteTo(half, hn::LoadU(d, &numbers[i + j])), half, &floats[j]);
      }
      bin_run<true>(edges, tree.data(), floats.data(), &numbers[i], bins + i);
    }
  }
  for (; i < numbers.size(); ++i) bins[i] = exact_bin(edges, numbers[i]);
}

// A float lies above an edge exactly if it lies above the last float that does not.
void bin_floats_impl(std::span<const double> edges, std::span<const float> numbers, uint8_t* bins) {
  size_t i = 0;
  if (vectors_pay(numbers.size())) {
    const auto tree = make_tree(edges, [](double edge) {
      const auto nearest = static_cast<float>(edge);
      return nearest > edge ? std::nextafter(nearest, -INFINITY) : nearest;
    });
    for (; i + kRun <= numbers.size(); i += kRun) {
      bin_run<false>(edges, tree.data(), &numbers[i], nullptr, bins + i);
    }
  }
  for (; i < numbers.size(); ++i) bins[i] = exact_bin(edges, numbers[i]);
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(bin_doubles_impl);
HWY_EXPORT(bin_floats_impl);

void bin_numbers(std::span<const double> edges, std::span<const double> numbers, uint8_t* bins) {
  HWY_DYNAMIC_DISPATCH(bin_doubles_impl)(edges, numbers, bins);
}

void bin_numbers(std::span<const double> edges, std::span<const float> numbers, uint8_t* bins) {
  HWY_DYNAMIC_DISPATCH(bin_floats_impl)(edges, numbers, bins);
}
}  // namespace headrace
#endif
