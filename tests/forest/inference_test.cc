// Every way of taking rows through trees, against a plain walk.
#include <algorithm>

#include "forest/flat_trees.h"
#include "forest/route_kernels.h"
#include "forest/scoring.h"
#include "support/checks.h"

namespace headrace::test {
namespace {

constexpr size_t kFirstRightAtTheEdges[] = {1, 2, 127, 128, 129, 255, 256};

BinSet random_set(Draws& draws, bool allows_sets) {
  BinSet set;
  if (allows_sets && draws.below(3) == 0) {
    for (uint32_t& word : set.words) word = static_cast<uint32_t>(draws.bits());
    return set;
  }
  const size_t first =
      draws.below(4) == 0 ? kFirstRightAtTheEdges[draws.below(7)] : 60 + draws.below(140);
  for (size_t bin = first; bin < kMaxBins; ++bin) set.add(bin);
  if (draws.below(2) == 0) set.add(kMissingBin);
  return set;
}

Tree random_tree(Draws& draws, size_t features, int depth, bool allows_sets) {
  Tree tree;
  std::vector<int> depths = {0};
  for (size_t i = 0; i < depths.size(); ++i) {
    const auto id = static_cast<NodeId>(i);
    tree.set_leaf(id, static_cast<float>(draws.between(-1, 1)), i);
    if (depths[i] == depth || (depths[i] > 1 && draws.below(8) == 0)) continue;
    tree.split(id, static_cast<uint32_t>(draws.below(features)), random_set(draws, allows_sets), 1);
    depths.resize(depths.size() + 2, depths[i] + 1);
  }
  EXPECT_EQ(tree.depth(), depths.back());
  return tree;
}

struct Sample {
  Sample(size_t rows, size_t features, uint64_t seed)
      : draws(seed), bins{BinLayout(features), rows} {
    std::vector<uint8_t> bytes(rows * bins.layout.row_bytes());
    for (uint8_t& byte : bytes) {
      const size_t choice = draws.below(10);
      byte = static_cast<uint8_t>(choice == 0 ? kMissingBin : choice == 1 ? 255 : draws.bits());
    }
    bins.store = context.make_store(bytes.size());
    bins.store->keep_in_memory(bytes.size());
    bins.store->write(0, bytes.size(), bytes.data());
    blocks = bins.read({.rows = rows});
    for (int depth = 0; depth <= 11; ++depth) {
      for (const bool sets : {false, true}) {
        trees.push_back(random_tree(draws, features, depth, sets));
      }
    }
  }

  size_t plain_walk(const Tree& tree, size_t row, size_t steps = 100) const {
    size_t at = 0;
    for (; steps > 0 && !tree.is_leaf(at); --steps) {
      const Node& node = tree.nodes()[at];
      at = node.left + node.right.has(blocks.columns[node.feature][row * blocks.stride]);
    }
    return at;
  }

  void add_plainly(const Tree& tree, float* scores) const {
    for (size_t row = 0; row < bins.rows; ++row)
      scores[row] += tree.values()[plain_walk(tree, row)];
  }

