// Random forests against a plain reference, on a disk that fails, on several ranks, and damaged.
#include "headrace/random_forest.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/random.h"
#include "forest/random/averaged_trees.h"
#include "forest/random/forester.h"
#include "model/learner.h"
#include "support/checks.h"
#include "support/simulated_file_system.h"
#include "support/tables.h"
#include "support/thread_ranks.h"

namespace headrace::test {
namespace {

using Numbers = std::vector<double>;
using Rows = std::vector<size_t>;

constexpr size_t kFeatures = 5;

// Numbers have few values, so that each has a bin. Weights are exact in fixed point.
TestTable make_table(size_t rows) {
  Draws draws(1);
  Numbers a, b, c, weight, amount, answer, kind;
  std::vector<std::string> city;
  const auto whole = [&](size_t limit) { return static_cast<double>(draws.below(limit)); };
  for (size_t row = 0; row < rows; ++row) {
    const double x = whole(40);
    const size_t place = draws.below(7);
    a.push_back(draws.below(8) == 0 ? NAN : x);
    b.push_back(whole(200));
    c.push_back(whole(3));
    city.push_back("c" + std::to_string(place));
    weight.push_back(whole(9) / 4);
    amount.push_back(std::floor(x / 4 + b.back() / 30 + static_cast<double>(place % 3) * 3) +
                     whole(6));
    answer.push_back(amount.back() > 13 ? 1 : 0);
    kind.push_back(std::floor(amount.back() / 6));
  }
  return {{"a", a},           {"b", b},           {"c", c},
          {"city", city},     {"weight", weight}, {"amount", amount},
          {"answer", answer}, {"kind", kind},     {"zero", Numbers(rows)}};
}

const Numbers& column(const TestTable& table, const std::string& name) {
  return std::get<Numbers>(std::ranges::find(table, name, &TestColumn::name)->values);
}

RandomForestOptions make_options(const std::string& label, int trees) {
  RandomForestOptions options;
  options.label = label;
  options.task = label == "amount" ? "regression" : "classification";
  options.features = {"a", "b", "c", "city", "zero"};
  options.weights = "weight";
  options.num_trees = trees;
  return options;
}

struct Growing {
  Dataset data;
  RandomForestOptions options;
  /// Leaves the forest only this much more than the least memory that it accepts.
  std::optional<size_t> spare;
  std::string log;

  Model fit(const std::shared_ptr<FileSystem>& files = std::make_shared<SimulatedFileSystem>(),
            const std::shared_ptr<Communicator>& comm = std::make_shared<Communicator>()) {
    std::optional<Context> context;
    Reservation taken;
    TrainResources resources;
    resources.threads = 2 - comm->rank() % 2;
    resources.memory = "256MiB";
    resources.checkpoint = "run";
    resources.checkpoint_interval = 0;
    resources.on_message = [&](std::string_view line) {
      log.append(line).append("\n");
      if (!spare || !line.starts_with("Validation:")) return;
      Budget& budget = context->budget();
      const size_t least = Forester::least_memory(kFeatures, 6, options);
      taken = budget.reserve(budget.available() - least - *spare, "");
    };
    log.clear();
    context.emplace(resources, files, comm);
    return train_in(*context, RandomForest(options), data, nullptr, resources);
  }
};

// Works on the raw values, in doubles, and tries every cut by summing its sides afresh.
class Reference {
 public:
  Reference(const TestTable& table, const RandomForestOptions& options, const TreeModel& model)
      : table_(table), options_(options), model_(model), y_(column(table, options.label)) {}

  void check(size_t index) {
    tree_ = model_.tree(index);
    std::vector<uint32_t> bits(y_.size());
    random_bits(random_key(options_.seed, Purpose::kRowSample, index), 0, bits);
    weights_ = column(table_, "weight");
    Rows rows;
    for (size_t row = 0; row < y_.size(); ++row) {
      double draws = 0;
      double chance = std::exp(-options_.subsample);
      double left = bits[row] * 0x1p-32 - chance;
      while (left > 0) {
        chance *= options_.subsample / ++draws;
        left -= chance;
      }
      weights_[row] *= draws;
      if (weights_[row] > 0) rows.push_back(row);
    }
    check_node(0, rows, 0);
  }

