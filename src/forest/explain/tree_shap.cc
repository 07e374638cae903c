// Path-dependent TreeSHAP, in time that is linear in a tree's depth.
//
// On the path to a leaf of value v, let z_j be the share of the training rows that the splits on
// player j let through, and s_j be 1 if they let this row through and otherwise 0. With
// f_j(t) = z_j (1 - t) + s_j t, the leaf gives player i
//
//     v (s_i - z_i) * the integral over [0, 1] of the product of f_j(t) for j != i.
//
// That is a polynomial of a degree below the number of players on the path, so Gauss-Legendre
// quadrature with half as many points is exact. Each edge multiplies the product on the way down.
// On the way up it credits its player with the change that it made to (s - z) / f, times the sum
// over the leaves below. No step cancels digits, however deep the tree.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/error.h"
#include "forest/explain/forest_view.h"
#include "model/sample.h"

namespace headrace {
namespace {

// Rows that go through a tree together, and share the divisions. One bit each.
using RowMask = uint32_t;
constexpr size_t kBlockRows = 32;
constexpr size_t kBlocksPerThread = 32;
constexpr size_t kMostPoints = 32;

template <size_t N>
struct Quadrature {
  std::array<double, N> points;
  std::array<double, N> weights;

  // Newton's method on the Legendre polynomial. Rounding the guess hides the C library's last bits.
  Quadrature() {
    for (size_t i = 0; i < N; ++i) {
      double x = static_cast<float>(std::cos(std::numbers::pi * (i + 0.75) / (N + 0.5)));
      double slope = 0;
      for (int step = 0; step < 8; ++step) {
        double value = 1;
        double lower = 0;
        for (size_t k = 1; k <= N; ++k) {
          lower = std::exchange(value, ((2.0 * k - 1) * x * value - (k - 1.0) * lower) / k);
        }
        slope = N * (x * value - lower) / (x * x - 1);
        x -= value / slope;
      }
      points[i] = (1 + x) / 2;
      weights[i] = 1 / ((1 - x * x) * slope * slope);
    }
  }
};

// Some consecutive rows, and their values shaped [rows, players, outputs].
struct Rows {
  const BinBlocks& bins;
  size_t first = 0;
  size_t count = 0;
  double* values = nullptr;
};

template <size_t N>
class TreeWalk {
 public:
  TreeWalk(const ForestView& forest, const CoveredTree& tree, size_t depth)
      : forest_(forest),
        tree_(tree),
        products_((depth + 1) * kBlockRows),
        sums_((depth + 1) * kBlockRows * tree.width),
        paths_(forest.players().size()) {
    std::ranges::for_each(products_, [](Points& product) { product.fill(1); });
  }

  static size_t memory_bytes(size_t players, size_t width, size_t depth) {
    return (depth + 1) * (kBlockRows * (1 + width) + 8) * sizeof(Points) + players * sizeof(Path);
  }

  void add(const Rows& rows) { descend(rows, 0, 0); }

 private:
  using Points = std::array<double, N>;

  // What the splits so far have made of one player's z and s.
  struct Path {
    double share = 1;
    RowMask through = ~RowMask{0};
  };

  // By how many of the two, the player's earlier splits and then this one, let a row through.
  struct Edge {
    std::array<Points, 3> factors;
    std::array<Points, 3> credits;
  };

  static Edge edge_between(double before, double after) {
    static const Quadrature<N> kRule;
    Edge edge;
    for (size_t q = 0; q < N; ++q) {
      const double t = kRule.points[q];
      const double was = 1 / (before * (1 - t) + t);
      const double is = after * (1 - t) + t;
      edge.factors[0][q] = after / before;
      edge.factors[1][q] = after * (1 - t) * was;
      edge.factors[2][q] = is * was;
      edge.credits[0][q] = 0;
      edge.credits[1][q] = -kRule.weights[q] * was / (1 - t);
      edge.credits[2][q] = kRule.weights[q] * (before - after) * was / is;
    }
    return edge;
  }

