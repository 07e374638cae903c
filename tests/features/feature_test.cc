#include "features/feature.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "features/bin_kernels.h"
#include "support/checks.h"
#include "support/tables.h"

namespace headrace::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargest = std::numeric_limits<double>::max();

size_t plain_bin(const std::vector<double>& edges, double number) {
  return std::isnan(number) ? 0 : 1 + (std::ranges::lower_bound(edges, number) - edges.begin());
}

void expect_plain_bins(std::vector<double> edges) {
  std::vector<double> numbers = {NAN, -NAN, kInfinity, -kInfinity, kLargest, -kLargest, 0, 5e-324};
  for (const double edge : edges) {
    const auto rounded = static_cast<float>(std::clamp(edge, -1e38, 1e38));
    numbers.insert(numbers.end(), {edge, std::nextafter(edge, kInfinity), rounded, edge * 1.5,
                                   std::nextafter(edge, -kInfinity)});
  }
  edges.resize(std::bit_ceil(edges.size() + 1), kInfinity);
  // Once among numbers that tie with nothing, and at every place in a vector.
  for (const size_t spacing : {1, 17}) {
    std::vector<double> spaced(numbers.size() * spacing, 0.123);
    for (size_t i = 0; i < numbers.size(); ++i) spaced[i * spacing] = numbers[i];
    on_every_simd([&] {
      std::vector<uint8_t> bins(spaced.size() + 1, 99);
      bin_numbers(edges, spaced, bins.data());
      for (size_t i = 0; i < spaced.size(); ++i) {
        ASSERT_EQ(bins[i], plain_bin(edges, spaced[i])) << spaced[i] << " at " << i;
      }
      const std::vector<float> floats(spaced.begin(), spaced.end());
      bin_numbers(edges, floats, bins.data());
      for (size_t i = 0; i < floats.size(); ++i) {
        ASSERT_EQ(bins[i], plain_bin(edges, floats[i])) << floats[i] << " at " << i;
      }
      EXPECT_EQ(bins.back(), 99);
    });
  }
}

TEST(Features, ANumbersBinCountsTheEdgesBelowIt) {
  Draws draws(1);
  for (const size_t count : {0, 1, 2, 3, 7, 15, 16, 31, 33, 64, 127, 128, 254}) {
    SCOPED_TRACE(count);
    std::vector<double> plain, tied_as_floats, beyond_floats;
    for (size_t i = 0; i < count; ++i) {
      plain.push_back(draws.between(-5, 5));
      tied_as_floats.push_back(1.7e9 + static_cast<double>(i) / 4);
      beyond_floats.push_back(
          i == 0   ? -kInfinity
          : i == 1 ? kLargest
                   : std::ldexp(draws.between(-1, 1), static_cast<int>(draws.below(2000)) - 1000));
    }
    for (std::vector<double> edges : {plain, tied_as_floats, beyond_floats}) {
      std::ranges::sort(edges);
      expect_plain_bins(edges);
    }
  }
}

Feature learn(const TestColumn& column, Role role, int threads = 2) {
  Context context({threads, "1GiB", "", true});
  const Dataset data = to_dataset(TestTable{column});
  data.source().prepare(context);
  Feature feature{.role = role};
  const SurveyRequest request{{0, feature.reading()}, kMaxBins - 1};
  survey(context, data.source(), pieces_of_rank(data.source(), 0, 1), {&request, 1},
         [&](size_t, const ColumnSummary& summary) {
           if (role == Role::kNumerical) feature.edges = choose_edges(summary);
           if (role == Role::kCategorical) feature.keys = choose_categories(summary);
         });
  EXPECT_LE(feature.bins(), kMaxBins);
  return feature;
}

std::vector<size_t> rows_by_bin(const std::vector<double>& edges,
                                const std::vector<double>& values) {
  EXPECT_EQ(std::ranges::adjacent_find(edges, std::greater_equal()), edges.end());
  std::vector<size_t> rows(edges.size() + 1);
  for (const double value : values) ++rows[plain_bin(edges, value) - 1];
  return rows;
}

TEST(Features, BinsHoldAboutEqualRowsEvenOfSortedAndSkewedValues) {
  for (const size_t rows : {256, 1000, 25'500, 400'000}) {
    std::vector<double> values(rows);
    for (size_t row = 0; row < rows; ++row) values[row] = std::pow(static_cast<double>(row), 5);
    const Feature feature = learn({"x", values}, Role::kNumerical);
    EXPECT_EQ(feature.bins(), kMaxBins);
    EXPECT_EQ(feature.edges, learn({"x", values}, Role::kNumerical, 1).edges);
    const double share = static_cast<double>(rows) / 255;
    // Only the largest table is sampled.
    const double tolerance = rows > 100'000 ? share / 5 : 1;
    for (const size_t in_bin : rows_by_bin(feature.edges, values)) {
      ASSERT_NEAR(static_cast<double>(in_bin), share, tolerance) << rows << " rows";
    }
  }
}

TEST(Features, AFrequentValueHasABinOfItsOwn) {
  for (const std::vector<double>& frequent : std::vector<std::vector<double>>{
           {0}, {-1, 1}, {-2, 2}, {-0.9, -0.5, 0, 0.001, 0.5, 0.99, 0.995, 0.999}}) {
    Draws draws(2);
    std::vector<double> values(20'000);
    for (double& value : values) value = draws.between(-1, 1);
    for (const double value : frequent) values.resize(values.size() + 3000, value);
    const auto edges = learn({"x", values}, Role::kNumerical).edges;
    const auto rows = rows_by_bin(edges, values);
    for (const double value : frequent)
      EXPECT_EQ(rows[plain_bin(edges, value) - 1], 3000U) << value;
    const auto is_even = [](size_t in_bin) { return in_bin == 3000 || in_bin < 160; };
    EXPECT_TRUE(std::ranges::all_of(rows, is_even));
  }
}

TEST(Features, EachOfFewValuesHasABinHoweverRareOrClose) {
  std::vector<double> values = {-kInfinity, -kLargest, -5e-324, 5e-324, kLargest, kInfinity, 1};
  while (values.size() < 254) values.push_back(std::nextafter(values.back(), 2));
  values.resize(300'000, 0);
  const auto rows = rows_by_bin(learn({"x", values}, Role::kNumerical).edges, values);
  EXPECT_EQ(rows.size(), 255U);
  EXPECT_EQ(std::ranges::count(rows, 1), 254);
}

TEST(Features, AmongAMillionDistinctStringsTheFrequentOnesAreKept) {
  std::vector<std::string> values;
  for (size_t row = 0; row < 1'000'000; ++row) {
    values.push_back(std::to_string(row));
    if (row % 5 == 0) values.push_back("often" + std::to_string(row / 5 % 200));
    if (row % 25 == 0) values.push_back("some" + std::to_string(row / 25 % 1000));
  }
  const auto keys = learn({"x", std::move(values)}, Role::kCategorical).keys;
  const auto count_kept = [&](const std::string& prefix, int count) {
    int kept = 0;
    for (int i = 0; i < count; ++i) {
      kept += static_cast<int>(std::ranges::count(keys, key_of(prefix + std::to_string(i))));
    }
    return kept;
  };
  EXPECT_EQ(count_kept("often", 200), 200);
  EXPECT_EQ(count_kept("some", 1000), static_cast<int>(kMaxCategories) - 200);
}

}  // namespace
}  // namespace headrace::test
