// Grown trees against a plain reference: one row at a time, in wide numbers.
#include "forest/grower.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/random.h"
#include "support/checks.h"

namespace headrace::test {
namespace {

constexpr size_t kPlenty = 64 * kMiB;
constexpr GradientScale kScale = {-7, -8};

struct Problem {
  std::vector<Feature> features;
  std::vector<std::vector<uint8_t>> columns;
  std::vector<GradientCode> codes;
  GradientScale scale = kScale;

  void add_feature(Role role, size_t bins, std::vector<uint8_t> column) {
    features.push_back({.name = "f" + std::to_string(features.size()), .role = role});
    if (role == Role::kNumerical) features.back().edges.resize(bins - 2);
    if (role == Role::kCategorical) features.back().keys.resize(bins - 2);
    columns.push_back(std::move(column));
  }
};

std::vector<GradientCode> encode(const std::vector<float>& gradients,
                                 const std::vector<float>& hessians, GradientScale scale,
                                 double kept = 1) {
  const size_t rows = gradients.size();
  std::vector<uint32_t> draws(rows);
  std::vector<uint8_t> skip(rows);
  random_bits(1, 0, draws);
  for (size_t row = 0; row < rows; ++row) skip[row] = draws[row] > random_limit(kept) ? 1 : 0;
  random_bits(2, 0, draws);
  std::vector<GradientCode> codes(rows);
  LargestGradient largest;
  encode_gradients(rows, gradients.data(), hessians.data(), draws.data(), skip.data(), scale,
                   codes.data(), largest);
  return codes;
}

// Features of every size and role, some with missing values and some mostly of one value; and a
// few rows without weight or far beyond the range.
Problem random_problem(size_t rows, size_t features, double kept, uint64_t seed) {
  Draws draws(seed);
  Problem problem;
  std::vector<float> gradients(rows);
  std::vector<float> hessians(rows);
  for (size_t f = 0; f < features; ++f) {
    const size_t bins = std::array<size_t, 7>{256, 200, 40, 9, 3, 256, 2}[f % 7];
    const size_t least = f % 2;
    std::vector<uint8_t> column(rows);
    for (size_t row = 0; row < rows; ++row) {
      column[row] = static_cast<uint8_t>(least + draws.below(bins - least));
      if (f % 5 == 4 && draws.below(10) > 0) column[row] = 1;
      if (f % 4 == 0 && draws.below(8) == 0) column[row] = kMissingBin;
      const double wave = std::sin(7.0 * column[row] / static_cast<double>(bins) + f);
      gradients[row] += static_cast<float>(wave / std::sqrt(features));
    }
    problem.add_feature(f % 3 == 2 ? Role::kCategorical : Role::kNumerical, bins, column);
  }
  for (size_t row = 0; row < rows; ++row) {
    const double weight = row % 97 == 0 ? 0 : row % 499 == 0 ? 30 : draws.between(0.2, 1);
    gradients[row] = static_cast<float>(weight * (gradients[row] + draws.between(-1, 1)));
    hessians[row] = static_cast<float>(weight);
  }
  problem.codes = encode(gradients, hessians, kScale, kept);
  return problem;
}

GrowOptions grow_options(int max_depth, int64_t min_examples = 1, double l1 = 0, double l2 = 0) {
  return {.max_depth = max_depth,
          .min_examples = min_examples,
          .l1 = l1,
          .l2 = l2,
          .learning_rate = 0.5,
          .largest_step = 1e35,
          .colsample_bytree = 1,
          .colsample_bynode = 1,
          .seed = 0};
}

template <class T>
std::unique_ptr<BlockStore> store_of(Context& context, const std::vector<T>& items, size_t memory) {
  auto store = context.make_store(items.size() * sizeof(T));
  store->keep_in_memory(memory);
  store->write(0, items.size(), items.data());
  return store;
}

size_t plain_leaf(const Problem& problem, const Tree& tree, size_t row) {
  size_t at = 0;
  while (!tree.is_leaf(at)) {
    const Node& node = tree.nodes()[at];
    at = node.left + node.right.has(problem.columns[node.feature][row]);
  }
  return at;
}

// With no memory, every store is on disk and a pass builds one node.
Tree grow(const Problem& problem, const GrowOptions& options, size_t memory = kPlenty,
          int threads = 2) {
  Context context({threads, "1GiB", "", true});
  const size_t rows = problem.codes.size();
  const BinLayout layout(problem.features.size());
  std::vector<uint8_t> bytes(rows * layout.row_bytes());
  for (size_t f = 0; f < layout.features; ++f) {
    for (size_t row = 0; row < rows; ++row) {
      bytes[(f / layout.stride * rows + row) * layout.stride + f % layout.stride] =
          problem.columns[f][row];
    }
  }
  const BinnedRows bins{layout, rows, store_of(context, bytes, memory)};
  const auto codes = store_of(context, problem.codes, memory);
  const auto scores = store_of(context, std::vector<float>(rows + 3, 1), memory);
  Tiler tiler(context, memory, Grower::row_bytes(layout));
  const size_t available = context.budget().available();
  Grower grower(context, tiler, problem.features, bins, options, memory);
  EXPECT_LE(available - context.budget().available(),
            std::max(memory, Grower::least_memory(layout, nullptr, options)));
  grower.store().keep_in_memory(memory);
  grower.grow({*codes, 0, problem.scale, 0}, 1);  // Nothing of an earlier tree may linger.
  Tree tree = grower.grow({*codes, 0, problem.scale, 0}, 0);
  grower.add_to_scores(tree, *scores, 3);
  const auto found = scores->read<float>(3, rows);
  size_t wrong = 0;
  for (size_t row = 0; row < rows; ++row) {
    wrong += found.get()[row] != 1 + tree.values()[plain_leaf(problem, tree, row)] ? 1 : 0;
  }
  EXPECT_EQ(wrong, 0U) << "rows have another leaf's value";
  return tree;
}

std::string bytes_of(const Tree& tree) {
  ByteWriter out;
  tree.write(out);
  return out.bytes();
}

// A long double holds 64-bit whole numbers exactly.
struct Totals {
  long double gradient = 0;
  long double hessian = 0;
  int64_t rows = 0;

