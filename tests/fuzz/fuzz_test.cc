// A quick share of the fuzzing, without a fuzzer: seeded changes to each target's seeds.
#include <gtest/gtest.h>

#include <random>

#include "fuzz/targets.h"
#include "headrace/error.h"

namespace headrace::test {
namespace {

std::string mutated(std::string input, std::mt19937& draws) {
  for (size_t changes = 1 + draws() % 3; changes > 0 && !input.empty(); --changes) {
    const size_t place = draws() % input.size();
    const size_t count = 1 + draws() % 8;
    switch (draws() % 4) {
      case 0:
        input[place] = static_cast<char>(draws());
        break;
      case 1:
        input.replace(place, count, count, draws() % 2 == 0 ? '\0' : '\xff');
        break;
      case 2:
        input.erase(place, count);
        break;
      default:
        input.insert(place, input.substr(draws() % input.size(), count));
    }
  }
  return input;
}

TEST(Parsers, TakeTheirSeeds) {
  for (const FuzzTarget& target : fuzz_targets()) {
    for (const std::string& seed : target.seeds())
      EXPECT_NO_THROW(target.run(seed)) << target.name << ": " << testing::PrintToString(seed);
  }
}

TEST(Parsers, TakeOrRefuseAnyBytes) {
  for (const FuzzTarget& target : fuzz_targets()) {
    const std::vector<std::string> seeds = target.seeds();
    std::mt19937 draws(1);
    for (size_t i = 0; i < 400; ++i) {
      const std::string input = mutated(seeds[i % seeds.size()], draws);
      try {
        target.run(input);
      } catch (const Error& error) {
        EXPECT_STRNE(error.what(), "");
      } catch (const std::exception& error) {
        ADD_FAILURE() << target.name << ", input " << i << ": " << error.what();
      }
    }
  }
}

}  // namespace
}  // namespace headrace::test
