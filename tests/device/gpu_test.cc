#include "support/gpu.h"

#include <algorithm>
#include <fstream>
#include <numeric>
#include <thread>

#include "core/random.h"
#include "headrace/embedding_table.h"
#include "headrace/loader.h"
#include "support/checks.h"
#include "support/temp_folder.h"

namespace headrace::test {
namespace {

EmbeddingTable table_on_gpu(const EmbeddingOptions& options) {
  test_gpu();
  EmbeddingResources resources;
  resources.device = "cuda:0";
  return EmbeddingTable(options, resources);
}

TEST(Gpu, SingleDrawsAreThoseOfTheVectors) {
  std::vector<uint32_t> draws(100);
  random_bits(7, 0, draws);
  for (uint32_t i = 0; i < draws.size(); ++i) EXPECT_EQ(random_bits_at(7, i), draws[i]);
}

TEST(Gpu, ACallComesBetweenTheWorkBeforeAndAfterItOnItsStream) {
  EmbeddingTable table = table_on_gpu({.dim = 1, .initializer = "zeros"});
  table.upsert(std::vector<int64_t>{5, 6}, std::vector<float>{50, 60});
  DeviceQueue caller(test_gpu());
  const auto wanted = to_gpu<int64_t>(caller, {6, 5});
  const auto keys = to_gpu<int64_t>(caller, {0, 0});
  const auto rows = to_gpu<float>(caller, {-1, -1});

  caller.copy(keys.data(), wanted.data(), 2);
  table.on_stream(caller.stream()).lookup(keys.span(), rows.span());
  caller.fill(keys.span(), 0);
  EXPECT_EQ(to_host(caller, rows), (std::vector<float>{60, 50}));

  caller.copy(keys.data(), wanted.data(), 2);
  table.on_stream(caller.stream()).accum(keys.span(), rows.span());
  // This waits for the table's stream alone.
  std::vector<float> sums(2);
  table.lookup(std::vector<int64_t>{5, 6}, sums);
  EXPECT_EQ(sums, (std::vector<float>{100, 120}));
}

TEST(Gpu, CallsOnTwoStreamsTakeEffectInTheOrderInWhichTheyWereMade) {
  EmbeddingTable table = table_on_gpu({.dim = 1, .initializer = "zeros"});
  DeviceQueue reader(test_gpu());
  DeviceQueue writer(test_gpu());
  const auto keys = to_gpu<int64_t>(writer, {3});
  const auto ones = to_gpu<float>(writer, {1});
  const auto seen = to_gpu<float>(reader, {-1, -1, -1});
  for (size_t i = 0; i < 3; ++i) {
    table.on_stream(reader.stream()).lookup(keys.span(), seen.span().subspan(i, 1));
    table.on_stream(writer.stream()).accum(keys.span(), ones.span());
  }
  writer.wait();
  EXPECT_EQ(to_host(reader, seen), (std::vector<float>{0, 1, 2}));
}

TEST(Gpu, ThreadsSeeWholeWritesWhileATableGrowsAndIsSaved) {
  const TempFolder folder;
  EmbeddingTable table = table_on_gpu({.dim = 40, .initializer = "zeros"});
  std::vector<int64_t> watched(100);
  std::iota(watched.begin(), watched.end(), 0);
  const auto check = [&](const EmbeddingTable& seen) {
    std::vector<float> rows(watched.size() * 40);
    seen.lookup(watched, rows);
    EXPECT_EQ(std::ranges::count(rows, rows[0]), std::ssize(rows));
  };
  {
    const std::jthread reader([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) check(table);
    });
    const std::jthread saver([&] {
      for (int i = 0; i < 4; ++i) {
        table.save(folder / "t");
        check(EmbeddingTable::load(folder / "t"));
      }
    });
    for (int64_t round = 1; round <= 20; ++round) {
      std::vector<int64_t> keys = watched;
      for (int64_t i = 0; i < 500; ++i) keys.push_back(round * 1000 + i);
      table.accum(keys, std::vector<float>(keys.size() * 40, 1));
    }
  }
  EXPECT_EQ(table.size(), 100U + 20 * 500);
}

TEST(Gpu, ADroppedBatchStaysUntilItsStreamHasReadIt) {
  const TempFolder folder;
  std::string text = "x\n";
  for (int i = 0; i < 40; ++i) text += std::to_string(i) + "\n";
  std::ofstream(folder / "t.csv") << text;
  DeviceQueue trainer(test_gpu());
  const auto seen = trainer.allocate<int64_t>(40, "test");
  LoaderResources resources;
  resources.quiet = true;
  resources.device = "cuda:0";
  Loader loader(Dataset(folder / "t.csv"), {.batch_size = 4, .dtypes = {"x:int64"}}, resources);
  loader.start();
  for (int64_t* next = seen.data(); const auto batch = loader.next(); next += 4) {
    const Tensor& x = batch->features.at(0);
    ASSERT_EQ(x.device, 0);
    use_on_stream(x, trainer.stream());
    trainer.copy(next, static_cast<const int64_t*>(x.data.get()), 4);
  }
  std::vector<int64_t> expected(40);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(to_host(trainer, seen), expected);
}

}  // namespace
}  // namespace headrace::test