  void add(const Totals& other, int sign = 1) {
    gradient += sign * other.gradient;
    hessian += sign * other.hessian;
    rows += sign * other.rows;
  }
};

class Reference {
 public:
  Reference(const Problem& problem, const GrowOptions& options, const Tree& tree)
      : problem_(problem), options_(options), tree_(tree) {}

  void check() const {
    std::vector<size_t> rows;
    for (size_t row = 0; row < problem_.codes.size(); ++row) {
      if (problem_.codes[row] != kSkippedRow) rows.push_back(row);
    }
    check(0, 0, rows);
  }

 private:
  Totals of_row(size_t row) const {
    const Sums sums = decode(problem_.codes[row]);
    return {sums.gradient * gradient_unit_, sums.hessian * hessian_unit_, 1};
  }
  Totals of_rows(const std::vector<size_t>& rows) const {
    Totals totals;
    for (const size_t row : rows) totals.add(of_row(row));
    return totals;
  }
  long double step(const Totals& totals) const {
    const long double size = std::max(std::abs(totals.gradient) - options_.l1, 0.0L);
    return (totals.gradient > 0 ? -size : size) / (totals.hessian + options_.l2);
  }
  long double score(const Totals& totals) const {
    return step(totals) * step(totals) * (totals.hessian + options_.l2);
  }

  long double best_numeric_score(const std::vector<size_t>& rows, const Totals& total) const {
    long double best = 0;
    for (size_t f = 0; f < problem_.features.size(); ++f) {
      if (problem_.features[f].role != Role::kNumerical) continue;
      std::array<Totals, kMaxBins> bins;
      for (const size_t row : rows) bins[problem_.columns[f][row]].add(of_row(row));
      for (Totals left : {Totals(), bins[kMissingBin]}) {
        for (size_t bin = 0; bin < kMaxBins; ++bin) {
          if (bin > 0 && bins[bin].rows == 0) continue;
          if (bin > 0) left.add(bins[bin]);
          Totals right = total;
          right.add(left, -1);
          if (std::min(left.rows, right.rows) < options_.min_examples) continue;
          if (left.hessian == 0 || right.hessian == 0) continue;
          best = std::max(best, score(left) + score(right));
        }
      }
    }
    return best;
  }