 private:
  double target(size_t row, size_t k) const {
    if (tree_.width == 1) return y_[row] - model_.info().label.offset;
    return y_[row] == static_cast<double>(k) ? 1 : 0;
  }

  double mean(const Rows& rows, size_t k) const {
    double sum = 0;
    double weight = 0;
    for (const size_t row : rows) {
      sum += weights_[row] * target(row, k);
      weight += weights_[row];
    }
    return sum / weight;
  }

  double error(const Rows& rows) const {
    double sum = 0;
    for (size_t k = 0; k < tree_.width; ++k) {
      const double middle = mean(rows, k);
      for (const size_t row : rows) sum += weights_[row] * std::pow(target(row, k) - middle, 2);
    }
    return sum;
  }

  template <class GoesRight>
  static std::array<Rows, 2> divide(const Rows& rows, GoesRight goes_right) {
    std::array<Rows, 2> sides;
    for (const size_t row : rows) sides[goes_right(row) ? 1 : 0].push_back(row);
    return sides;
  }

  double gain(const Rows& rows, const std::array<Rows, 2>& sides) const {
    if (std::cmp_less(std::min(sides[0].size(), sides[1].size()), options_.min_examples)) return 0;
    return error(rows) - error(sides[0]) - error(sides[1]);
  }

  double best_gain(const Rows& rows) const {
    double best = 0;
    for (const std::string& name : options_.features) {
      const Numbers& x = column(table_, name);
      for (int cut = 0; cut <= 200; ++cut) {
        for (const bool missing : {false, true}) {
          const auto goes_right = [&](size_t r) {
            return std::isnan(x[r]) ? missing : x[r] >= cut;
          };
          best = std::max(best, gain(rows, divide(rows, goes_right)));
        }
      }
    }
    return best;
  }

  void check_node(size_t at, const Rows& rows, int depth) {
    const CompactNode& node = tree_.nodes[at];
    ASSERT_EQ(tree_.facts[at].rows, rows.size());
    const double best = depth < options_.max_depth ? best_gain(rows) : 0;
    if (node.is_leaf()) {
      EXPECT_LT(best, 1e-9);
      for (size_t k = 0; k < tree_.width; ++k) {
        EXPECT_NEAR(tree_.values_of(node)[k], mean(rows, k), 1e-5);
      }
      return;
    }
    const Feature& feature = model_.features()[node.feature];
    const Numbers& x = column(table_, feature.name);
    const auto sides = divide(rows, [&](size_t row) {
      const auto below = std::ranges::lower_bound(feature.edges, x[row]) - feature.edges.begin();
      return tree_.goes_right(node, std::isnan(x[row]) ? 0 : static_cast<uint8_t>(1 + below));
    });
    EXPECT_GT(best, 0);
    EXPECT_NEAR(gain(rows, sides), best, 1e-6 * best);
    EXPECT_NEAR(tree_.facts[at].gain, best, 1e-5 * best);
    check_node(node.left, sides[0], depth + 1);
    check_node(node.left + 1, sides[1], depth + 1);
  }

