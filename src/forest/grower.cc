#include "forest/grower.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "forest/route_kernels.h"

namespace headrace {
namespace {

// With more, the stages would fall out of the last-level cache, and another pass is cheaper.
constexpr size_t kMostSlots = 256;
// How far the prefetch may run ahead of the rows in use, which is well within the second cache.
constexpr size_t kLookaheadBytes = 256 * kKiB;
constexpr std::string_view kPurpose = "grow a tree";

// The candidates of two levels, and the tree with its vectors' spare capacity.
size_t bookkeeping_bytes(size_t groups, int max_depth) {
  return (size_t{1} << max_depth) * (256 + 3 * groups * sizeof(void*)) +
         Tree::memory_bytes(size_t{4} << max_depth);
}

uint64_t rank_of(uint64_t key, uint64_t feature_key) { return mix(key ^ feature_key); }

// The highest `rank_of` among the `share` of the features that rank lowest; at least one does.
uint64_t rank_limit(std::vector<uint64_t> ranks, double share) {
  const auto count = std::max<int64_t>(1, std::llround(share * static_cast<double>(ranks.size())));
  std::ranges::nth_element(ranks, ranks.begin() + count - 1);
  return ranks[count - 1];
}

}  // namespace

size_t Grower::least_memory(size_t features, int max_depth) {
  const BinLayout layout(features);
  return bookkeeping_bytes(layout.groups, max_depth) +
         HistogramBuilder::memory_bytes(1, 1, layout.stride) +
         layout.stride * kMaxBins * sizeof(Sums);
}

Grower::Grower(Context& context, Tiler& tiler, std::span<const Feature> features,
               const BinnedRows& bins, const GrowOptions& options, size_t memory)
    : context_(context),
      tiler_(tiler),
      features_(features),
      bins_(bins),
      options_(options),
      nodes_(context.make_store(bins.rows * sizeof(NodeId))),
      bookkeeping_(context.budget().reserve(
          bookkeeping_bytes(bins.layout.groups, options.max_depth), kPurpose)),
      finders_(context.threads()),
      exchange_(context.comm()),
      in_tree_(features.size()) {
  // By name, so that adding or moving a column leaves the draws of the others alone.
  for (const Feature& feature : features) feature_keys_.push_back(hash_bytes(feature.name));
  const BinLayout& layout = bins.layout;
  size_t size = 0;
  for (size_t group = 0; group < layout.groups; ++group) {
    shapes_.emplace_back(features.subspan(group * layout.stride, layout.width(group)));
    size = std::max(size, shapes_.back().size());
  }
  const Plan chosen = plan(memory - std::min(memory, bookkeeping_.bytes()));
  builder_.emplace(context.budget(), tiler.workers(), chosen.slots, layout.stride);
  histogram_memory_ = {context.budget(), chosen.histograms * size, kPurpose};
  for (size_t i = chosen.histograms; i-- > 0;) {
    free_histograms_.push_back(&histogram_memory_[i * size]);
  }
}

// Up to half goes to building many nodes in a pass, and the rest to keeping parents.
Grower::Plan Grower::plan(size_t memory) {
  const size_t stride = bins_.layout.stride;
  const size_t histogram_bytes =
      std::ranges::max(shapes_, {}, &HistogramShape::size).size() * sizeof(int64_t);
  const size_t lane_bytes = HistogramBuilder::memory_bytes(1, 1, stride);
  tiler_.limit_workers(context_.workers_within(memory / 4, lane_bytes));
  const size_t slot_bytes = tiler_.workers() * lane_bytes + histogram_bytes;
  const size_t parents = size_t{1} << std::max(options_.max_depth - 2, 0);
  const size_t slots =
      std::clamp<size_t>(memory / 2 / slot_bytes, 1, std::min(parents, kMostSlots));
  const size_t kept = std::min((memory - std::min(memory, slots * slot_bytes)) / histogram_bytes,
                               parents * bins_.layout.groups);
  // Ranks must agree on which nodes each pass builds.
  std::array least = {-static_cast<int64_t>(slots), -static_cast<int64_t>(kept)};
  context_.comm().allreduce(least, Reduction::kMax);
  return {static_cast<size_t>(-least[0]), static_cast<size_t>(-least[0] - least[1])};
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

float Grower::leaf_value(const Sums& sums) const {
  const GradientScale scale = gradients_->scale;
  const double step = std::ldexp(rules_.step(sums), scale.gradient - scale.hessian);
  return static_cast<float>(options_.learning_rate *
                            std::clamp(step, -options_.largest_step, options_.largest_step));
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
          std::span(in_tree_).subspan(group * bins_.layout.stride, shapes_[group].features());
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
  tree_.shrink_to_fit();
  return std::move(tree_);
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

  const Pending pending = std::exchange(pending_, Pending::kNothing);
  const size_t stride = bins_.layout.stride;
  const Router router(tree_, level_begin_, level_end_);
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
        if (pending == Pending::kRoute) router.route(all, first, rows, nodes + first);
        add(first, rows, nodes + first);
      }
    });
  });
}

