#include <map>
#include <set>

#include "embedding/local/key_set.h"
#include "support/checks.h"

namespace headrace::test {
namespace {

Budget budget(SIZE_MAX, 0);
const Reserve kReserve = [](size_t bytes) { return budget.reserve(bytes, "test"); };

// Few distinct codes, all in a few home buckets, so that long runs form and wrap around the end.
TEST(CodeIndex, CrowdedCodesActLikeAPlainSet) {
  Draws draws(1);
  CodeIndex index;
  std::set<std::pair<uint64_t, uint32_t>> plain;
  for (int i = 0; i < 40'000; ++i) {
    const uint64_t code = draws.below(2) == 0 ? ~draws.below(60) : draws.below(60) << 50;
    const auto id = static_cast<uint32_t>(draws.below(12));
    const bool is_there = plain.contains({code, id});
    ASSERT_EQ(index.find(code, [&](uint32_t other) { return other == id; }), is_there ? id : kNoId);
    if (is_there) {
      index.erase(code, id);
      plain.erase({code, id});
    } else {
      index.make_room(index.size() + 1, 0, kReserve);
      index.insert(code, id);
      plain.emplace(code, id);
    }
  }
  EXPECT_EQ(index.size(), plain.size());
}

TEST(KeySet, StringsThatShareACodeStayApart) {
  const std::vector<std::string_view> texts = {"a", "b", "", "c"};
  Call call(1, 0, nullptr);
  KeyGroups groups;
  groups.fill(call, texts);
  std::ranges::fill(groups.codes, 7);
  groups.part_starts.fill(4);
  groups.part_starts[0] = 0;

  KeySet keys(true, false);
  const std::vector<uint8_t> is_new = {1, 1, 1, 0};
  std::vector<uint32_t> ids(4, kNoId);
  keys.make_room(groups, is_new, kReserve);
  keys.insert(call, groups, is_new, ids);
  std::vector<uint32_t> found(4);
  keys.find(call, groups, found);
  EXPECT_EQ(found, (std::vector<uint32_t>{0, 1, 2, kNoId}));
}

TEST(KeyGroups, ListEveryPlaceOfEachKeyInOrder) {
  Draws draws(2);
  for (const size_t count : {0, 1, 50, 30'000}) {
    std::vector<int64_t> keys(count);
    std::map<int64_t, std::vector<uint32_t>> plain;
    for (uint32_t i = 0; i < count; ++i)
      plain[keys[i] = draws.below(1 + draws.below(count))].push_back(i);
    Call call(3, count, nullptr);
    KeyGroups groups;
    groups.fill(call, keys);
    ASSERT_EQ(groups.size(), plain.size());
    for (const KeyGroups::Group& group : std::span(groups.groups).first(groups.size())) {
      std::vector<uint32_t> places;
      for (uint32_t at = group.first; at != KeyGroups::kEnd; at = groups.next[at])
        places.push_back(at);
      ASSERT_EQ(places, plain[keys[group.first]]);
      ASSERT_EQ(group.count, places.size());
    }
  }
}

}  // namespace
}  // namespace headrace::test
