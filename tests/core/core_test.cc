// The budget, the thread pool, option tables and the text helpers.
#include <chrono>
#include <cmath>
#include <latch>

#include "core/budget.h"
#include "core/math.h"
#include "core/options.h"
#include "core/text.h"
#include "core/thread_pool.h"
#include "headrace/error.h"
#include "support/checks.h"

namespace headrace::test {
namespace {

using Words = std::vector<std::string>;

TEST(Budget, ReservationsReturnTheirBytes) {
  Budget budget(100, 10);
  {
    Reservation first = budget.reserve(60, "test");
    const Buffer<uint16_t> buffer(budget, 15, "test");
    EXPECT_EQ(budget.available(), 0U);
    EXPECT_TRUE(
        refuses<ResourceError>("too small to sort", [&] { first = budget.reserve(1, "sort"); }));
    first.shrink_to(20);
    EXPECT_EQ(budget.available(), 40U);
    first = budget.reserve(5, "test");
    EXPECT_EQ(budget.available(), 55U);
  }
  EXPECT_EQ(budget.available(), 90U);
}

TEST(Budget, TheFigureInARefusalIsEnough) {
  for (const size_t bytes : {kMiB, 8 * kMiB + 1, 999 * kMiB, 20'001 * kMiB}) {
    try {
      Budget(kMiB, 30 * kMiB).require(bytes, "test");
      ADD_FAILURE() << "nothing was thrown";
    } catch (const ResourceError& error) {
      const Words words = split(error.what(), ' ');
      const size_t figure = parse_bytes("memory", words[words.size() - 3]);
      EXPECT_NO_THROW(Budget(figure, 30 * kMiB).require(bytes, "test"));
      EXPECT_LT(figure, bytes / 10 * 11 + 41 * kMiB);
    }
  }
}

TEST(ThreadPool, RunsEachTaskOnceAndEachWorkerOneAtATime) {
  ThreadPool pool(5);
  for (int round = 0; round < 200; ++round) {
    const int workers = 1 + round % 7;
    std::vector<int> runs(round % 23);
    std::vector<std::atomic<int>> busy(std::min(workers, 5));
    pool.run(runs.size(), workers, [&](size_t index, int worker) {
      EXPECT_EQ(++busy.at(worker), 1);
      ++runs[index];
      --busy[worker];
    });
    ASSERT_EQ(runs, std::vector(runs.size(), 1));
  }
}

TEST(ThreadPool, TheErrorOfTheLowestIndexWinsEvenIfItComesLast) {
  ThreadPool pool(4);
  for (int round = 0; round < 30; ++round) {
    std::latch all_started(4);
    const auto task = [&](size_t index, int) {
      if (index < 10) return;
      all_started.arrive_and_wait();
      if (index == 10) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      throw Error("task " + std::to_string(index) + ".");
    };
    ASSERT_TRUE(refuses<Error>("task 10.", [&] { pool.run(1000, 4, task); }));
    ASSERT_NO_THROW(pool.run(10, 4, task));
  }
}

TEST(ThreadPool, HelpersRoundToNearestWhateverTheCallerDoes) {
  const DefaultFloatMode restores;
  std::fesetround(FE_UPWARD);
  std::latch both(2);
  std::array<int, 2> modes{};
  ThreadPool(2).run(2, 2, [&](size_t, int worker) {
    modes[worker] = std::fegetround();
    both.arrive_and_wait();
  });
  EXPECT_EQ(modes, (std::array{FE_UPWARD, FE_TONEAREST}));
}

struct Sample {
  int count = 3;
  std::optional<double> share;
  std::string colour;
  Words names;

  static constexpr auto fields() {
    using namespace detail;
    return std::tuple{Field{"count", &Sample::count, at_least(1), ""},
                      Field{"share", &Sample::share, above_zero_up_to(1), ""},
                      Field{"colour", &Sample::colour, one_of("red|green"), ""},
                      Field{"names", &Sample::names, any(), ""}};
  }
};

TEST(Options, SurviveJsonAndKeepTheirDefaults) {
  const Json json = Json::parse(R"({"count":2147483647,"share":1,"colour":"red","names":["a"]})");
  EXPECT_TRUE(options_to_json(options_from_json<Sample>(json)) == json);
  const auto defaults = options_from_json<Sample>(Json::parse(R"({"count":null})"));
  EXPECT_EQ(defaults.count, 3);
  EXPECT_FALSE(defaults.share);
}

TEST(Options, AWrongNameOrValueIsRefusedAndNeverClamped) {
  for (const Words& test :
       std::vector<Words>{{R"({"cuont":1})", "Did you mean 'count'?"},
                          {R"({"count":0})", "count is 0, but must be at least 1."},
                          {R"({"count":4294967297})", "must be at most 2147483647."},
                          {R"({"count":1.5})", "a whole number"},
                          {R"({"count":true})", "a whole number"},
                          {R"({"share":0})", "above 0 and at most 1"},
                          {R"({"share":1.0001})", "above 0 and at most 1"},
                          {R"({"colour":"gren"})", "Did you mean 'green'?"},
                          {R"({"names":["a",1]})", "a list of names"},
                          {"[]", "a JSON object"}}) {
    EXPECT_TRUE(
        refuses<OptionError>(test[1], [&] { options_from_json<Sample>(Json::parse(test[0])); }));
  }
  EXPECT_TRUE(refuses<OptionError>("finite", [] { check_options(Sample{.share = NAN}); }));
}

TEST(Text, SizesAreReadAndWrittenWithoutRoundingDown) {
  EXPECT_EQ(parse_bytes("memory", "1000"), 1000U);
  EXPECT_EQ(parse_bytes("memory", "512 mib"), 512 * kMiB);
  EXPECT_EQ(parse_bytes("memory", "1.5GB"), 1'500'000'000U);
  EXPECT_EQ(parse_bytes("memory", "2G"), 2048 * kMiB);
  for (const char* text : {"", "GiB", "-1G", "0", "nan", "inf", "1e30", "5 bits", "1GiBs", "1x"}) {
    EXPECT_TRUE(refuses<OptionError>("memory is", [&] { parse_bytes("memory", text); })) << text;
  }
  for (uint64_t bytes = 1; bytes < uint64_t{1} << 50; bytes = bytes * 3 + 1) {
    const uint64_t shown = parse_bytes("memory", format_bytes(bytes));
    EXPECT_TRUE(shown >= bytes && shown < 2 * bytes) << bytes;
  }
  EXPECT_EQ(format_count(1'002'030), "1,002,030");
  EXPECT_EQ(format_duration(59.6), "1m00s");
  EXPECT_EQ(format_duration(7800), "2h10m");
}

TEST(Text, WhatIsPrintableIsUtf8WithoutControls) {
  EXPECT_EQ(printable("é\n\x1b[0m\xff\xc2\x9b"), "é\\n\\x1b[0m\\xff\\xc2\\x9b");
  EXPECT_TRUE(is_utf8("a\xf4\x8f\xbf\xbf"));
  for (const char* text :
       {"\xc0\x80", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xc3"}) {
    EXPECT_FALSE(is_utf8(text));
    EXPECT_TRUE(is_utf8(printable(text)));
  }
  EXPECT_TRUE(is_utf8(quote(std::string(199, 'a') + "é")));
  EXPECT_EQ(quote_list(Words{"a", "b", "c"}, 2), "'a', 'b' and 1 more");
  EXPECT_EQ(suggest("x", Words{"y", "label"}), "");
}

bool matches_plainly(std::string_view pattern, std::string_view text) {
  if (pattern.empty()) return text.empty();
  if (pattern[0] == '*' && matches_plainly(pattern.substr(1), text)) return true;
  if (text.empty()) return false;
  if (pattern[0] == '*') return matches_plainly(pattern, text.substr(1));
  return (pattern[0] == '?' || pattern[0] == text[0]) &&
         matches_plainly(pattern.substr(1), text.substr(1));
}

TEST(Text, PatternsMatchAsAPlainSearchDoes) {
  Draws draws(1);
  const auto random_text = [&] {
    std::string text(draws.below(7), ' ');
    for (char& c : text) c = "aab*?"[draws.below(5)];
    return text;
  };
  for (int i = 0; i < 20'000; ++i) {
    const std::string pattern = random_text();
    const std::string text = random_text();
    ASSERT_EQ(matches(pattern, text), matches_plainly(pattern, text)) << pattern << " on " << text;
  }
  EXPECT_TRUE(matches("caf?", "café"));
  EXPECT_FALSE(matches("caf??", "café"));
}

}  // namespace
}  // namespace headrace::test