  const TestTable& table_;
  const RandomForestOptions& options_;
  const TreeModel& model_;
  const Numbers& y_;
  CompactTree tree_;
  Numbers weights_;
};

const TreeModel& trees_of(const Model& model) {
  return dynamic_cast<const TreeModel&>(model.predictor());
}

TEST(RandomForest, EverySplitAndLeafIsThatOfAPlainSearch) {
  const TestTable table = make_table(1500);
  for (const char* label : {"amount", "answer", "kind"}) {
    SCOPED_TRACE(label);
    Growing job{to_dataset(table), make_options(label, 2)};
    job.options.features = {"a", "b", "c"};
    job.options.colsample_bynode = 1;
    job.options.subsample = 0.9;
    job.options.max_depth = 7;
    const Model model = job.fit();
    Reference reference(table, job.options, trees_of(model));
    for (size_t index = 0; index < 2; ++index) {
      EXPECT_GT(trees_of(model).tree(index).nodes.size(), 40);
      reference.check(index);
    }
  }
}

// The root has more rows than one histogram cell can count.
TEST(RandomForest, PassesOverTilesGrowTheTreesOfOneThread) {
  const Dataset data = to_dataset(make_table(300'000));
  for (const char* label : {"amount", "answer", "kind"}) {
    for (const int depth : {1, 12}) {
      Growing job{data, make_options(label, 2)};
      job.options.max_depth = depth;
      job.options.validation_ratio = 0.05;
      const std::string expected = job.fit().describe();
      // Enough for one thread at the tiles, and for two.
      for (const size_t spare : {size_t{0}, 8 * kMiB}) {
        job.spare = spare;
        EXPECT_EQ(job.fit().describe(), expected) << label << " at depth " << depth;
      }
    }
  }
}

TEST(RandomForest, EveryRankReturnsTheSameForest) {
  Growing alone{to_dataset(make_table(40'000)), make_options("kind", 7)};
  alone.options.max_depth = 8;
  const std::string expected = alone.fit().describe();
  run_ranks(3, [&](const std::shared_ptr<Communicator>& comm) {
    Growing job{to_dataset(make_table(40'000)), alone.options};
    EXPECT_EQ(job.fit(std::make_shared<SimulatedFileSystem>(), comm).describe(), expected);
  });
}

TEST(RandomForest, AFaultAtAnyOperationCostsOnlyTime) {
  Growing job{to_dataset(make_table(200)), make_options("answer", 5)};
  const std::string expected = job.fit().describe();
  for (const Fault fault : {Fault::kPowerCut, Fault::kBrieflyFull}) {
    size_t resumed = 0;
    for (uint64_t operation = 0, met = 1; met != 0; ++operation) {
      SCOPED_TRACE(fmt::format("fault {} at operation {}", static_cast<int>(fault), operation));
      const auto files = std::make_shared<SimulatedFileSystem>();
      met = files->run(operation, fault, operation % 3, [&] { job.fit(files); }).met_fault ? 1 : 0;
      ASSERT_EQ(job.fit(files).describe(), expected);
      resumed += mentions(job.log, "after 3 of 5 trees") ? 1 : 0;
    }
    EXPECT_GT(resumed, 0);
  }
}

TEST(RandomForest, ACheckpointAfterEveryTreeWritesEachOnlyAFewTimes) {
  Growing job{to_dataset(make_table(500)), make_options("amount", 100)};
  const auto files = std::make_shared<SimulatedFileSystem>();
  job.fit(files);
  size_t trees_written = 0;
  size_t step = 0;
  for (const std::string& line : files->trace()) {
    const size_t at = line.find("trees_");
    if (line.starts_with("create") && at != std::string::npos) {
      trees_written += ++step - std::stoul(line.substr(at + 6));
    }
  }
  EXPECT_EQ(step, 100);
  EXPECT_LT(trees_written, 700);
  EXPECT_LT(files->list("run").size(), 25);
}

// The checksums are right here, as they would be in a file that another program has written.
TEST(RandomForest, NoChangeToAStoredTreeLeadsOutsideIt) {
  Growing job{to_dataset(make_table(300)), make_options("answer", 1)};
  job.options.max_depth = 4;
  job.options.colsample_bynode = 1;
  const Model model = job.fit();
  const CompactTree intact = trees_of(model).tree(0);
  ASSERT_FALSE(intact.sets.empty());
  std::string bytes;
  model.predictor().save([&](const std::string& part, std::string_view more) {
    if (part == "trees") bytes += more;
  });
  for (size_t bit = 0; bit < 8 * (sizeof(TreeHead) + intact.nodes.size_bytes()); ++bit) {
    std::string changed = bytes;
    changed[bit / 8] = static_cast<char>(changed[bit / 8] ^ 1 << bit % 8);
    const auto file = std::make_shared<SpillFile>(nullptr);
    file->write_at(0, std::as_bytes(std::span(changed)));
    CompactTree tree;
    try {
      const TreeFile trees = TreeFile::open(file, 1);
      trees.check(0, kFeatures, true);
      tree = trees.tree(0);
    } catch (const SnapshotError&) {
      continue;
    }
    ASSERT_EQ(tree.nodes.size(), intact.nodes.size()) << bit;
    for (size_t i = 0; i < tree.nodes.size(); ++i) {
      const CompactNode& node = tree.nodes[i];
      EXPECT_LT(node.feature, kFeatures) << bit;
      EXPECT_EQ(node.left, intact.nodes[i].left) << bit;
      EXPECT_TRUE(node.test == intact.nodes[i].test || node.test < 2 * kMaxBins) << bit;
    }
  }
}

}  // namespace
}  // namespace headrace::test