void Grower::search(std::span<const Build> wave, size_t group) {
  const size_t at_once = exchange_.most_at_once(shapes_[group]);
  for (size_t first = 0, count = 0; first < wave.size(); first += count) {
    count = std::min(at_once, wave.size() - first);
    const auto histogram = [&](size_t i) { return wave[first + i].built->histograms[group]; };
    exchange_.start(shapes_[group], group * bins_.layout.stride, count);
    context_.parallel_for(count, [&](size_t i, int) {
      builder_->finish(first + i);
      exchange_.pack(i, histogram(i));
    });
    if (Candidate& root = *wave[0].built; root.id == 0 && root.sums.rows == 0) {
      root.sums = add_up_ranks({histogram(0), shapes_[group], 0});
    }
    exchange_.trade();
    context_.parallel_for(count, [&](size_t i, int worker) {
      exchange_.add_others(i, histogram(i));
      search_family(wave[first + i], group, finders_[worker]);
    });
  }
}

Sums Grower::add_up_ranks(const FeatureHistogram& feature) {
  Sums own;
  for (size_t bin = 0; bin < feature.cells; ++bin) own = own + feature[bin];
  std::array all = {own.gradient, own.hessian, own.rows};
  context_.comm().allreduce(all, Reduction::kSum);
  return {all[0], all[1], all[2]};
}

// A feature at a time, so that its cells stay in the cache throughout.
void Grower::search_family(const Build& build, size_t group, SplitFinder& finder) {
  const HistogramShape& shape = shapes_[group];
  for (size_t i = 0; i < shape.features(); ++i) {
    const size_t f = group * bins_.layout.stride + i;
    if (!exchange_.owns(f)) continue;
    const FeatureHistogram built(build.built->histograms[group], shape, i);
    make_cumulative(built);
    for (Candidate* node : {build.built, build.derived}) {
      if (node == nullptr) continue;
      const FeatureHistogram histogram(node->histograms[group], shape, i);
      if (node == build.derived) subtract(built, histogram);
      // The feature saw the rows that the parent's split promised, or routing has a bug.
      HEADRACE_CHECK(histogram.total() == node->sums);
      if (!can_split(*node) || in_tree_[f] == 0) continue;
      if (rank_of(node->key, feature_keys_[f]) > node->feature_limit) continue;
      finder.consider(rules_, static_cast<uint32_t>(f), features_[f], histogram, node->best);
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

std::vector<Grower::Family> Grower::split_level(std::vector<Family>& level, bool has_next_level) {
  std::vector<Candidate*> nodes;
  for (Family& family : level) {
    nodes.push_back(&family.small);
    if (family.large) nodes.push_back(&*family.large);
  }
  std::ranges::sort(nodes, {}, &Candidate::id);
  agree_on_splits(nodes);
  const GradientScale scale = gradients_->scale;
  level_begin_ = std::exchange(level_end_, tree_.nodes().size());
  std::vector<Family> next;
  for (Candidate* node : nodes) {
    tree_.set_leaf(node->id, leaf_value(node->sums), node->sums.rows);
    if (const Split& best = node->best; best.gain > 0) {
      const NodeId left = tree_.split(node->id, best.feature, best.right,
                                      std::ldexp(best.gain, 2 * scale.gradient - scale.hessian));
      pending_ = Pending::kRoute;
      std::array children = {
          make_candidate(left, best.left_sums, combine(node->key, 0)),
          make_candidate(left + 1, node->sums - best.left_sums, combine(node->key, 1))};
      for (const Candidate& child : children) {
        tree_.set_leaf(child.id, leaf_value(child.sums), child.sums.rows);
      }
      if (children[0].sums.rows > children[1].sums.rows) std::swap(children[0], children[1]);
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
  const bool routes = pending_ == Pending::kRoute;
  const Router router(tree, level_begin_, level_end_);
  const float* values = tree.values().data();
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