  void check(size_t id, int depth, const std::vector<size_t>& rows) const {
    const Totals total = of_rows(rows);
    ASSERT_EQ(tree_.stats()[id].rows, rows.size()) << "node " << id;
    ASSERT_GE(total.rows, options_.min_examples) << "node " << id;
    ASSERT_FLOAT_EQ(tree_.values()[id], static_cast<float>(options_.learning_rate * step(total)));
    if (depth == options_.max_depth) {
      ASSERT_TRUE(tree_.is_leaf(id));
      return;
    }
    const long double best = best_numeric_score(rows, total) * (1 - 1e-12L);
    // A gain of a few squared units for each row may come from rounding, and does not count.
    const long double unsplit = score(total) + 4 * total.rows * gradient_unit_ * gradient_unit_ /
                                                   (total.hessian + options_.l2);
    if (tree_.is_leaf(id)) {
      ASSERT_LE(best, unsplit) << "leaf " << id << " could be split";
      return;
    }
    const Node& node = tree_.nodes()[id];
    std::array<std::vector<size_t>, 2> sides;
    for (const size_t row : rows) {
      sides[node.right.has(problem_.columns[node.feature][row])].push_back(row);
    }
    const long double chosen = score(of_rows(sides[0])) + score(of_rows(sides[1]));
    ASSERT_GE(chosen, std::max(best, score(total))) << "node " << id;
    if (problem_.features[node.feature].role == Role::kNumerical) {
      ASSERT_TRUE(node.right.as_threshold());
      ASSERT_LE(std::abs(tree_.stats()[id].gain - (chosen - unsplit)), 1e-9 * chosen);
    }
    for (size_t side = 0; side < 2 && !testing::Test::HasFatalFailure(); ++side) {
      check(node.left + side, depth + 1, sides[side]);
    }
  }

  const Problem& problem_;
  const GrowOptions& options_;
  const Tree& tree_;
  long double gradient_unit_ = std::ldexp(1.0L, problem_.scale.gradient);
  long double hessian_unit_ = std::ldexp(1.0L, problem_.scale.hessian);
};

// Also holds every instruction set, and every amount of memory, to the same tree.
Tree grow_and_check(const Problem& problem, const GrowOptions& options) {
  Tree tree = grow(problem, options);
  Reference(problem, options, tree).check();
  const std::string expected = bytes_of(tree);
  on_every_simd([&] { EXPECT_TRUE(bytes_of(grow(problem, options, kPlenty, 1)) == expected); });
  for (const size_t memory : {size_t{0}, 3 * kMiB}) {
    EXPECT_TRUE(bytes_of(grow(problem, options, memory, 3)) == expected) << memory << " bytes";
  }
  return tree;
}

TEST(Grower, ABestFirstTreeIsTheOneThatAQueueCutsFromTheWholeTree) {
  const Problem problem = random_problem(6000, 9, 0.9, 3);
  GrowOptions options = grow_options(11, 3);
  const Tree whole = grow(problem, options);
  for (const size_t leaves : {2, 7, 100}) {
    std::vector<size_t> open = {0};
    std::vector<double> expected;
    while (open.size() < leaves) {
      const auto best =
          std::ranges::max_element(open, {}, [&](size_t i) { return whole.stats()[i].gain; });
      expected.push_back(whole.stats()[*best].gain);
      const size_t left = *best = whole.nodes()[*best].left;
      open.push_back(left + 1);
    }
    options.max_leaves = leaves;
    const Tree tree = grow(problem, options, leaves == 7 ? 0 : kPlenty);
    std::vector<double> found;
    for (size_t i = 0; i < tree.nodes().size(); ++i) {
      if (!tree.is_leaf(i)) found.push_back(tree.stats()[i].gain);
    }
    std::ranges::sort(expected);
    std::ranges::sort(found);
    EXPECT_EQ(found, expected) << leaves << " leaves";
  }
}

TEST(Grower, EveryNodeMatchesTheReferenceAtAnyWidth) {
  for (const size_t features : {1, 3, 8, 13, 40, 41, 85}) {
    SCOPED_TRACE(features);
    const Problem problem = random_problem(5003, features, 0.8, features);
    EXPECT_GT(grow_and_check(problem, grow_options(5, 3, 0, 1)).leaves(), 16U);
  }
}

TEST(Grower, ManyLeavesOnFewBaggedRowsHaveNoEmptyChild) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    EXPECT_GE(grow_and_check(random_problem(1000, 6, 0.6, seed), grow_options(10)).leaves(), 128U);
  }
}

