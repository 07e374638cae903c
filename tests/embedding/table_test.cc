#include <atomic>
#include <numeric>
#include <set>
#include <thread>

#include "embedding/table_snapshot.h"
#include "support/checks.h"
#include "support/simulated_file_system.h"
#include "support/temp_folder.h"

namespace headrace::test {
namespace {

std::vector<int64_t> keys_below(size_t count) {
  std::vector<int64_t> keys(count);
  std::iota(keys.begin(), keys.end(), 0);
  return keys;
}

void train(EmbeddingTable& table, uint64_t seed, size_t count, size_t range) {
  Draws draws(seed);
  std::vector<int64_t> keys(count);
  std::vector<float> gradients(count * table.options().dim);
  for (int64_t& key : keys) key = static_cast<int64_t>(draws.below(1 + draws.below(range)));
  for (float& value : gradients) value = static_cast<float>(draws.between(-1, 1));
  table.apply_gradients(keys, gradients);
}

// Of the size, the step and the rows, both plain and pooled.
uint64_t digest(const EmbeddingTable& table, size_t range) {
  const std::vector<int64_t> keys = keys_below(range);
  const std::vector<int64_t> offsets = {0, 3, 3, static_cast<int64_t>(range)};
  const size_t dim = table.options().dim;
  std::vector<float> rows((range + 3) * dim);
  table.lookup(keys, std::span(rows).first(range * dim));
  table.lookup_pooled(keys, {offsets, {}, Combiner::kSqrtN}, std::span(rows).last(3 * dim));
  return hash_bytes({reinterpret_cast<const char*>(rows.data()), rows.size() * sizeof(float)},
                    combine(table.size(), table.step()));
}

TEST(EmbeddingTable, EveryInstructionSetAndThreadCountGivesTheSameBits) {
  using namespace optimizers;
  for (const Optimizer& optimizer :
       std::vector<Optimizer>{SGD(), Adagrad(), RowwiseAdagrad(), Adam(), FTRL{.l1 = 0.3}}) {
    for (const char* dtype : {"float32", "float16", "bfloat16"}) {
      std::set<uint64_t> digests;
      int threads = 0;
      on_every_simd([&] {
        EmbeddingResources resources;
        resources.threads = ++threads;
        EmbeddingTable table(
            {.dim = 23, .value_dtype = dtype, .optimizer = optimizer, .initializer = "normal"},
            resources);
        for (uint64_t step = 0; step < 2; ++step) train(table, step, 13'000, 3000);
        digests.insert(digest(table, 4000));
      });
      EXPECT_EQ(digests.size(), 1U) << optimizer.index() << dtype;
    }
  }
}

// Snapshots hold no unseen rows, and shards are found again by their keys, so neither may change.
TEST(EmbeddingTable, UnseenRowsAndShardsAreThoseOfVersionOne) {
  EXPECT_EQ(to_hex(digest(EmbeddingTable({.dim = 5, .seed = 1}), 100)), "1c4586d6f3c640f9");
  EXPECT_EQ(to_hex(digest(EmbeddingTable({.dim = 5, .initializer = "normal"}), 100)),
            "3ab1f45e861a655b");
  std::vector<int32_t> shards(4);
  EmbeddingTable::shard_of(keys_below(4), 1000, shards);
  EXPECT_EQ(shards, (std::vector<int32_t>{883, 255, 396, 145}));
}

TEST(EmbeddingTable, ThreadsSeeWholeWritesWhileItGrowsSpillsAndIsSaved) {
  const TempFolder folder;
  EmbeddingResources resources;
  resources.memory = "32MiB";
  EmbeddingTable table({.dim = 256, .initializer = "zeros"}, resources);
  const std::vector<int64_t> watched = keys_below(200);
  std::atomic<bool> done = false;
  const auto check = [&](const EmbeddingTable& seen) {
    std::vector<float> rows(watched.size() * 256);
    seen.lookup(watched, rows);
    EXPECT_EQ(std::ranges::count(rows, rows[0]), std::ssize(rows));
  };
  std::vector<std::jthread> others(2);
  for (std::jthread& other : others) {
    other = std::jthread([&] {
      while (!done) check(table);
    });
  }
  others.emplace_back([&] {
    for (int i = 0; i < 4; ++i) {
      table.save(folder / "t");
      check(EmbeddingTable::load(folder / "t"));
    }
  });
  for (int64_t round = 1; round <= 30; ++round) {
    std::vector<int64_t> keys = watched;
    for (int64_t i = 0; i < 500; ++i) keys.push_back(round * 1000 + i);
    table.accum(keys, std::vector<float>(keys.size() * 256, 1));
  }
  done = true;
  others.clear();
  EXPECT_EQ(table.size(), 200U + 30 * 500);
}

// Returns whether the fault was met.
bool save_through_fault(uint64_t operation, Fault fault, uint64_t seed) {
  const auto files = std::make_shared<SimulatedFileSystem>();
  const EmbeddingOptions options{
      .dim = 3, .optimizer = optimizers::Adam(), .min_count = 2, .max_size = 150};
  const auto make = [&] {
    return EmbeddingTable(std::make_shared<Table>(options, EmbeddingResources(), files));
  };
  const auto digest_of = [](const EmbeddingTable& a, const EmbeddingTable& b) {
    return combine(digest(a, 400), digest(b, 400));
  };
  EmbeddingTable users = make();
  EmbeddingTable items = make();
  std::vector<uint64_t> digests = {digest_of(users, items)};
  size_t saved = 0;
  const Outcome outcome = files->run(operation, fault, seed, [&] {
    TableCheckpoint checkpoint("run", {{"users", users}, {"items", items}});
    for (size_t save = 1; save <= 4; ++save) {
      train(users, save, save == 1 ? 900 : 40, 400);
      train(items, save + 9, 300, 400);
      digests.push_back(digest_of(users, items));
      checkpoint.save({{"save", std::to_string(save)}}, save != 3);
      saved = save;
    }
  });
  for (const bool cut : {false, true}) {
    if (cut) files->cut_power(seed);
    const EmbeddingTable a = make();
    const EmbeddingTable b = make();
    const auto extras = TableCheckpoint("run", {{"users", a}, {"items", b}}).restore();
    const size_t found = extras ? std::stoul(extras->at("save")) : 0;
    EXPECT_TRUE(found == saved || (outcome.error && found == saved + 1)) << found << " " << saved;
    EXPECT_EQ(digest_of(a, b), digests.at(found));
  }
  // The tables that met the fault can go on, and what it left behind is removed.
  TableCheckpoint("run", {{"users", users}, {"items", items}}, 1).save();
  const EmbeddingTable a = make();
  const EmbeddingTable b = make();
  TableCheckpoint("run", {{"users", a}, {"items", b}}).restore();
  EXPECT_EQ(digest_of(a, b), digest_of(users, items));
  TableCheckpoint("run", {{"users", a}, {"items", b}}, 1).save({}, false);
  EXPECT_EQ(files->list("run").size(), 3U);
  return outcome.met_fault;
}

TEST(TableCheckpoint, AFaultAtAnyOperationLeavesTheOldSaveOrTheNew) {
  testing::internal::CaptureStderr();  // A torn manifest is warned of.
  for (const Fault fault : kFaults) {
    uint64_t operation = 0;
    for (; save_through_fault(operation, fault, operation % 3) && !HasFailure(); ++operation) {
    }
    EXPECT_FALSE(HasFailure()) << "fault " << static_cast<int>(fault) << " at " << operation;
    EXPECT_GT(operation, 50U);
  }
  testing::internal::GetCapturedStderr();
}

TEST(EmbeddingTable, AFaultInScratchIsAnErrorAndNeverAWrongRow) {
  const std::vector<int64_t> keys = keys_below(3000);
  std::vector<float> rows(keys.size() * 1024);
  std::iota(rows.begin(), rows.end(), 0.0F);
  EmbeddingResources resources;
  resources.threads = 1;
  resources.memory = "30MiB";
  for (const Fault fault : {Fault::kOneError, Fault::kFull}) {
    for (uint64_t operation = 0;; ++operation) {
      const auto files = std::make_shared<SimulatedFileSystem>();
      EmbeddingTable table(
          std::make_shared<Table>(EmbeddingOptions{.dim = 1024}, resources, files));
      const Outcome outcome = files->run(operation, fault, 0, [&] { table.upsert(keys, rows); });
      std::vector<float> found(rows.size());
      try {
        if (table.size() == 0) table.upsert(keys, rows);
        table.lookup(keys, found);
        ASSERT_EQ(found, rows);
      } catch (const IoError& error) {
        ASSERT_TRUE(outcome.error && mentions(error.what(), "Restore"));
      }
      if (outcome.met_fault) continue;
      EXPECT_GT(operation, 2U);
      break;
    }
  }
}

}  // namespace
}  // namespace headrace::test
