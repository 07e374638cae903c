#include "features/bin_kernels.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/search.h"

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
  return static_cast<uint8_t>(1 + count_below(edges, number));
}

struct EdgeTree {
  size_t edges = 0;
  alignas(64) std::array<float, 256> sorted{};
  /// The level of n nodes starts at index n.
  std::array<float, 256> nodes{};
};

template <class Round>
EdgeTree make_tree(std::span<const double> edges, Round round) {
  EdgeTree tree{.edges = edges.size()};
  std::ranges::transform(edges, tree.sorted.begin(), round);
  for (size_t level = 1, step = edges.size(); level < edges.size(); level *= 2, step /= 2) {
    for (size_t i = 0; i < level; ++i) tree.nodes[level + i] = tree.sorted[i * step + step / 2 - 1];
  }
  return tree;
}

// Takes a run one level down. Level by level, many rows' steps overlap.
template <size_t kLevel>
void descend(const float* tree, size_t leaves, const float* floats, int32_t* below) {
  const hn::CappedTag<float, 16> d;
  const hn::RebindToSigned<decltype(d)> di;
  constexpr size_t kLanes = hn::MaxLanes(d);
  if constexpr (kLevel < 256 && kLanes >= 8) {
    if (kLevel >= leaves) return;
    const auto* level = reinterpret_cast<const int32_t*>(tree + kLevel);
    for (size_t i = 0; i < kRun; i += kLanes) {
      const auto at = kLevel == 1 ? hn::Zero(di) : hn::Load(di, below + i);
      const auto edge = hn::BitCast(d, lookup<(kLevel + kLanes - 1) / kLanes>(di, level, at));
      const auto is_above = hn::RebindMask(di, hn::Gt(hn::LoadU(d, floats + i), edge));
      const auto left = hn::Add(at, at);
      hn::Store(hn::IfThenElse(is_above, hn::Add(left, hn::Set(di, 1)), left), di, below + i);
    }
    descend<2 * kLevel>(tree, leaves, floats, below);
  }
}

// Turns the number of each row's leaf, of two vectors of edges, into that of the edges below it.
void count_in_leaves(const float* sorted, const float* floats, int32_t* below) {
  const hn::CappedTag<float, 16> d;
  const size_t lanes = hn::Lanes(d);
  for (size_t i = 0; i < kRun; ++i) {
    const auto x = hn::Set(d, floats[i]);
    const size_t first = 2 * lanes * below[i];
    below[i] =
        static_cast<int32_t>(first + hn::CountTrue(d, hn::Gt(x, hn::Load(d, sorted + first))) +
                             hn::CountTrue(d, hn::Gt(x, hn::Load(d, sorted + first + lanes))));
  }
}

// Searches in floats, for twice the lanes.
void bin_run(const EdgeTree& tree, const float* floats, uint8_t* bins) {
  const hn::CappedTag<float, 16> d;
  const hn::RebindToSigned<decltype(d)> di;
  const hn::Rebind<uint8_t, decltype(d)> d8;
  alignas(64) std::array<int32_t, kRun> below{};
  // With 8 lanes, a lookup in the widest level takes 16 shuffles.
  const bool counts = hn::Lanes(d) == 8 && tree.edges == 256;
  descend<1>(tree.nodes.data(), counts ? tree.edges / 16 : tree.edges, floats, below.data());
  if (counts) count_in_leaves(tree.sorted.data(), floats, below.data());
  for (size_t i = 0; i < kRun; i += hn::Lanes(d)) {
    __builtin_prefetch(floats + i + 2 * kRun);
    const auto x = hn::LoadU(d, floats + i);
    const auto bin = hn::IfThenElseZero(hn::RebindMask(di, hn::Eq(x, x)),
                                        hn::Add(hn::Load(di, &below[i]), hn::Set(di, 1)));
    hn::StoreU(hn::DemoteTo(d8, bin), d8, bins + i);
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
      bin_run(tree, floats.data(), bins + i);
      // Rounding has kept the order, but a number just above an edge may have come to equal it.
      for (size_t j = i; j < i + kRun; ++j) {
        if (bins[j] != 0 && numbers[j] > edges[bins[j] - 1]) bins[j] = exact_bin(edges, numbers[j]);
      }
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
      bin_run(tree, &numbers[i], bins + i);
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
