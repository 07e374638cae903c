#include "forest/random/tree_nursery.h"

#include <algorithm>

#include "core/text.h"

namespace headrace {
namespace {

// For a tree that grows, and for one that votes.
constexpr size_t kLeastTreeRoom = 4 * kMiB;
// They get up to one part in this many of the memory beyond the least.
constexpr size_t kTreeShare = 2;
constexpr size_t kMostLeaves = size_t{1} << 30;

}  // namespace

size_t TreeNursery::least_memory(size_t features, size_t candidates, size_t outputs) {
  return kLeastTreeRoom + TiledGrower::least_memory(features, candidates, outputs);
}

TreeNursery::TreeNursery(Context& context, Tiler& tiler, const ForestRules& rules,
                         const Bagger& bagger, const LabelledRows& table, size_t trees,
                         std::span<BlockStore* const> stores)
    : context_(context),
      rules_(rules),
      bagger_(bagger),
      table_(table),
      leaf_bytes_(GrowingTree::bytes_per_leaf(rules.outputs, rules.has_categories)),
      possible_leaves_(std::min<uint64_t>(
          {uint64_t{1} << rules.max_depth, table.rows() / rules.min_examples + 1, kMostLeaves})) {
  Budget& budget = context.budget();
  std::vector<BlockStore*> all = table.stores();
  uint64_t table_bytes = 0;
  for (const BlockStore* store : all) table_bytes += store->size();
  all.insert(all.end(), stores.begin(), stores.end());
  const auto room = [&] {
    size_t sum = budget.available();
    for (const BlockStore* store : all) sum += store->bytes_in_memory();
    return sum;
  };
  const size_t features = rules.features.size();
  const size_t least = least_memory(features, rules.candidates, rules.outputs);
  const size_t spare = room() - std::min(room(), least);
  most_leaves_ =
      std::min(possible_leaves_, (kLeastTreeRoom + spare / kTreeShare) / 2 / leaf_bytes_);
  const size_t tree_bytes = most_leaves_ * leaf_bytes_;
  const size_t rest = room() - std::min(room(), tree_bytes);

  const size_t each = tree_bytes + SubtreeGrower::memory_bytes(features, rules.candidates,
                                                               rules.outputs, table.rows());
  const size_t useful = std::min<size_t>(context.threads(), trees);
  const size_t workers = std::min<uint64_t>(useful, (rest - std::min(rest, table_bytes)) / each);
  const bool grows_apart = 2 * workers > useful && table.rows() <= SubtreeGrower::kMostRows;
  const size_t left = rest - std::min(rest, tree_bytes);
  const size_t for_tiled = std::max(left / 4 * 3, least - kLeastTreeRoom);
  context.share_memory(grows_apart ? rest - workers * each : left - std::min(left, for_tiled), all);
  mapped_tree_ = budget.reserve(tree_bytes, "hold a tree");
  for (size_t i = 0; i < (grows_apart ? workers : 1); ++i) {
    trees_.emplace_back(budget, rules, most_leaves_, [this] { refuse(); });
    if (grows_apart) growers_.emplace_back(context, rules, table.rows());
  }
  if (grows_apart) return;
  all.push_back(&tiled_.emplace(context, tiler, rules, bagger, table, for_tiled).store());
  context.share_memory(room(), all);
}

void TreeNursery::refuse() const {
  if (most_leaves_ < possible_leaves_) {
    const size_t more = (possible_leaves_ - most_leaves_) * 2 * leaf_bytes_ * kTreeShare;
    // The tiler takes a little of what is added.
    context_.budget().require(
        context_.budget().available() + more + more / 4,
        fmt::format("hold a tree of over {} leaves, which max_depth and min_examples allow",
                    format_count(most_leaves_)));
  }
  fail<OptionError>("A tree has over {} leaves. Lower max_depth, or raise min_examples.",
                    format_count(most_leaves_));
}

void TreeNursery::check_room(uint64_t tree_bytes) const {
  if (tree_bytes > mapped_tree_.bytes()) refuse();
}

size_t TreeNursery::trees_at_once() const {
  // Several small trees for each thread even out their speeds. Large ones would delay a checkpoint.
  return tiled_ ? 1 : growers_.size() * std::clamp<uint64_t>((1U << 22) / table_.rows(), 1, 4);
}

std::vector<TreeExtent> TreeNursery::grow(size_t first, size_t count, File& file) {
  std::vector<TreeExtent> extents(count);
  std::atomic<uint64_t> end = file.size();
  const auto write = [&](size_t i, GrowingTree& tree) {
    const uint64_t size = tree.head().bytes(rules_.outputs);
    extents[i] = {end.fetch_add(size), size};
    tree.write(file, extents[i].offset);
    tree.clear();
  };
  if (tiled_) {
    for (size_t i = 0; i < count; ++i) {
      tiled_->grow(first + i, trees_[0]);
      write(i, trees_[0]);
    }
    return extents;
  }
  const BinBlocks bins = table_.bins.read({.rows = table_.rows()});
  context_.parallel_for(count, static_cast<int>(growers_.size()), [&](size_t i, int worker) {
    SubtreeGrower& grower = growers_[worker];
    const size_t rows = bagger_.fill(first + i, table_, 0, table_.rows(), grower.bag()).size();
    grower.grow(bins, rows, NodePlace::root(rules_, first + i), trees_[worker]);
    write(i, trees_[worker]);
  });
  return extents;
}

}  // namespace headrace