  // Leaves in `sums_`, at `level`, the sum over the leaves below of value times product.
  void descend(const Rows& rows, size_t index, size_t level) {
    const CompactNode& node = tree_.nodes[index];
    const uint8_t* bins = rows.bins.columns[node.feature] + rows.first * rows.bins.stride;
    RowMask right = 0;
    for (size_t row = 0; row < rows.count; ++row) {
      right |= RowMask{tree_.goes_right(node, bins[row * rows.bins.stride])} << row;
    }
    std::fill_n(&sums_[level * kBlockRows * tree_.width], rows.count * tree_.width, Points{});
    follow(rows, index, node.left, ~right, level);
    follow(rows, index, node.left + 1, right, level);
  }

  void follow(const Rows& rows, size_t parent, size_t child, RowMask taken, size_t level) {
    const uint32_t player = forest_.player_of(tree_.nodes[parent].feature);
    const Path before = paths_[player];
    const Path after{before.share * tree_.covers[child] / tree_.covers[parent],
                     before.through & taken};
    const Edge edge = edge_between(before.share, after.share);
    const auto fate = [&](size_t row) {
      return (before.through >> row & 1) + (after.through >> row & 1);
    };
    Points* products = &products_[(level + 1) * kBlockRows];
    for (size_t row = 0; row < rows.count; ++row) {
      products[row] = times((products - kBlockRows)[row], edge.factors[fate(row)]);
    }
    const size_t width = tree_.width;
    Points* sums = &sums_[level * kBlockRows * width];
    Points* below = sums + kBlockRows * width;
    if (tree_.nodes[child].is_leaf()) {
      fill_leaf(tree_.values_of(tree_.nodes[child]), {products, rows.count}, below);
    } else {
      paths_[player] = after;
      descend(rows, child, level + 1);
      paths_[player] = before;
    }
    const size_t outputs = forest_.label().outputs();
    double* values = rows.values + player * outputs + tree_.first_output;
    for (size_t row = 0; row < rows.count; ++row, values += paths_.size() * outputs) {
      for (size_t k = 0; k < width; ++k, ++sums, ++below) {
        const Points sum = *below;
        values[k] += total(times(sum, edge.credits[fate(row)]));
        for (size_t q = 0; q < N; ++q) (*sums)[q] += sum[q];
      }
    }
  }

  void fill_leaf(std::span<const float> values, std::span<const Points> products, Points* sums) {
    for (size_t k = 0; k < values.size(); ++k) {
      Points value;
      value.fill(values[k] * forest_.scale());
      for (size_t row = 0; row < products.size(); ++row) {
        sums[row * values.size() + k] = times(value, products[row]);
      }
    }
  }

  static Points times(Points a, const Points& b) {
    for (size_t q = 0; q < N; ++q) a[q] *= b[q];
    return a;
  }

  static double total(const Points& a) {
    double sum = 0;
    for (size_t q = 0; q < N; q += 4) sum += (a[q] + a[q + 2]) + (a[q + 1] + a[q + 3]);
    return sum;
  }