TEST(Grower, ALevelMayHaveMoreNodesThanAPassBuilds) {
  const Tree tree = grow_and_check(random_problem(9000, 4, 1, 4), grow_options(12));
  EXPECT_EQ(tree.depth(), 12);
  EXPECT_GT(tree.leaves(), 1024U);
}

TEST(Grower, PenaltiesShapeBothSplitsAndLeaves) {
  const Problem problem = random_problem(3000, 5, 1, 5);
  const size_t unpenalized = grow(problem, grow_options(6)).leaves();
  EXPECT_LT(grow_and_check(problem, grow_options(6, 1, 12, 0)).leaves(), unpenalized);
  EXPECT_LT(grow_and_check(problem, grow_options(6, 1, 0, 300)).leaves(), unpenalized);
  EXPECT_EQ(grow_and_check(problem, grow_options(6, 1, 1e9, 2)).values()[0], 0);
}

TEST(Grower, MinExamplesIsExact) {
  // Seven rows differ from the rest, in the lowest bin, in the highest, or by being missing.
  for (const Role role : {Role::kNumerical, Role::kCategorical}) {
    for (const uint8_t odd_bin : {0, 1, 3}) {
      Problem problem;
      std::vector<uint8_t> column(100, 2);
      std::vector<float> gradients(100, 1);
      std::fill_n(column.begin(), 7, odd_bin);
      std::fill_n(gradients.begin(), 7, -1);
      problem.add_feature(role, 4, column);
      problem.codes = encode(gradients, std::vector<float>(100, 1), kScale);
      EXPECT_EQ(grow_and_check(problem, grow_options(3, 7)).leaves(), 2U);
      EXPECT_EQ(grow(problem, grow_options(3, 8)).leaves(), 1U);
    }
  }
}

TEST(Grower, ManyEqualRowsAtTheEndsOfTheRangeOverflowNothing) {
  constexpr size_t kRows = 100'000;
  const auto code_of = [](int32_t size) {
    return static_cast<uint32_t>(size) << 16 | kHessianRange;
  };
  for (const int32_t size : {kGradientRange, -kGradientRange, kGradientRange + 1}) {
    std::vector<uint8_t> column(2 * kRows + 5, 255);
    Problem problem{.codes = std::vector(column.size(), code_of(size)), .scale = {0, 0}};
    std::fill_n(column.begin(), kRows, 1);
    std::fill_n(problem.codes.begin(), kRows, code_of(-size));
    problem.add_feature(Role::kNumerical, 256, std::vector<uint8_t>(column.size(), 7));
    problem.add_feature(Role::kNumerical, 256, column);
    const Tree tree = grow_and_check(problem, grow_options(2));
    ASSERT_EQ(tree.leaves(), 2U);
    EXPECT_EQ(tree.values()[1], 0.5F * size / kHessianRange);
  }
}

TEST(Grower, NoRowsOrNoWeightGiveALeafOfZero) {
  Problem problem = random_problem(300, 3, 1, 6);
  for (const GradientCode code : {kSkippedRow, GradientCode{0}}) {
    std::ranges::fill(problem.codes, code);
    const Tree tree = grow(problem, grow_options(4));
    EXPECT_EQ(tree.leaves(), 1U);
    EXPECT_EQ(tree.values()[0], 0);
  }
}

