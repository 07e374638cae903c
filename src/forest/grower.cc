#include "forest/grower.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "forest/best_first.h"
#include "forest/route_kernels.h"

namespace headrace {
namespace {

// With more, the stages would fall out of the last-level cache, and another pass is cheaper.
constexpr size_t kMostSlots = 256;
// How far the prefetch may run ahead of the rows in use, which is well within the second cache.
constexpr size_t kLookaheadBytes = 256 * kKiB;
constexpr std::string_view kPurpose = "grow a tree";

// The most splits of one level, for the deepest that is `depth`.
size_t widest_level(const GrowOptions& options, int depth) {
  const size_t whole = size_t{1} << std::max(depth - 1, 0);
  return options.max_leaves > 0 ? std::min(whole, options.max_leaves) : whole;
}

// The candidates of two levels, and the tree with its vectors' spare capacity and a copy.
size_t bookkeeping_bytes(const BinLayout& layout, const SparseBins* sparse,
                         const GrowOptions& options) {
  const size_t groups = layout.groups + (sparse != nullptr ? sparse->groups.size() : 0);
  size_t nodes = 1;
  for (int depth = 1; depth <= options.max_depth; ++depth)
    nodes += 2 * widest_level(options, depth);
  return 2 * widest_level(options, options.max_depth) * (272 + 3 * groups * sizeof(void*)) +
         Tree::memory_bytes(3 * nodes) + Router::kMostBytes +
         (sparse != nullptr ? 48 * sparse->features() : 0);
}

size_t lane_bytes(const BinLayout& layout, const SparseBins* sparse) {
  return HistogramBuilder::memory_bytes(1, 1, layout.stride, sparse);
}

uint64_t rank_of(uint64_t key, uint64_t feature_key) { return mix(key ^ feature_key); }

// The highest `rank_of` among the `share` of the features that rank lowest; at least one does.
uint64_t rank_limit(std::vector<uint64_t> ranks, double share) {
  const auto count = std::max<int64_t>(1, std::llround(share * static_cast<double>(ranks.size())));
  std::ranges::nth_element(ranks, ranks.begin() + count - 1);
  return ranks[count - 1];
}

}  // namespace

size_t Grower::least_memory(const BinLayout& layout, const SparseBins* sparse,
                            const GrowOptions& options) {
  const size_t cells =
      std::max(layout.stride * kMaxBins, sparse != nullptr ? sparse->largest_group_cells : 0);
  return bookkeeping_bytes(layout, sparse, options) + lane_bytes(layout, sparse) +
         cells * sizeof(Sums);
}

Grower::Grower(Context& context, Tiler& tiler, std::span<const Feature> features,
               const BinnedRows& bins, const GrowOptions& options, size_t memory)
    : context_(context),
      tiler_(tiler),
      features_(features),
      bins_(bins),
      options_(options),
      nodes_(context.make_store(bins.capacity() * sizeof(NodeId))),
      bookkeeping_(context.budget().reserve(
          bookkeeping_bytes(bins.layout, bins.sparse.get(), options), kPurpose)),
      finders_(context.threads()),
      exchange_(context.comm()),
      in_tree_(features.size()) {
  // By name, so that adding or moving a column leaves the draws of the others alone.
  for (const Feature& feature : features) {
    feature_keys_.push_back(hash_bytes(feature.name + feature.detail, feature.item));
  }
  const BinLayout& layout = bins.layout;
  for (size_t group = 0; group < layout.groups; ++group) {
    first_features_.push_back(group * layout.stride);
    shapes_.emplace_back(features.subspan(first_features_.back(), layout.width(group)));
  }
  for (size_t i = 1; bins.sparse && i < bins.sparse->groups.size(); ++i) {
    const size_t* ends = &bins.sparse->groups[i - 1];
    first_features_.push_back(layout.features + ends[0]);
    shapes_.emplace_back(features.subspan(first_features_.back(), ends[1] - ends[0]), true);
  }
  const size_t size = std::ranges::max_element(shapes_, {}, &HistogramShape::size)->size();
  const Plan chosen = plan(memory - std::min(memory, bookkeeping_.bytes()));
  builder_.emplace(context.budget(), tiler.workers(), chosen.slots, layout.stride,
                   bins.sparse.get());
  histogram_memory_ = {context.budget(), chosen.histograms * size, kPurpose};
  for (size_t i = chosen.histograms; i-- > 0;) {
    free_histograms_.push_back(&histogram_memory_[i * size]);
  }
}

// Up to half goes to building many nodes in a pass, and the rest to keeping parents.
Grower::Plan Grower::plan(size_t memory) {
  const size_t histogram_bytes =
      std::ranges::max(shapes_, {}, &HistogramShape::size).size() * sizeof(int64_t);
  const size_t lane = lane_bytes(bins_.layout, bins_.sparse.get());
  tiler_.limit_workers(context_.workers_within(memory / 4, lane));
  const size_t slot_bytes = tiler_.workers() * lane + histogram_bytes;
  const size_t parents = widest_level(options_, options_.max_depth - 1);
  const size_t slots =
      std::clamp<size_t>(memory / 2 / slot_bytes, 1, std::min(parents, kMostSlots));
  const size_t kept = std::min((memory - std::min(memory, slots * slot_bytes)) / histogram_bytes,
                               parents * shapes_.size());
  // Ranks must agree on which nodes each pass builds.
  std::array least = {static_cast<int64_t>(slots), static_cast<int64_t>(kept)};
  context_.comm().allreduce(least, Reduction::kMin);
  return {static_cast<size_t>(least[0]), static_cast<size_t>(least[0] + least[1])};
}

void Grower::start_tree(const TreeGradients& gradients, uint64_t index) {
  gradients_ = &gradients;
  const auto in_units = [](double value, int unit) {
    return std::min(std::ldexp(value, -unit), 1e90);
  };
  rules_ = {.l1 = in_units(options_.l1, gradients.scale.gradient),
            .l2 = in_units(options_.l2, gradients.scale.hessian),
            .min_examples = options_.min_examples,
            .noise = gradients.noise};
  tree_ = {};
  level_begin_ = level_end_ = 0;
  pending_ = Pending::kReset;
  std::vector<uint64_t> ranks;
  ranks.reserve(feature_keys_.size());
  const uint64_t key = random_key(options_.seed, Purpose::kTreeFeatures, index);
  for (const uint64_t feature_key : feature_keys_) ranks.push_back(rank_of(key, feature_key));
  const uint64_t limit = rank_limit(ranks, options_.colsample_bytree);
  for (size_t f = 0; f < ranks.size(); ++f) in_tree_[f] = ranks[f] <= limit ? 1 : 0;
}

Grower::Candidate Grower::make_candidate(NodeId id, const Sums& sums, uint64_t key) {
  Candidate node{.id = id, .sums = sums, .key = key};
  node.histograms.resize(shapes_.size());
  if (options_.colsample_bynode < 1) {
    std::vector<uint64_t> ranks;
    for (size_t f = 0; f < features_.size(); ++f) {
      if (in_tree_[f] != 0) ranks.push_back(rank_of(key, feature_keys_[f]));
    }
    node.feature_limit = rank_limit(std::move(ranks), options_.colsample_bynode);
  }
  return node;
}

// The root's sums are not known until it is built.
bool Grower::can_split(const Candidate& node) const {
  return node.id == 0 || node.sums.rows >= 2 * options_.min_examples;
}

void Grower::set_leaf(const Candidate& node) {
  const GradientScale scale = gradients_->scale;
  const double step =
      std::ldexp(node.bounds.clamp(rules_.step(node.sums)), scale.gradient - scale.hessian);
  tree_.set_leaf(
      node.id,
      static_cast<float>(options_.learning_rate *
                         std::clamp(step, -options_.largest_step, options_.largest_step)),
      node.sums.rows);
}

Tree Grower::grow(const TreeGradients& gradients, uint64_t index) {
  start_tree(gradients, index);
  std::vector<Family> level(1);
  level[0].small = make_candidate(0, {}, random_key(options_.seed, Purpose::kNodeFeatures, index));
  level[0].parent_histograms.resize(shapes_.size());
  for (int depth = 1; !level.empty(); ++depth) {
    const bool has_next_level = depth < options_.max_depth;
    for (size_t group = 0; group < shapes_.size(); ++group) {
      const auto used =
          std::span(in_tree_).subspan(first_features_[group], shapes_[group].features());
      if (std::ranges::count(used, 1) == 0) continue;
      const std::vector<Build> builds = plan_builds(level, group);
      for (size_t first = 0; first < builds.size(); first += builder_->slots()) {
        const auto wave =
            std::span(builds).subspan(first, std::min(builder_->slots(), builds.size() - first));
        build(wave, group);
        search(wave, group);
        keep_or_release(wave, group, has_next_level);
      }
    }
    level = split_level(level, has_next_level);
  }
  return prune(tree_, choose_splits({}), node_of_);
}

std::vector<Grower::Build> Grower::plan_builds(std::vector<Family>& level, size_t group) {
  std::vector<Build> builds;
  for (Family& family : level) {
    if (int64_t* parent = std::exchange(family.parent_histograms[group], nullptr)) {
      family.large->histograms[group] = parent;
      builds.push_back({&family.small, &*family.large});
      continue;
    }
    if (can_split(family.small)) builds.push_back({&family.small});
    if (family.large) builds.push_back({&*family.large});
  }
  return builds;
}

void Grower::build(std::span<const Build> wave, size_t group) {
  SlotTable slots(level_end_, tree_.nodes().size());
  std::vector<int64_t*> histograms;
  for (const Build& build : wave) {
    slots.set(build.built->id, histograms.size());
    histograms.push_back(build.built->histograms[group] = free_histograms_.back());
    free_histograms_.pop_back();
  }
  builder_->start(shapes_[group], histograms);
  // Sparse features are filled in a few rows at a time, so then routing is a pass of its own.
  if (bins_.sparse) settle_rows();
  shapes_[group].is_sparse() ? build_sparse(slots, group) : build_dense(slots, group);
}

std::span<const NodeId> Grower::settle_rows() {
  const Pending pending = std::exchange(pending_, Pending::kNothing);
  if (pending == Pending::kNothing) return node_of_;
  const Router router(tree_, level_begin_, level_end_, bins_);
  const auto wanted = bins_.sparse_among(tree_, level_begin_, level_end_);
  tiler_.run(bins_.rows, row_bytes(bins_.layout), [&](const Tile& tile) {
    nodes_->edit<NodeId>(tile.first, tile.rows, tile.buffer, [&](NodeId* nodes) {
      if (pending == Pending::kReset) {
        std::fill_n(nodes, tile.rows, 0);
        return;
      }
      bins_.read_filled(tile, wanted, [&](const BinBlocks& bins, size_t first, size_t rows) {
        router.route(bins, 0, rows, nodes + first);
      });
    });
  });
  return node_of_;
}

void Grower::build_sparse(const SlotTable& slots, size_t group) {
  const SparseBins& sparse = *bins_.sparse;
  const size_t first_cell = sparse.first_cells[first_features_[group] - bins_.layout.features];
  tiler_.run(bins_.rows, sizeof(NodeId) + sizeof(GradientCode), [&](const Tile& tile) {
    const auto codes =
        gradients_->codes.read<GradientCode>(gradients_->first_code + tile.first, tile.rows);
    const auto nodes = nodes_->read<NodeId>(tile.first, tile.rows);
    for (size_t first = 0; first < tile.rows; first += SparseBins::kBlockRows) {
      const SparseBlock block = sparse.read(tile.first + first);
      builder_->add_sparse(tile.worker, std::min(SparseBins::kBlockRows, tile.rows - first),
                           sparse.groups.size() == 2
                               ? block.entries
                               : block.within(first_cell, first_cell + shapes_[group].cells()),
                           first_cell, nodes.get() + first, codes.get() + first, slots);
    }
  });
}

void Grower::build_dense(const SlotTable& slots, size_t group) {
  const Pending pending = std::exchange(pending_, Pending::kNothing);
  const size_t stride = bins_.layout.stride;
  std::optional<Router> router;
  if (pending == Pending::kRoute) router.emplace(tree_, level_begin_, level_end_, bins_);
  const size_t unread = pending == Pending::kRoute ? 0 : bins_.layout.row_bytes() - stride;
  tiler_.run(bins_.rows, row_bytes(bins_.layout) - unread, [&](const Tile& tile) {
    const BinBlocks all = pending == Pending::kRoute ? bins_.read(tile) : BinBlocks();
    const auto bins = all.groups.empty() ? bins_.read_group(tile, group) : all.groups[group];
    const auto codes =
        gradients_->codes.read<GradientCode>(gradients_->first_code + tile.first, tile.rows);
    Lookahead ahead{bins.get()};
    const auto add = [&](size_t first, size_t rows, const NodeId* nodes) {
      const uint8_t* next_run = bins.get() + (first + rows) * stride;
      ahead = {std::max(ahead.next, next_run),
               next_run + std::min(kLookaheadBytes, (tile.rows - first - rows) * stride)};
      builder_->add(tile.worker, rows, bins.get() + first * stride, nodes, codes.get() + first,
                    slots, ahead);
    };
    if (pending == Pending::kNothing) {
      const auto nodes = nodes_->read<NodeId>(tile.first, tile.rows);
      for (size_t first = 0; first < tile.rows; first += kRunRows) {
        add(first, std::min(kRunRows, tile.rows - first), nodes.get() + first);
      }
      return;
    }
    nodes_->edit<NodeId>(tile.first, tile.rows, tile.buffer, [&](NodeId* nodes) {
      for (size_t first = 0; first < tile.rows; first += kRunRows) {
        const size_t rows = std::min(kRunRows, tile.rows - first);
        if (pending == Pending::kReset) std::fill_n(nodes + first, rows, 0);
        if (router) router->route(all, first, rows, nodes + first);
        add(first, rows, nodes + first);
      }
    });
  });
}

void Grower::search(std::span<const Build> wave, size_t group) {
  if (context_.comm().size() == 1 && wave[0].built->id != 0) {
    // With nothing to trade, a histogram is searched while it is still in the cache.
    context_.parallel_for(wave.size(), [&](size_t i, int worker) {
      builder_->finish(i);
      search_family(wave[i], group, finders_[worker]);
    });
    return;
  }
  const size_t at_once = exchange_.most_at_once(shapes_[group]);
  for (size_t first = 0, count = 0; first < wave.size(); first += count) {
    count = std::min(at_once, wave.size() - first);
    const auto histogram = [&](size_t i) { return wave[first + i].built->histograms[group]; };
    exchange_.start(shapes_[group], first_features_[group], count);
    context_.parallel_for(count, [&](size_t i, int) {
      builder_->finish(first + i);
      exchange_.pack(i, histogram(i));
    });
    if (Candidate& root = *wave[0].built; root.id == 0 && root.sums.rows == 0) {
      root.sums = add_up_root(histogram(0), group);
    }
    exchange_.trade();
    context_.parallel_for(count, [&](size_t i, int worker) {
      exchange_.add_others(i, histogram(i));
      search_family(wave[first + i], group, finders_[worker]);
    });
  }
}

// A dense feature has seen every row.
Sums Grower::add_up_root(int64_t* histogram, size_t group) {
  Sums own;
  if (shapes_[group].is_sparse()) {
    std::mutex mutex;
    tiler_.run(bins_.rows, sizeof(GradientCode), [&](const Tile& tile) {
      const auto codes =
          gradients_->codes.read<GradientCode>(gradients_->first_code + tile.first, tile.rows);
      Sums sums;
      for (const GradientCode code : std::span(codes.get(), tile.rows))
        sums = sums + (code != kSkippedRow ? decode(code) : Sums());
      const std::scoped_lock lock(mutex);
      own = own + sums;
    });
  } else {
    own = FeatureHistogram(histogram, shapes_[group], 0).add_up();
  }
  std::array all = {own.gradient, own.hessian, own.rows};
  context_.comm().allreduce(all, Reduction::kSum);
  return {all[0], all[1], all[2]};
}

// A feature at a time, so that its cells stay in the cache throughout.
void Grower::search_family(const Build& build, size_t group, SplitFinder& finder) {
  const HistogramShape& shape = shapes_[group];
  SplitRules rules = rules_;
  for (size_t i = 0; i < shape.features(); ++i) {
    const size_t f = first_features_[group] + i;
    if (!exchange_.owns(f)) continue;
    const FeatureHistogram built(build.built->histograms[group], shape, i);
    if (shape.is_sparse()) {
      const size_t zero = bins_.sparse->zero_bins[f - bins_.layout.features];
      built.set(zero, build.built->sums - built.add_up());
    }
    make_cumulative(built);
    if (!options_.directions.empty()) rules.direction = options_.directions[f];
    for (Candidate* node : {build.built, build.derived}) {
      if (node == nullptr) continue;
      const FeatureHistogram histogram(node->histograms[group], shape, i);
      if (node == build.derived) subtract(built, histogram);
      // The feature saw the rows that the parent's split promised, or routing has a bug.
      HEADRACE_CHECK(histogram.total() == node->sums);
      if (!can_split(*node) || in_tree_[f] == 0) continue;
      if (rank_of(node->key, feature_keys_[f]) > node->feature_limit) continue;
      rules.bounds = node->bounds;
      finder.consider(rules, static_cast<uint32_t>(f), features_[f], histogram, node->best);
    }
  }
}

// Of equal gains the first feature wins, as it does on one rank.
void Grower::agree_on_splits(std::span<Candidate* const> nodes) {
  static_assert(std::is_trivially_copyable_v<Split>);
  const size_t at_once = std::max<size_t>(kMiB / sizeof(Split) / context_.comm().size(), 1);
  while (context_.comm().size() > 1 && !nodes.empty()) {
    const auto some = nodes.first(std::min(at_once, nodes.size()));
    nodes = nodes.subspan(some.size());
    std::string own;
    for (const Candidate* node : some)
      own.append(reinterpret_cast<const char*>(&node->best), sizeof(Split));
    for (const std::string& theirs : context_.comm().allgather(own)) {
      HEADRACE_CHECK(theirs.size() == own.size());
      for (size_t i = 0; i < some.size(); ++i) {
        Split other;
        theirs.copy(reinterpret_cast<char*>(&other), sizeof other, i * sizeof other);
        Split& best = some[i]->best;
        if (std::pair(other.gain, best.feature) > std::pair(best.gain, other.feature)) best = other;
      }
    }
  }
}

void Grower::keep_or_release(std::span<const Build> wave, size_t group, bool has_next_level) {
  // First those that cannot serve as parents; then others, until the next wave has room.
  for (const bool useless_only : {true, false}) {
    for (const Build& build : wave) {
      for (Candidate* node : {build.built, build.derived}) {
        if (node == nullptr || node->histograms[group] == nullptr) continue;
        if (useless_only ? !has_next_level || !can_split(*node)
                         : free_histograms_.size() < builder_->slots()) {
          free_histograms_.push_back(std::exchange(node->histograms[group], nullptr));
        }
      }
    }
  }
}

void Grower::release(std::vector<int64_t*>& histograms) {
  for (int64_t*& histogram : histograms) {
    if (histogram != nullptr) free_histograms_.push_back(std::exchange(histogram, nullptr));
  }
}

// By node: those of the tree that stay split, and the `nodes` to split now.
std::vector<bool> Grower::choose_splits(std::span<Candidate* const> nodes) const {
  const GradientScale scale = gradients_->scale;
  std::vector<double> gains;
  for (const NodeStats& stats : tree_.stats()) gains.push_back(stats.gain);
  for (const Candidate* node : nodes)
    gains[node->id] = std::ldexp(node->best.gain, 2 * scale.gradient - scale.hessian);
  if (options_.max_leaves > 0) return choose_best_first(tree_, gains, options_.max_leaves);
  std::vector<bool> chosen(gains.size());
  for (size_t i = 0; i < gains.size(); ++i) chosen[i] = gains[i] > 0;
  return chosen;
}

// The child with fewer rows comes first.
std::array<Grower::Candidate, 2> Grower::split_node(const Candidate& node) {
  const GradientScale scale = gradients_->scale;
  const Split& best = node.best;
  const NodeId left = tree_.split(node.id, best.feature, best.right,
                                  std::ldexp(best.gain, 2 * scale.gradient - scale.hessian));
  pending_ = Pending::kRoute;
  std::array children = {
      make_candidate(left, best.left_sums, combine(node.key, 0)),
      make_candidate(left + 1, node.sums - best.left_sums, combine(node.key, 1))};
  const auto bounds =
      node.bounds.divide(options_.directions.empty() ? 0 : options_.directions[best.feature],
                         rules_.step(children[0].sums), rules_.step(children[1].sums));
  for (size_t i = 0; i < 2; ++i) {
    children[i].bounds = bounds[i];
    set_leaf(children[i]);
  }
  if (children[0].sums.rows > children[1].sums.rows) std::swap(children[0], children[1]);
  return children;
}

std::vector<Grower::Family> Grower::split_level(std::vector<Family>& level, bool has_next_level) {
  std::vector<Candidate*> nodes;
  for (Family& family : level) {
    nodes.push_back(&family.small);
    if (family.large) nodes.push_back(&*family.large);
  }
  std::ranges::sort(nodes, {}, &Candidate::id);
  agree_on_splits(nodes);
  const std::vector<bool> chosen = choose_splits(nodes);
  level_begin_ = std::exchange(level_end_, tree_.nodes().size());
  std::vector<Family> next;
  for (Candidate* node : nodes) {
    set_leaf(*node);
    if (chosen[node->id]) {
      auto children = split_node(*node);
      if (has_next_level && can_split(children[1])) {
        next.push_back(
            {std::move(children[0]), std::move(children[1]), std::exchange(node->histograms, {})});
      }
    }
    release(node->histograms);
  }
  return next;
}

void Grower::add_to_scores(const Tree& tree, BlockStore& scores, uint64_t first_score) {
  if (bins_.sparse) settle_rows();
  const bool routes = pending_ == Pending::kRoute;
  const Router router(tree_, level_begin_, level_end_, bins_);
  std::vector<float> by_node;
  by_node.reserve(node_of_.size());
  for (const NodeId node : node_of_) by_node.push_back(tree.values()[node]);
  const float* values = by_node.data();
  tiler_.run(bins_.rows, row_bytes(bins_.layout), [&](const Tile& tile) {
    const BinBlocks bins = routes ? bins_.read(tile) : BinBlocks();
    const auto nodes = nodes_->read<NodeId>(tile.first, tile.rows);
    scores.edit<float>(first_score + tile.first, tile.rows, tile.buffer, [&](float* out) {
      std::array<NodeId, kRunRows> leaves;
      for (size_t first = 0; first < tile.rows; first += kRunRows) {
        const size_t rows = std::min(kRunRows, tile.rows - first);
        std::copy_n(nodes.get() + first, rows, leaves.begin());
        if (routes) router.route(bins, first, rows, leaves.data());
#pragma GCC unroll 8
        for (size_t row = 0; row < rows; ++row) out[first + row] += values[leaves[row]];
      }
    });
  });
}

}  // namespace headrace
