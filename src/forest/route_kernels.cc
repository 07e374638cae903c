#include "forest/route_kernels.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "forest/route_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

// These loops are scalar, since gathers are slower, but each target brings better shifts.
HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {

HWY_INLINE size_t step(const Node* tree, size_t at, const uint8_t* const* columns, size_t offset) {
  const Node& node = tree[at];
  return node.left + node.right.has(columns[node.feature][offset]);
}

void route_impl(const Node* HWY_RESTRICT tree, const uint8_t* const* HWY_RESTRICT columns,
                size_t offset, size_t stride, size_t rows, NodeId* HWY_RESTRICT nodes) {
#pragma GCC unroll 4
  for (size_t row = 0; row < rows; ++row, offset += stride) {
    nodes[row] = static_cast<NodeId>(step(tree, nodes[row], columns, offset));
  }
}

void add_leaf_values_impl(const Tree& tree, const BinBlocks& bins, size_t first, size_t rows,
                          const NodeId* start, int steps, float* HWY_RESTRICT scores) {
  const float* values = tree.values().data();
  std::array<NodeId, 256> nodes;
  for (size_t done = 0; done < rows; done += nodes.size()) {
    const size_t run = std::min(nodes.size(), rows - done);
    if (start != nullptr) {
      std::copy_n(start + done, run, nodes.begin());
    } else {
      nodes.fill(0);
    }
    for (int i = 0; i < steps; ++i) {
      route_impl(tree.nodes().data(), bins.columns.data(), (first + done) * bins.stride,
                 bins.stride, run, nodes.data());
    }
#pragma GCC unroll 4
    for (size_t row = 0; row < run; ++row) scores[done + row] += values[nodes[row]];
  }
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(route_impl);
HWY_EXPORT(add_leaf_values_impl);

void route(const Tree& tree, const BinBlocks& bins, size_t first, size_t rows, NodeId* nodes) {
  HWY_DYNAMIC_DISPATCH(route_impl)
  (tree.nodes().data(), bins.columns.data(), first * bins.stride, bins.stride, rows, nodes);
}

void add_leaf_values(const Tree& tree, const BinBlocks& bins, size_t first, size_t rows,
                     const NodeId* nodes, int steps, float* scores) {
  HWY_DYNAMIC_DISPATCH(add_leaf_values_impl)(tree, bins, first, rows, nodes, steps, scores);
}
}  // namespace headrace
#endif