TEST(Grower, ATreeUsesOnlyItsShareOfTheFeatures) {
  const Problem problem = random_problem(2000, 85, 1, 7);
  std::set<uint32_t> ever_used;
  for (uint64_t seed = 0; seed < 6; ++seed) {
    GrowOptions options = grow_options(6);
    options.colsample_bytree = 3.0 / 85;
    options.colsample_bynode = 0.7;
    options.seed = seed;
    const Tree tree = grow(problem, options);
    EXPECT_TRUE(bytes_of(tree) == bytes_of(grow(problem, options, 0)));
    std::set<uint32_t> used;
    for (const Node& node : tree.nodes()) used.insert(node.feature);
    EXPECT_LE(used.size(), 3U);
    ever_used.merge(used);
  }
  EXPECT_GT(ever_used.size(), 8U);
}

TEST(Gradients, AnOutlierIsNeitherClippedNorFlattensTheOtherRows) {
  for (const size_t rows : {300, 1500, 5000, 50'000}) {
    SCOPED_TRACE(rows);
    std::vector<uint8_t> column(rows);
    std::vector<float> targets(rows);
    for (size_t row = 0; row < rows; ++row) {
      column[row] = static_cast<uint8_t>(1 + row % 2);
      targets[row] = row % 2 == 0 ? -0.3F : 0.7F;
    }
    column[0] = 3;
    targets[0] = 1e9;
    Context context({2, "1GiB", "", true});
    const Label label;
    const LabelledRows table{.bins = {BinLayout(1), rows},
                             .targets = store_of(context, targets, kPlenty)};
    Tiler tiler(context, kPlenty, Gradients::row_bytes(1));
    Gradients gradients(context, label, table, rows, {}, tiler.workers());
    const auto store = store_of(context, std::vector<GradientCode>(rows), kPlenty);
    gradients.compute(tiler, *store_of(context, std::vector<float>(rows), kPlenty), 0, *store);

    const auto codes = store->read<GradientCode>(0, rows);
    Problem problem{.codes = {codes.get(), codes.get() + rows},
                    .scale = gradients.of(0, *store, rows).scale};
    problem.add_feature(Role::kNumerical, 4, column);
    const Tree tree = grow_and_check(problem, grow_options(2));
    for (size_t row = 0; row < 3; ++row) {
      const float value = tree.values()[plain_leaf(problem, tree, row)];
      EXPECT_NEAR(value / targets[row], 0.5, 0.002) << "row " << row;
    }
  }
}

TEST(Gradients, CodesAreUnbiasedAndTheSameOnEveryInstructionSet) {
  constexpr size_t kRows = 40'003;
  for (const float units : {0.0F, 0.01F, -0.3F, 0.5F, 17.25F, -511.9F, 1021.7F, 1022.5F, -1023.6F,
                            1025.0F, -2047.5F, 1234567.0F, -3.3e15F}) {
    SCOPED_TRACE(units);
    const std::vector<float> gradients(kRows, units / 8);
    const std::vector<float> hessians(kRows, std::abs(units) * 4);
    const auto codes = encode(gradients, hessians, {-3, 2});
    on_every_simd([&] { EXPECT_TRUE(encode(gradients, hessians, {-3, 2}) == codes); });
    const double spacing = std::max(1.0, std::abs(units) / 512.0);
    double gradient = 0;
    double hessian = 0;
    for (const GradientCode code : codes) {
      const Sums sums = decode(code);
      ASSERT_NEAR(static_cast<double>(sums.gradient), units, spacing);
      gradient += static_cast<double>(sums.gradient) / kRows;
      hessian += static_cast<double>(sums.hessian) / kRows;
    }
    // Four standard errors.
    EXPECT_NEAR(gradient, units, 0.01 * spacing);
    EXPECT_NEAR(hessian, std::abs(units), 0.01 * spacing);
  }
}

}  // namespace
}  // namespace headrace::test
