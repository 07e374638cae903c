#include "data/loader/order.h"

#include <numeric>
#include <random>
#include <set>

#include "core/hash.h"
#include "data/reading.h"
#include "support/tables.h"

namespace headrace::test {
namespace {

using Rows = std::vector<uint64_t>;

Dataset table_with(size_t rows) { return to_dataset({{"x", std::vector<double>(rows)}}); }

// The rows of each step, picked `at_once` steps at a time.
std::vector<Rows> batches_of(const Dataset& data, const LoaderOptions& options, uint64_t epoch,
                             const Steps& steps, size_t at_once) {
  const auto order = RowOrder::make(data.source(), options, epoch);
  std::vector<Rows> batches;
  while (batches.size() < steps.size()) {
    std::vector<Step> some;
    for (size_t i = batches.size(); i < steps.size() && some.size() < at_once; ++i)
      some.push_back(steps[i]);
    const Picks picks = order->pick(some);
    for (const Block& block : picks.blocks) EXPECT_EQ(std::ranges::count(picks.runs, block.run), 1);
    size_t next = 0;
    for (const size_t end : picks.ends) {
      Rows& rows = batches.emplace_back();
      while (next < end) rows.push_back(picks.row_number(next++));
    }
  }
  return batches;
}

// The ranks' batches, side by side.
std::vector<Rows> global_batches(const Dataset& data, const LoaderOptions& options, uint64_t done,
                                 uint64_t global, int workers, size_t at_once) {
  std::vector<Rows> joined;
  for (int rank = 0; rank < workers; ++rank) {
    const Steps steps{data.source().num_rows(), done, global / workers, rank, workers};
    const std::vector<Rows> own = batches_of(data, options, 3, steps, at_once);
    if (rank == 0) joined.resize(own.size());
    EXPECT_EQ(own.size(), joined.size());
    for (size_t i = 0; i < own.size(); ++i) {
      EXPECT_LE(own[i].size(), steps.batch_size);
      joined[i].insert(joined[i].end(), own[i].begin(), own[i].end());
    }
  }
  return joined;
}

void expect_each_row_once(const std::vector<Rows>& batches, size_t count) {
  Rows all;
  for (const Rows& batch : batches) all.insert(all.end(), batch.begin(), batch.end());
  std::ranges::sort(all);
  Rows expected(count);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_TRUE(all == expected);
}

TEST(RowOrder, AnyRanksAndAnyResumeGiveTheSameBatchesAndEachRowOnce) {
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto up_to = [&](int bits) {
      return static_cast<int64_t>(1 + random() % (1U << random() % (bits + 1)));
    };
    const size_t rows = up_to(16);
    const LoaderOptions options{.shuffle = seed % 5 != 0,
                                .seed = seed,
                                .shuffle_buffer = up_to(15),
                                .shuffle_pool = up_to(16),
                                .shuffle_lanes = static_cast<int>(up_to(4))};
    const Dataset data = table_with(rows);
    const uint64_t global = 12 * up_to(8);
    const std::vector<Rows> expected = global_batches(data, options, 0, global, 1, 1000);
    expect_each_row_once(expected, rows);
    for (const int workers : {2, 3, 4, 12}) {
      ASSERT_TRUE(global_batches(data, options, 0, global, workers, up_to(6)) == expected)
          << workers;
    }
    const auto stop = expected.begin() + static_cast<ptrdiff_t>(random() % expected.size());
    std::vector<Rows> had(expected.begin(), stop);
    uint64_t done = 0;
    for (const Rows& batch : had) done += batch.size();
    ASSERT_TRUE(global_batches(data, options, done, global, 3, 5) ==
                std::vector(stop, expected.end()));
    std::ranges::copy(global_batches(data, options, done, 7 * up_to(8), 7, 9),
                      std::back_inserter(had));
    expect_each_row_once(had, rows);
  }
}

TEST(RowOrder, NoRankGoesWithoutRows) {
  for (int workers = 1; workers <= 8; ++workers) {
    for (uint64_t rows = workers; rows < 100; ++rows) {
      for (const uint64_t batch_size : {2, 3, 10}) {
        const Steps steps{rows, 0, batch_size, 0, workers};
        for (uint64_t i = 0; i < steps.size(); ++i) ASSERT_GT(steps[i].share.count, 0) << rows;
      }
    }
  }
}

TEST(RowOrder, ARankNeedsOnlyItsShareAndAPoolAtATime) {
  const Dataset data = table_with(1 << 20);
  const LoaderOptions options{.shuffle = true, .shuffle_buffer = 1 << 16, .shuffle_pool = 1 << 18};
  const Steps steps{1 << 20, 0, 256, 1, 4};
  const auto order = RowOrder::make(data.source(), options, 0);
  std::set<uint64_t> seen;
  uint64_t all = 0;
  for (uint64_t i = 0; i < steps.size(); ++i) {
    uint64_t held = 0;
    for (const RowRange& run : order->pick(std::vector{steps[i]}).runs) {
      held += run.count;
      all += seen.insert(run.first).second ? run.count : 0;
    }
    ASSERT_LE(held, (1 << 18) / 4);
  }
  EXPECT_EQ(all, (1 << 20) / 4);
}

// Saved states mean positions in this very order, so it may never change within a version.
TEST(RowOrder, IsThatOfVersionOne) {
  const auto digest = [](size_t rows, const LoaderOptions& options) {
    uint64_t hash = 0;
    for (const Rows& batch : global_batches(table_with(rows), options, 0, 1000, 1, 100)) {
      for (const uint64_t row : batch) hash = combine(hash, row);
    }
    return to_hex(hash);
  };
  EXPECT_EQ(digest(5000, {.shuffle = true, .seed = 1}), "7c0f8c61924d6e14");
  EXPECT_EQ(digest(300'001, {.shuffle = true, .seed = 1, .shuffle_pool = 100'000}),
            "82315b973b7c8647");
}

}  // namespace
}  // namespace headrace::test
