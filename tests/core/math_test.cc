#include "core/math.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "support/checks.h"

namespace headrace::test {
namespace {

double exact_sum(const std::vector<double>& values) {
  ExactSum sum;
  for (const double value : values) sum.add(value);
  return sum.value();
}

TEST(ExactSum, EqualsWholeNumberArithmeticInAnyOrderAndDivision) {
  for (const int unit : {-1074, -1000, -30, 0, 900}) {
    Draws draws(unit);
    std::vector<double> values;
    __int128_t exact = 0;
    for (int i = 0; i < 5000; ++i) {
      const __int128_t whole = __int128_t{static_cast<int64_t>(draws.bits()) >> 11}
                               << draws.below(50);
      exact += whole;
      values.push_back(std::ldexp(static_cast<double>(whole), unit));
    }
    const double total = exact_sum(values);
    EXPECT_DOUBLE_EQ(total, std::ldexp(static_cast<double>(exact), unit));

    std::ranges::sort(values);
    std::array<ExactSum, 3> parts;
    for (size_t i = 0; i < values.size(); ++i) parts[i * 3 / values.size()].add(values[i]);
    parts[0].add(parts[1]);
    std::ranges::transform(parts[0].digits(), parts[2].digits(), parts[0].digits().begin(),
                           std::plus());
    EXPECT_EQ(parts[0].value(), total);
  }
}

TEST(ExactSum, LosesNothingBesideHugeValues) {
  EXPECT_EQ(exact_sum({1.7e308, 1.7e308, -5e-324, -1.7e308, -1.7e308}), -5e-324);
  EXPECT_EQ(exact_sum({1e100, 0.1, -0.0, -1e100}), 0.1);
  EXPECT_EQ(exact_sum({}), 0);
}

TEST(PortableMath, ExpAndLogAreWithinFourUnitsInTheLastPlace) {
  Draws draws(1);
  for (int i = 0; i < 100'000; ++i) {
    const double small = std::ldexp(draws.between(-1, 1), -(i % 60));
    for (const double x : {draws.between(-708, 709), small}) {
      ASSERT_DOUBLE_EQ(portable_exp(x), std::exp(x)) << x;
      ASSERT_DOUBLE_EQ(portable_log(std::exp(x)), std::log(std::exp(x))) << x;
    }
  }
  EXPECT_EQ(portable_exp(0), 1);
  EXPECT_EQ(portable_log(1), 0);
  EXPECT_EQ(portable_exp(-709), 0);
  EXPECT_EQ(portable_exp(-INFINITY), 0);
  EXPECT_EQ(portable_exp(710), INFINITY);
  EXPECT_TRUE(std::isnan(portable_exp(NAN)));
}

std::vector<uint32_t> draws_of(uint64_t key, uint64_t first, size_t count) {
  std::vector<uint32_t> draws(count);
  random_bits(key, first, draws);
  return draws;
}

// Models and stored files depend on these. A change here changes every user's results.
TEST(RandomBits, KeepTheirValues) {
  EXPECT_EQ(hash_bytes(""), 0x2D06800538D394C2U);
  const uint64_t key = random_key(1, Purpose::kRowSample, 2);
  EXPECT_EQ(key, 0x920FFAB2D41F259DU);
  on_every_simd([&] {
    EXPECT_EQ(draws_of(key, 0, 40)[17], 0x6E27B5FBU);
    EXPECT_EQ(draws_of(key, uint64_t{1} << 40, 1)[0], 0x1DD1F41CU);
  });
}

TEST(RandomBits, DependOnTheCounterAndNotOnHowItIsCut) {
  for (const uint64_t first : {uint64_t{0}, (uint64_t{1} << 31) - 50, (uint64_t{1} << 32) - 37}) {
    const auto whole = draws_of(9, first, 100);
    on_every_simd([&] {
      for (size_t cut = 0; cut <= 100; ++cut) {
        auto joined = draws_of(9, first, cut);
        std::ranges::copy(draws_of(9, first + cut, 100 - cut), std::back_inserter(joined));
        ASSERT_EQ(joined, whole) << cut;
      }
    });
    EXPECT_NE(draws_of(9, first + (uint64_t{1} << 32), 100), whole);
  }
}

TEST(RandomBits, AreUniformAndIndependentOfNeighboursStepsSeedsAndPurposes) {
  constexpr size_t kCount = 256'000;
  const uint64_t key = random_key(0, Purpose::kRowSample, 0);
  const auto draws = draws_of(key, 0, kCount);
  for (const auto& others :
       {draws_of(key, 1, kCount), draws_of(random_key(0, Purpose::kRowSample, 1), 0, kCount),
        draws_of(random_key(1, Purpose::kRowSample, 0), 0, kCount),
        draws_of(random_key(0, Purpose::kRounding, 0), 0, kCount)}) {
    for (const int shift : {0, 12, 28}) {
      std::array<double, 256> pairs{};
      for (size_t i = 0; i < kCount; ++i) {
        ++pairs[(draws[i] >> shift & 15) * 16 + (others[i] >> shift & 15)];
      }
      double chi_square = 0;
      for (const double count : pairs) chi_square += (count - 1000) * (count - 1000) / 1000;
      EXPECT_NEAR(chi_square, 255, 100) << "bits from " << shift;  // Over four deviations.
    }
  }
  EXPECT_EQ(random_limit(1), UINT32_MAX);
}

}  // namespace
}  // namespace headrace::test
