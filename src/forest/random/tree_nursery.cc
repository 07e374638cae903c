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

// Gives all ranks `size` bytes that `root` has at `from` in `own`, at `to` in `all`.
void share_bytes(Context& context, int root, const BlockStore& own, uint64_t from, uint64_t size,
                 BlockStore& all, uint64_t to) {
  std::vector<std::byte> piece(std::min<uint64_t>(size, kMiB));
  for (uint64_t done = 0; done < size; done += piece.size()) {
    context.check_stop();
    piece.resize(std::min<uint64_t>(piece.size(), size - done));
    if (context.comm().rank() == root) {
      const auto bytes = own.view(from + done, piece.size(), piece);
      if (bytes.data() != piece.data()) std::ranges::copy(bytes, piece.begin());
    }
    context.comm().broadcast(piece, root);
    all.write(to + done, piece.size(), piece.data());
  }
}

}  // namespace

std::vector<BlockStore*> stores_of(const LabelledRows& table) {
  return {table.targets.get(), table.weights.get(), table.held_out.get(), table.bins.store.get()};
}

LabelledRows gather_table(Context& context, const LabelledRows& own, uint64_t all_rows) {
  const BinLayout& layout = own.bins.layout;
  LabelledRows all{.bins = {layout, all_rows, context.make_store(all_rows * layout.row_bytes())},
                   .targets = context.make_store(all_rows * sizeof(float)),
                   .weights = own.weights ? context.make_store(all_rows * sizeof(float)) : nullptr,
                   .held_out = own.held_out ? context.make_store(all_rows) : nullptr};
  size_t bytes = 0;
  for (const BlockStore* store : stores_of(all)) bytes += store != nullptr ? store->size() : 0;
  context.share_memory(bytes <= context.budget().available() / 4 ? bytes : 0, stores_of(all));

  std::vector<int64_t> counts(context.comm().size());
  counts[context.comm().rank()] = static_cast<int64_t>(own.rows());
  context.comm().allreduce(counts, Reduction::kSum);
  uint64_t first = 0;
  for (int rank = 0; rank < context.comm().size(); first += counts[rank++]) {
    const uint64_t rows = counts[rank];
    const auto share = [&](const BlockStore& from, BlockStore& to, size_t width, size_t group) {
      share_bytes(context, rank, from, group * rows * width, rows * width, to,
                  (group * all_rows + first) * width);
    };
    for (size_t group = 0; group < layout.groups; ++group) {
      share(*own.bins.store, *all.bins.store, layout.stride, group);
    }
    share(*own.targets, *all.targets, sizeof(float), 0);
    if (own.weights) share(*own.weights, *all.weights, sizeof(float), 0);
    if (own.held_out) share(*own.held_out, *all.held_out, 1, 0);
  }
  return all;
}

size_t TreeNursery::least_memory(size_t features, size_t candidates, size_t outputs) {
  return kLeastTreeRoom + TiledGrower::least_memory(features, candidates, outputs);
}

TreeNursery::TreeNursery(Context& context, Tiler& tiler, const ForestRules& rules,
                         const Bagger& bagger, const LabelledRows& table, size_t trees,
                         std::vector<BlockStore*> stores)
    : context_(context),
      rules_(rules),
      bagger_(bagger),
      table_(table),
      leaf_bytes_(GrowingTree::bytes_per_leaf(rules.outputs, rules.has_categories)),
      possible_leaves_(std::min<uint64_t>(
          {uint64_t{1} << rules.max_depth, table.rows() / rules.min_examples + 1, kMostLeaves})) {
  Budget& budget = context.budget();
  std::vector<BlockStore*> all = stores_of(table);
  std::erase(all, nullptr);
  uint64_t table_bytes = 0;
  for (const BlockStore* store : all) table_bytes += store->size();
  std::erase(stores, nullptr);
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
