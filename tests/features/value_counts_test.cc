#include "features/value_counts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/checks.h"
#include "support/tables.h"

namespace headrace::test {
namespace {

TEST(ValueCounts, QuantilesInterpolateBetweenTheSortedValues) {
  Draws draws(1);
  const std::vector<double> shares = {0, 0.01, 0.25, 0.5, 0.9, 1};
  EXPECT_TRUE(std::isnan(quantiles(counts_of({}), shares)[3]));
  for (size_t rows = 1; rows < 60; ++rows) {
    std::vector<Key> keys(rows);
    for (Key& key : keys) key = key_of(std::round(draws.between(-8, 8)));
    std::ranges::sort(keys);
    const std::vector<double> found = quantiles(counts_of(keys), shares);
    for (size_t i = 0; i < shares.size(); ++i) {
      const double place = shares[i] * static_cast<double>(rows - 1);
      const auto below = static_cast<size_t>(place);
      EXPECT_NEAR(found[i],
                  std::lerp(number_of(keys[below]), number_of(keys[std::min(below + 1, rows - 1)]),
                            place - std::floor(place)),
                  1e-12);
    }
  }
}

TEST(ValueCounts, AVocabularyIsTheStartOfAStableSortByCount) {
  Draws draws(2);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<uint64_t> counts(draws.below(40));
    for (uint64_t& count : counts) count = 1 + draws.below(6);
    const VocabularyLimits limits{draws.below(4), draws.below(30)};
    std::vector<size_t> wanted(counts.size());
    std::iota(wanted.begin(), wanted.end(), 0);
    std::erase_if(wanted, [&](size_t i) { return counts[i] < limits.least_count; });
    std::ranges::stable_sort(wanted, std::greater(), [&](size_t i) { return counts[i]; });
    wanted.resize(std::min<size_t>(wanted.size(), limits.most_values));
    std::ranges::sort(wanted);

    VocabularyCut cut(limits);
    for (const uint64_t count : counts) cut.see(count);
    std::vector<size_t> admitted;
    for (size_t i = 0; i < counts.size(); ++i) {
      if (cut.admits(counts[i])) admitted.push_back(i);
    }
    ASSERT_EQ(admitted, wanted) << trial;
  }
}

}  // namespace
}  // namespace headrace::test
