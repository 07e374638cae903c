#include "forest/route_kernels.h"

#include <algorithm>
#include <array>

#include "core/math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "forest/route_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "core/lookup-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kMostTableVectors = 8;

// Scalar, but each target brings better shifts.
void step_rows_impl(const Node* HWY_RESTRICT tree, const BinBlocks& bins, size_t first, size_t rows,
                    NodeId* HWY_RESTRICT nodes) {
  const uint8_t* const* columns = bins.columns.data();
  const size_t stride = bins.stride;
#pragma GCC unroll 4
  for (size_t row = 0, offset = first * stride; row < rows; ++row, offset += stride) {
    const Node& node = tree[nodes[row]];
    nodes[row] = static_cast<NodeId>(node.left + node.right.has(columns[node.feature][offset]));
  }
}

// Rows of several groups are read too thinly for the hardware to foresee it.
void prefetch_rows(const Node* tree, const BinBlocks& bins, size_t first, size_t rows,
                   const NodeId* nodes) {
  const uint8_t* const* columns = bins.columns.data();
  const size_t stride = bins.stride;
#pragma GCC unroll 4
  for (size_t row = 0, offset = first * stride; row < rows; ++row, offset += stride)
    __builtin_prefetch(columns[tree[nodes[row]].feature] + offset, 0, 2);
}

// For rows that are one group wide, so that a vector's rows make a table small enough to shuffle.
// Returns how many rows it moved. From its low bits up, an entry holds the left child (16), the
// feature (6), whether missing values go right (1) and `Threshold::first_right` (9). Three short
// loops overlap their rows' work much better than one long one.
size_t step_vectors_impl(const int32_t* table, size_t begin, size_t size, const uint8_t* bins,
                         size_t stride, size_t rows, NodeId* nodes) {
  const hn::CappedTag<int32_t, 16> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  const hn::Rebind<uint16_t, decltype(d)> d16;
  constexpr size_t kLanes = hn::MaxLanes(d);
  if (kLanes < 8 || size > kMostTableVectors * kLanes) return 0;
  rows = rows / kLanes * kLanes;
  const auto bits = [&](auto v, int mask) HWY_ATTR { return hn::And(v, hn::Set(d, mask)); };
  alignas(64) std::array<int32_t, Router::kMostRows> entries;
  alignas(64) std::array<int32_t, Router::kMostRows> words;
  with_multiple<kMostTableVectors, 1>(divide_up(size, kLanes), [&](auto vectors) HWY_ATTR {
    for (size_t row = 0; row < rows; row += kLanes) {
      const auto at = hn::PromoteTo(d, hn::LoadU(d16, nodes + row));
      const auto place = hn::Sub(at, hn::Set(d, static_cast<int>(begin)));
      const auto stays = hn::Or(at, hn::Set(d, INT32_MIN));
      hn::Store(hn::IfThenElse(hn::Lt(place, hn::Zero(d)), stays, lookup<vectors>(d, table, place)),
                d, &entries[row]);
    }
  });
  with_stride(stride, [&](auto fixed) HWY_ATTR {
    const auto starts = hn::Mul(hn::Iota(d, 0), hn::Set(d, fixed / 4));
    for (size_t row = 0; row < rows; row += kLanes) {
      const auto word = hn::Add(starts, bits(hn::ShiftRight<18>(hn::Load(d, &entries[row])), 15));
      hn::Store(lookup<fixed / 4>(d, reinterpret_cast<const int32_t*>(bins + row * fixed), word), d,
                &words[row]);
    }
  });
  for (size_t row = 0; row < rows; row += kLanes) {
    const auto entry = hn::Load(d, &entries[row]);
    const auto bin = hn::Load(d, &words[row]) >> bits(hn::ShiftRight<13>(entry), 24);
    const auto turned = bits(hn::Sub(bin, bits(hn::ShiftRight<22>(entry), 1)), 255);
    const auto first_right = hn::BitCast(d, hn::ShiftRight<23>(hn::BitCast(du, entry)));
    const auto left = bits(entry, 0xFFFF);
    const auto next =
        hn::IfThenElse(hn::Lt(turned, first_right), left, hn::Add(left, hn::Set(d, 1)));
    hn::StoreU(hn::DemoteTo(d16, next), d16, nodes + row);
  }
  return rows;
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(step_rows_impl);
HWY_EXPORT(prefetch_rows);
HWY_EXPORT(step_vectors_impl);

Router::Router(const Tree& tree, size_t begin, size_t end, const BinnedRows& table)
    : tree_(tree), begin_(begin), size_(end - begin) {
  static_assert(kMaxStride <= 64);
  if (table.layout.groups != 1 || table.sparse || end > kMostTabledNodes) return;
  entries_.resize(round_up(size_, 16));
  for (size_t i = 0; i < size_; ++i) {
    const Node& node = tree.nodes()[begin + i];
    const auto threshold = node.right.as_threshold();
    if (!threshold) {
      entries_.clear();
      break;
    }
    entries_[i] = static_cast<int32_t>(node.left | node.feature << 16 | threshold->turn << 22 |
                                       threshold->first_right << 23);
  }
  if (table.rows < kFewestRowsPerTabledNode * end) return;
  next_.resize(end * kMaxBins);
  for (size_t i = 0; i < end; ++i) {
    const Node& node = tree.nodes()[i];
    features_.push_back(static_cast<uint8_t>(node.feature));
    for (size_t bin = 0; bin < kMaxBins && (i >= begin || tree.is_leaf(i)); ++bin)
      next_[i * kMaxBins + bin] = static_cast<NodeId>(node.left + node.right.has(bin));
  }
}

void Router::route(const BinBlocks& bins, size_t first, size_t rows, NodeId* nodes) const {
  for (size_t done = 0; done < rows; done += kMostRows)
    route_run(bins, first + done, std::min(kMostRows, rows - done), nodes + done);
}

void Router::route_run(const BinBlocks& bins, size_t first, size_t rows, NodeId* nodes) const {
  const size_t stride = bins.stride;
  size_t row = 0;
  if (!entries_.empty()) {
    row = HWY_DYNAMIC_DISPATCH(step_vectors_impl)(
        entries_.data(), begin_, size_, bins.columns[0] + first * stride, stride, rows, nodes);
  }
  if (!next_.empty()) {
    const uint8_t* features = features_.data();
    const NodeId* next = next_.data();
    const uint8_t* own = bins.columns[0] + (first + row) * stride;
#pragma GCC unroll 4
    for (; row < rows; ++row, own += stride)
      nodes[row] = next[nodes[row] * kMaxBins + own[features[nodes[row]]]];
    return;
  }
  if (bins.groups.size() > 1)
    HWY_DYNAMIC_DISPATCH(prefetch_rows)(tree_.nodes().data(), bins, first, rows, nodes);
  HWY_DYNAMIC_DISPATCH(step_rows_impl)(tree_.nodes().data(), bins, first + row, rows - row,
                                       nodes + row);
}

void walk_tree(const Tree& tree, const BinBlocks& bins, size_t first, size_t rows, float* scores) {
  std::array<NodeId, 256> nodes;
  for (size_t done = 0; done < rows; done += nodes.size()) {
    const size_t run = std::min(nodes.size(), rows - done);
    std::fill_n(nodes.begin(), run, 0);
    for (int level = 0; level < tree.depth(); ++level) {
      HWY_DYNAMIC_DISPATCH(step_rows_impl)(tree.nodes().data(), bins, first + done, run,
                                           nodes.data());
    }
    for (size_t row = 0; row < run; ++row) scores[done + row] += tree.values()[nodes[row]];
  }
}

}  // namespace headrace
#endif