  const ForestView& forest_;
  const CoveredTree& tree_;
  std::vector<Points> products_;  // Shaped [levels, rows].
  std::vector<Points> sums_;      // Shaped [levels, rows, width].
  std::vector<Path> paths_;       // By player.
};

size_t depths_bytes(const CompactTree& tree) { return tree.nodes.size() * sizeof(uint32_t); }

size_t depth_of(const CompactTree& tree) {
  std::vector<uint32_t> depths(tree.nodes.size());
  for (size_t i = depths.size(); i-- > 0;) {
    const CompactNode& node = tree.nodes[i];
    if (!node.is_leaf()) depths[i] = 1 + std::max(depths[node.left], depths[node.left + 1]);
  }
  return depths[0];
}

template <size_t N>
void walk_with(Context& context, const ForestView& forest, const CoveredTree& tree, size_t depth,
               const Rows& rows) {
  const size_t players = forest.players().size();
  const size_t bytes = TreeWalk<N>::memory_bytes(players, tree.width, depth);
  const int workers = context.workers_within(context.budget().available(), bytes);
  const Reservation held = context.budget().reserve(workers * bytes, "compute SHAP values");
  std::vector<std::optional<TreeWalk<N>>> walks(workers);
  context.parallel_for(divide_up(rows.count, kBlockRows), workers, [&](size_t block, int worker) {
    if (!walks[worker]) walks[worker].emplace(forest, tree, depth);
    const size_t first = block * kBlockRows;
    walks[worker]->add({rows.bins, first, std::min(kBlockRows, rows.count - first),
                        rows.values + first * players * forest.label().outputs()});
  });
}

void walk(Context& context, const ForestView& forest, const CoveredTree& tree, const Rows& rows) {
  const size_t depth = depth_of(tree);
  if (depth == 0) return;
  if (depth > 2 * kMostPoints) {
    fail<OptionError>("A tree has depth {}, and SHAP values need {} or less. Lower max_depth.",
                      depth, 2 * kMostPoints);
  }
  const size_t points = divide_up(std::min(depth, forest.players().size()), 2);
  const auto function = points <= 4    ? walk_with<4>
                        : points <= 8  ? walk_with<8>
                        : points <= 16 ? walk_with<16>
                                       : walk_with<kMostPoints>;
  function(context, forest, tree, depth, rows);
}

std::vector<double> expected_outputs(Context& context, const ForestView& forest) {
  std::vector<double> sums(forest.label().outputs());
  forest.for_each_tree(context, depths_bytes, [&](const CoveredTree& tree) {
    for (size_t i = 0; i < tree.nodes.size(); ++i) {
      for (size_t k = 0; tree.nodes[i].is_leaf() && k < tree.width; ++k) {
        sums[tree.first_output + k] +=
            tree.values_of(tree.nodes[i])[k] * tree.covers[i] / tree.covers[0];
      }
    }
  });
  for (size_t k = 0; k < sums.size(); ++k) sums[k] = forest.start(k) + forest.scale() * sums[k];
  return sums;
}

}  // namespace

ShapValues Model::shap_values(const Dataset& data, const Resources& resources) const {
  const ForestView forest =
      ForestView::of(*this, "have SHAP values", "Importances by permutation suit any model.");
  Context context(resources);
  const Dataset served = rows_to_explain(context, *this, data, {});
  Source& source = served.source();
  ShapValues out{.base = expected_outputs(context, forest)};
  for (const Player& player : forest.players()) out.features.push_back(player.title);
  const size_t row_values = out.features.size() * out.base.size();
  out.values.resize(source.num_rows() * row_values);
  if (out.values.empty() || forest.model().used_features().empty()) return out;

  context.progress().begin("Reading", source.num_rows(), "rows");
  const BinnedRows bins = forest.model().bin(context, source, {0, source.pieces().size()});
  const size_t row_bytes = bins.layout.row_bytes();
  const size_t window = std::clamp(context.budget().available() / 4 / row_bytes, kBlockRows,
                                   context.threads() * kBlocksPerThread * kBlockRows);
  const Reservation held = context.budget().reserve(window * row_bytes, "compute SHAP values");
  const size_t trees = forest.model().num_trees();
  context.progress().begin("Explaining", bins.rows, "rows");
  for (uint64_t first = 0; first < bins.rows; first += window) {
    const size_t count = std::min<uint64_t>(window, bins.rows - first);
    const BinBlocks blocks = bins.read({.first = first, .rows = count});
    size_t done = 0;
    forest.for_each_tree(context, depths_bytes, [&](const CoveredTree& tree) {
      walk(context, forest, tree, {blocks, 0, count, &out.values[first * row_values]});
      context.progress().advance(count * (done + 1) / trees - count * done / trees);
      ++done;
    });
  }
  context.progress().end();
  return out;
}

}  // namespace headrace