  Context context{Resources{2, "1GiB", "", true}};
  Draws draws;
  BinnedRows bins;
  BinBlocks blocks;
  std::vector<Tree> trees;
};

template <class Check>
void for_each_sample(Check check) {
  for (const size_t features : {1, 7, 28, 40, 85}) {
    for (const size_t rows : {1, 15, 64, 257, 2311}) {
      SCOPED_TRACE(fmt::format("{} rows of {} features", rows, features));
      Sample sample(rows, features, rows + features);
      on_every_simd([&] { check(sample, rows); });
    }
  }
}

TEST(Inference, WalkTreeReachesThePlainLeaf) {
  for_each_sample([](const Sample& sample, size_t rows) {
    std::vector<float> expected(rows + 1);
    std::vector<float> found(rows + 1);
    for (const Tree& tree : sample.trees) {
      sample.add_plainly(tree, expected.data());
      walk_tree(tree, sample.blocks, 0, rows / 3, found.data());
      walk_tree(tree, sample.blocks, rows / 3, rows - rows / 3, &found[rows / 3]);
    }
    EXPECT_EQ(found, expected);
  });
}

TEST(Inference, TheRouterTakesEachRowOneStep) {
  for_each_sample([](const Sample& sample, size_t rows) {
    for (const Tree& tree : sample.trees) {
      std::vector<NodeId> nodes(rows);
      size_t begin = 0;
      size_t end = 1;
      for (size_t steps = 1; begin < end; ++steps) {
        // For a long table it takes more time to prepare.
        const BinnedRows like{sample.bins.layout, steps % 2 == rows % 2 ? rows : 1U << 30};
        const Router router(tree, begin, end, like);
        router.route(sample.blocks, 0, rows / 3, nodes.data());
        router.route(sample.blocks, rows / 3, rows - rows / 3, &nodes[rows / 3]);
        for (size_t row = 0; row < rows; ++row) {
          ASSERT_EQ(nodes[row], sample.plain_walk(tree, row, steps)) << "row " << row;
        }
        size_t children = 0;
        for (; begin < end; ++begin) children += tree.is_leaf(begin) ? 0 : 2;
        end += children;
      }
    }
  });
}

TEST(Inference, FlatTreesGiveTheBitsOfAPlainWalk) {
  if (!FlatTrees::is_supported()) GTEST_SKIP() << "This CPU lacks the vectors.";
  for_each_sample([](const Sample& sample, size_t rows) {
    if (!FlatTrees::is_supported()) return;
    std::vector<float> expected(rows + 1);
    std::vector<float> found(rows + 1);
    FlatTrees flat;
    for (const Tree& tree : sample.trees) {
      ASSERT_EQ(flat.try_add(tree), tree.depth() <= FlatTrees::kMaxDepth);
      if (tree.depth() <= FlatTrees::kMaxDepth) sample.add_plainly(tree, expected.data());
    }
    std::vector<std::byte> room(2 * sample.bins.layout.features * FlatTrees::kBlockRows);
    flat.add_to(sample.blocks, rows, room, found.data());
    EXPECT_EQ(found, expected);
  });
}

TEST(Inference, TreesOfAnyDepthAreAddedInOrderToTheirOutputs) {
  for_each_sample([](Sample& sample, size_t rows) {
    const std::vector<float> initial = {0.5, -1, 3};
    std::vector<float> expected;
    for (const float score : initial) expected.resize(expected.size() + rows, score);
    // Deep and shallow ones take turns.
    std::vector<Tree> trees;
    for (size_t i = 0; i < 48; ++i) {
      trees.push_back(sample.trees[i * 7 % sample.trees.size()]);
      sample.add_plainly(trees.back(), &expected[i % 3 * rows]);
    }
    const auto scores = sample.context.make_store(expected.size() * sizeof(float));
    scores->keep_in_memory(scores->size());
    Tiler tiler(sample.context, 0, scoring_row_bytes(sample.bins.layout.row_bytes()));
    fill_scores(tiler, initial, rows, *scores);
    add_trees(tiler, trees, 3, sample.bins, *scores);
    const auto found = scores->read<float>(0, expected.size());
    EXPECT_EQ(std::vector(found.get(), found.get() + expected.size()), expected);
  });
}

TEST(Inference, AThresholdIsTheSameSetAsItsBins) {
  for (const bool missing : {false, true}) {
    for (size_t first = 1; first <= kMaxBins; ++first) {
      BinSet set;
      if (missing) set.add(kMissingBin);
      for (size_t bin = first; bin < kMaxBins; ++bin) set.add(bin);
      const auto threshold = set.as_threshold();
      if (missing && first == 1 && !threshold) continue;  // No split sends every bin right.
      ASSERT_TRUE(threshold) << first;
      for (size_t bin = 0; bin < kMaxBins; ++bin) {
        ASSERT_EQ((bin - threshold->turn) % 256 >= threshold->first_right, set.has(bin) != 0);
      }
      if (first < 3) continue;
      set.add(first - 2);
      EXPECT_FALSE(set.as_threshold()) << first;
    }
  }
}

}  // namespace
}  // namespace headrace::test
