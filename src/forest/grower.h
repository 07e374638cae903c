// Grows one tree, level by level, with a sequential pass over the rows for each level and group of
// features. The same code serves rows in memory, on disk and on several ranks.
//
// Of two siblings only the smaller is built; the other is its parent less that. Since this is
// exact, a parent that is dropped for lack of memory costs time and changes nothing.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "forest/gradients.h"
#include "forest/histogram_builder.h"
#include "forest/histogram_exchange.h"
#include "forest/split.h"
#include "forest/tree.h"

namespace headrace {

struct GrowOptions {
  int max_depth = 6;
  int64_t min_examples = 1;
  double l1 = 0;
  double l2 = 0;
  double learning_rate = 1;
  /// Bounds a leaf's value before the learning rate.
  double largest_step = 1e35;
  double colsample_bytree = 1;
  double colsample_bynode = 1;
  uint64_t seed = 0;
  /// If it is not 0, the tree is grown best first.
  size_t max_leaves = 0;
  /// Of `monotone_directions`.
  std::vector<int> directions;
};

class Grower {
 public:
  /// Takes at most `memory`, or the least that it needs, and limits the tiler's workers to those
  /// that it can afford. The references must outlive this.
  Grower(Context& context, Tiler& tiler, std::span<const Feature> features, const BinnedRows& bins,
         const GrowOptions& options, size_t memory);

  /// `sparse` may be null.
  static size_t least_memory(const BinLayout& layout, const SparseBins* sparse,
                             const GrowOptions& options);
  static size_t row_bytes(const BinLayout& layout) {
    return layout.row_bytes() + sizeof(NodeId) + sizeof(GradientCode);
  }

  /// Each row's node. The caller shares out its memory.
  BlockStore& store() { return *nodes_; }
  /// Makes `store` anew, for bins whose capacity has changed.
  void resize_store() { nodes_ = context_.make_store(bins_.capacity() * sizeof(NodeId)); }

  /// `index` numbers the tree, for the sampling of features. After a throw the grower is spent.
  Tree grow(const TreeGradients& gradients, uint64_t index);

  /// Takes every row to its leaf of the tree that was grown last. The result has, for each value in
  /// `store`, the node of that tree.
  std::span<const NodeId> settle_rows();

  /// Adds the tree that was grown last to the scores from `first_score` on, for every row.
  void add_to_scores(const Tree& tree, BlockStore& scores, uint64_t first_score);

 private:
  // A leaf that may be split.
  struct Candidate {
    NodeId id = 0;
    Sums sums;
    uint64_t key = 0;  // Follows from the path, for the sampling of features.
    uint64_t feature_limit = UINT64_MAX;
    StepBounds bounds;
    Split best;
    std::vector<int64_t*> histograms;  // By group; null where one was not kept.
  };

  // The two children of a split, or the root alone as `small`.
  struct Family {
    Candidate small;
    std::optional<Candidate> large;
    std::vector<int64_t*> parent_histograms;
  };

  // A histogram to build from rows, and perhaps a sibling to get by subtraction.
  struct Build {
    Candidate* built = nullptr;
    Candidate* derived = nullptr;
  };

  struct Plan {
    size_t slots;
    size_t histograms;
  };

  Plan plan(size_t memory);
  void start_tree(const TreeGradients& gradients, uint64_t index);
  Candidate make_candidate(NodeId id, const Sums& sums, uint64_t key);
  bool can_split(const Candidate& node) const;
  void set_leaf(const Candidate& node);
  std::vector<Build> plan_builds(std::vector<Family>& level, size_t group);
  void build(std::span<const Build> wave, size_t group);
  void build_dense(const SlotTable& slots, size_t group);
  void build_sparse(const SlotTable& slots, size_t group);
  void search(std::span<const Build> wave, size_t group);
  Sums add_up_root(int64_t* histogram, size_t group);
  void search_family(const Build& build, size_t group, SplitFinder& finder);
  void agree_on_splits(std::span<Candidate* const> nodes);
  void keep_or_release(std::span<const Build> wave, size_t group, bool has_next_level);
  void release(std::vector<int64_t*>& histograms);
  std::vector<bool> choose_splits(std::span<Candidate* const> nodes) const;
  std::array<Candidate, 2> split_node(const Candidate& node);
  std::vector<Family> split_level(std::vector<Family>& level, bool has_next_level);

  Context& context_;
  Tiler& tiler_;
  std::span<const Feature> features_;
  const BinnedRows& bins_;
  GrowOptions options_;
  std::vector<uint64_t> feature_keys_;
  // By group. The sparse groups follow the dense ones.
  std::vector<HistogramShape> shapes_;
  std::vector<size_t> first_features_;
  std::unique_ptr<BlockStore> nodes_;
  Reservation bookkeeping_;
  std::optional<HistogramBuilder> builder_;
  Buffer<int64_t> histogram_memory_;
  std::vector<int64_t*> free_histograms_;
  std::vector<SplitFinder> finders_;
  HistogramExchange exchange_;

  // Of the tree being grown.
  const TreeGradients* gradients_ = nullptr;
  SplitRules rules_;
  Tree tree_;  // Before it is pruned.
  std::vector<NodeId> node_of_;
  std::vector<uint8_t> in_tree_;  // By feature.
  // The nodes of the level that was split last.
  size_t level_begin_ = 0;
  size_t level_end_ = 0;
  // What the next pass must first do to `nodes_`.
  enum class Pending : uint8_t { kNothing, kReset, kRoute } pending_ = Pending::kNothing;
};

}  // namespace headrace
