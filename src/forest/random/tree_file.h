// The trees of a forest that may be larger than memory. docs/formats.md has a tree's layout.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "forest/compact_tree.h"
#include "storage/records.h"

namespace headrace {

/// What a stored tree starts with. Its nodes, facts, sets and values follow.
struct TreeHead {
  uint32_t leaves = 0;
  uint32_t sets = 0;

  uint64_t nodes() const { return 2 * uint64_t{leaves} - 1; }
  /// With the head.
  uint64_t bytes(size_t width) const {
    return sizeof(TreeHead) + nodes() * (sizeof(CompactNode) + sizeof(NodeFacts)) +
           sets * sizeof(BinSet) + leaves * width * sizeof(float);
  }
};

/// Where a tree lies.
struct TreeExtent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

/// The trees may lie in any order. The const methods are thread-safe.
struct TreeFile {
  /// Finds the trees in a file that holds them one after the other. Throws SnapshotError.
  static TreeFile open(std::shared_ptr<File> file, size_t width);

  size_t size() const { return extents.size(); }
  uint64_t largest_bytes() const;
  Blob blob(size_t index) const { return {file, extents[index].offset, extents[index].size}; }
  /// Costs its size in memory while it is held.
  CompactTree tree(size_t index) const { return map(extents[index]); }
  CompactTree map(TreeExtent extent) const;
  /// Of a tree that is in memory, and stays there.
  CompactTree view(const std::byte* start) const;

  /// Throws SnapshotError unless `tree(index)` is safe to use. With `are_shares` its values must
  /// lie between 0 and 1.
  void check(size_t index, size_t features, bool are_shares) const;

  std::shared_ptr<File> file;
  size_t width = 1;
  std::vector<TreeExtent> extents;
};

}  // namespace headrace
