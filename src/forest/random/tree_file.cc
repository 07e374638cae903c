#include "forest/random/tree_file.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace headrace {
namespace {

constexpr int kMostDepth = 63;

static_assert(sizeof(CompactNode) == 12 && sizeof(NodeFacts) == 8 && sizeof(BinSet) == 32);

void expect(const File& file, bool condition, std::string_view otherwise) {
  if (!condition) fail<SnapshotError>("{} is not valid: {}.", file.name(), otherwise);
}

template <class T>
std::span<const T> take(const std::byte*& next, size_t count) {
  return {reinterpret_cast<const T*>(std::exchange(next, next + count * sizeof(T))), count};
}

}  // namespace

TreeFile TreeFile::open(std::shared_ptr<File> file, size_t width) {
  TreeFile trees{std::move(file), width};
  const File& in = *trees.file;
  for (uint64_t offset = 0, end = in.size(); offset < end; offset += trees.extents.back().size) {
    TreeHead head;
    expect(in, sizeof head <= end - offset, "it ends too soon");
    in.read_at(offset, std::as_writable_bytes(std::span(&head, 1)));
    expect(in, head.leaves > 0 && head.leaves < CompactNode::kFirstLeaf, "a tree has no leaves");
    expect(in, head.bytes(width) <= end - offset, "a tree is longer than the file");
    trees.extents.push_back({offset, head.bytes(width)});
  }
  return trees;
}

uint64_t TreeFile::largest_bytes() const {
  return extents.empty() ? 0 : std::ranges::max(extents, {}, &TreeExtent::size).size;
}

CompactTree TreeFile::map(TreeExtent extent) const {
  auto bytes = file->map(extent.offset, extent.size);
  CompactTree tree = view(bytes.get());
  tree.owner = std::move(bytes);
  return tree;
}

CompactTree TreeFile::view(const std::byte* start) const {
  const TreeHead head = take<TreeHead>(start, 1)[0];
  return {.nodes = take<CompactNode>(start, head.nodes()),
          .facts = take<NodeFacts>(start, head.nodes()),
          .sets = take<BinSet>(start, head.sets),
          .values = take<float>(start, head.leaves * width),
          .width = width};
}

// Nodes, leaves and sets are numbered level by level, so each number has one right value.
void TreeFile::check(size_t index, size_t features, bool are_shares) const {
  const CompactTree own = tree(index);
  size_t children = 1;
  size_t leaves = 0;
  size_t sets = 0;
  int depth = 0;
  for (size_t i = 0, level_end = 1; i < own.nodes.size(); ++i) {
    if (i == level_end) {
      level_end = children;
      expect(*file, ++depth <= kMostDepth, "a tree is too deep");
    }
    const CompactNode& node = own.nodes[i];
    expect(*file, i < children, "a node has no parent");
    if (node.is_leaf()) {
      expect(*file,
             node.feature == 0 && node.left == i && node.test == CompactNode::kFirstLeaf + leaves++,
             "a leaf is out of place");
    } else {
      expect(*file, node.left == std::exchange(children, children + 2), "a child is out of place");
      expect(*file, node.feature < features, "a split uses a feature that is not there");
      expect(*file, node.test < 2 * kMaxBins || node.test == CompactNode::kFirstSet + sets++,
             "a split has no valid test");
    }
    const NodeFacts& facts = own.facts[i];
    expect(*file, facts.rows > 0 && facts.rows <= FLT_MAX && std::abs(facts.gain) <= FLT_MAX,
           "a node's rows or gain are out of range");
  }
  expect(*file, children == own.nodes.size() && sets == own.sets.size(),
         "a tree refers to nodes or sets that are not there");
  const float least = are_shares ? 0 : -FLT_MAX;
  const float most = are_shares ? 1 : FLT_MAX;
  expect(*file, std::ranges::all_of(own.values, [&](float x) { return x >= least && x <= most; }),
         "a leaf's value is out of range");
}

}  // namespace headrace
