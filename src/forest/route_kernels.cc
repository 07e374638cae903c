#include "forest/route_kernels.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "forest/route_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "core/lookup-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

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
// feature (6), whether missing values go right (1) and `Threshold::first_right` (9).
size_t step_vectors_impl(const int32_t* sets, const int32_t* entries, size_t begin, size_t size,
                         const uint8_t* bins, size_t stride, size_t rows, NodeId* nodes) {
  const hn::ScalableTag<int32_t> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  const hn::Rebind<uint16_t, decltype(d)> d16;
  if (hn::Lanes(d) < 8) return 0;
  const auto bits = [&](auto v, int mask) HWY_ATTR { return hn::And(v, hn::Set(d, mask)); };
  const auto one = hn::Set(d, 1);
  const auto row_words = hn::Mul(hn::Iota(d, 0), hn::Set(d, static_cast<int>(stride / 4)));
  size_t row = 0;
  for (; row + hn::Lanes(d) <= rows; row += hn::Lanes(d)) {
    const auto at = hn::PromoteTo(d, hn::LoadU(d16, nodes + row));
    const auto in_level = hn::Sub(at, hn::Set(d, static_cast<int>(begin)));
    const auto place = hn::Max(in_level, hn::Zero(d));
    const auto entry = lookup(d, entries, size, place);
    const auto word =
        lookup(d, reinterpret_cast<const int32_t*>(bins + row * stride), hn::Lanes(d) * stride / 4,
               hn::Add(row_words, bits(hn::ShiftRight<18>(entry), 15)));
    const auto bin = bits(word >> bits(hn::ShiftRight<13>(entry), 24), 255);
    auto next = bits(entry, 0xFFFF);
    if (sets != nullptr) {
      const auto set =
          lookup(d, sets, 8 * size, hn::Add(hn::ShiftLeft<3>(place), hn::ShiftRight<5>(bin)));
      next = hn::Add(next, bits(set >> bits(bin, 31), 1));
    } else {
      const auto turned = bits(hn::Sub(bin, bits(hn::ShiftRight<22>(entry), 1)), 255);
      const auto first_right = hn::BitCast(d, hn::ShiftRight<23>(hn::BitCast(du, entry)));
      next = hn::IfThenElse(hn::Lt(turned, first_right), next, hn::Add(next, one));
    }
    next = hn::IfThenElse(hn::Lt(in_level, hn::Zero(d)), at, next);
    hn::StoreU(hn::DemoteTo(d16, next), d16, nodes + row);
  }
  return row;
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(step_rows_impl);
HWY_EXPORT(prefetch_rows);
HWY_EXPORT(step_vectors_impl);

Router::Router(const Tree& tree, size_t begin, size_t end)
    : tree_(tree), begin_(begin), size_(end - begin), entries_(round_up(size_, 16)) {
  static_assert(kMaxStride <= 64);
  bool has_sets = false;
  for (size_t i = 0; i < size_; ++i) {
    const Node& node = tree.nodes()[begin + i];
    entries_[i] = node.left | node.feature % 64 << 16;
    if (const auto threshold = node.right.as_threshold()) {
      entries_[i] |= threshold->turn << 22 | threshold->first_right << 23;
    } else {
      has_sets = true;
    }
  }
  sets_.resize(has_sets ? 8 * entries_.size() : 0);
  for (size_t i = 0; has_sets && i < size_; ++i) {
    static_assert(sizeof(Node::right) == 8 * sizeof(int32_t));
    std::memcpy(&sets_[8 * i], &tree.nodes()[begin + i].right, sizeof(Node::right));
  }
}

void Router::route(const BinBlocks& bins, size_t first, size_t rows, NodeId* nodes) const {
  size_t done = 0;
  if (bins.groups.size() == 1) {
    done = HWY_DYNAMIC_DISPATCH(step_vectors_impl)(
        sets_.empty() ? nullptr : sets_.data(), reinterpret_cast<const int32_t*>(entries_.data()),
        begin_, size_, bins.columns[0] + first * bins.stride, bins.stride, rows, nodes);
  } else {
    HWY_DYNAMIC_DISPATCH(prefetch_rows)(tree_.nodes().data(), bins, first, rows, nodes);
  }
  HWY_DYNAMIC_DISPATCH(step_rows_impl)(tree_.nodes().data(), bins, first + done, rows - done,
                                       nodes + done);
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
