#include "storage/sorter.h"

#include <algorithm>

#include "runtime/context.h"
#include "support/checks.h"

namespace headrace::test {
namespace {

using Records = std::vector<std::pair<std::string, std::string>>;

// Keys that share long prefixes, end in zeros and repeat. One record is larger than the sorter.
Records make_records(size_t count) {
  Draws draws(count);
  Records records;
  for (size_t i = 0; i < count; ++i) {
    std::string key(draws.below(3) * 9, 'k');
    for (size_t more = draws.below(12); more > 0; --more)
      key += static_cast<char>(draws.below(3) - 1);
    records.emplace_back(key, std::to_string(i) + std::string(i == 777 ? 2 * kMiB : i % 90, '.'));
  }
  return records;
}

TEST(Sorter, GivesWhatAStableSortDoesInAnyMemory) {
  Context context({.quiet = true});
  for (const size_t bytes : {Sorter::kLeastBytes, 64 * kMiB}) {
    Sorter sorter = context.make_sorter(bytes);
    for (const size_t count : {0, 1, 300000, 1000}) {
      Records expected = make_records(count);
      for (const auto& [key, value] : expected) sorter.add(key, value);
      Records found;
      sorter.drain([&](const KeyValue& record) { found.emplace_back(record.key, record.value); });
      std::ranges::stable_sort(expected, {}, &Records::value_type::first);
      EXPECT_TRUE(found == expected) << count << " records in " << bytes << " bytes";
    }
  }
}

}  // namespace
}  // namespace headrace::test
