#include "forest/row_sampler.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "support/checks.h"

namespace headrace::test {
namespace {

constexpr size_t kRows = 20'003;

struct Rows {
  std::vector<float> gradients;
  std::vector<float> hessians = std::vector<float>(kRows, 1);
  std::vector<uint8_t> skip = std::vector<uint8_t>(kRows);

  bool operator==(const Rows&) const = default;
  double taken() const { return static_cast<double>(std::ranges::count(skip, 0)) / kRows; }
  double sum(const std::vector<float>& values) const {
    double all = 0;
    for (size_t i = 0; i < kRows; ++i) all += skip[i] == 0 ? values[i] : 0;
    return all;
  }
};

// Most are near 0, as they are late in training.
Rows skewed_rows(double unit) {
  Draws draws(1);
  Rows rows;
  for (size_t i = 0; i < kRows; ++i)
    rows.gradients.push_back(static_cast<float>(unit * std::pow(draws.between(-0.9, 1), 15)));
  return rows;
}

Rows sample(RowSampler& sampler, const Rows& all, uint64_t round) {
  std::vector<uint32_t> draws(kRows);
  while (true) {
    Rows rows = all;
    sampler.sample({0, kRows, 1, rows.gradients.data(), rows.hessians.data(), rows.skip.data()},
                   round, draws.data());
    if (sampler.settle()) return rows;
  }
}

class Sampling : public testing::Test {
 protected:
  RowSampler sampler(double share, bool has_minimal_variance = true) {
    return {context, {share, has_minimal_variance, 7}, kRows};
  }

  Context context{{1, "256MiB", "", true}};
};

TEST_F(Sampling, TakesAboutTheShareInAnyUnit) {
  for (const double unit : {1e-12, 1.0, 1e18}) {
    for (const double share : {0.05, 0.3, 0.9}) {
      RowSampler own = sampler(share);
      EXPECT_NEAR(sample(own, skewed_rows(unit), 0).taken() / share, 1, 0.12) << unit;
    }
  }
}

TEST_F(Sampling, TakesAboutTheShareOfRowsThatHaveAPeriod) {
  for (const size_t period : {2, 3, 5}) {
    Rows all;
    for (size_t i = 0; i < kRows; ++i) all.gradients.push_back(i % period == 0 ? 1 : 0.01F);
    RowSampler own = sampler(0.2);
    EXPECT_NEAR(sample(own, all, 0).taken(), 0.2, 0.025) << period;
  }
}

TEST_F(Sampling, SumsHaveNoBiasAndVaryFarLessThanWithAUniformSample) {
  constexpr int kRounds = 200;
  constexpr double kShare = 0.1;
  const Rows all = skewed_rows(1);
  const double exact = all.sum(all.gradients);
  RowSampler by_size = sampler(kShare);
  RowSampler uniform = sampler(kShare, false);
  double errors = 0, squares = 0, hessians = 0, uniform_squares = 0;
  for (int round = 0; round < kRounds; ++round) {
    const Rows rows = sample(by_size, all, round);
    errors += rows.sum(rows.gradients) - exact;
    squares += std::pow(rows.sum(rows.gradients) - exact, 2);
    hessians += rows.sum(rows.hessians);
    const Rows even = sample(uniform, all, round);
    uniform_squares += std::pow(even.sum(even.gradients) / kShare - exact, 2);
  }
  EXPECT_LT(std::abs(errors), 4 * std::sqrt(squares));
  EXPECT_NEAR(hessians / kRounds / kRows, 1, 0.02);
  EXPECT_LT(squares, uniform_squares / 5);
}

TEST_F(Sampling, DependsOnNeitherEarlierRoundsNorTheInstructionSet) {
  RowSampler fresh = sampler(0.2);
  const Rows expected = sample(fresh, skewed_rows(1), 3);
  on_every_simd([&] {
    RowSampler used = sampler(0.2);
    sample(used, skewed_rows(1000), 2);
    EXPECT_TRUE(sample(used, skewed_rows(1), 3) == expected);
  });
}

TEST_F(Sampling, RowsThatAreHeldOutOrWeighNothingAreNotTakenOrCounted) {
  Rows all = skewed_rows(1);
  for (size_t i = 0; i < kRows / 2; ++i) {
    if (i % 2 == 0) all.skip[i] = 1;
    if (i % 2 == 1) all.gradients[i] = all.hessians[i] = 0;
  }
  RowSampler own = sampler(0.4);
  const Rows rows = sample(own, all, 0);
  EXPECT_EQ(std::count(rows.skip.begin(), rows.skip.begin() + kRows / 2, 0), 0);
  EXPECT_NEAR(rows.taken(), 0.2, 0.02);
}

TEST_F(Sampling, GradientsThatAreAllZeroLeaveTheShareOfTheRows) {
  RowSampler own = sampler(0.25);
  EXPECT_NEAR(sample(own, skewed_rows(0), 0).taken(), 0.25, 0.03);
}

}  // namespace
}  // namespace headrace::test
