// A forest laid out once for the calls of a server, each of which has few rows.
#pragma once

#include <span>
#include <vector>

#include "forest/flat_trees.h"

namespace headrace {

/// Thread-safe. Gives the bits that `add_trees` does.
class FewRowsScorer {
 public:
  /// `trees` must outlive it.
  FewRowsScorer(std::span<const Tree> trees, size_t outputs);

  /// Adds to `scores`, which are shaped [outputs, rows]. `bins` are shaped [rows, stride].
  void add_to(std::span<const uint8_t> bins, size_t stride, float* scores) const;

 private:
  void walk(const uint8_t* bins, float* scores, size_t stride) const;

  std::span<const Tree> trees_;
  size_t outputs_;
  // For each output. Empty if some tree cannot be laid out so.
  std::vector<std::vector<FlatTrees>> flat_;
};

}  // namespace headrace
