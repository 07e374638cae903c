#include "embedding/key_groups.h"

#include <algorithm>
#include <bit>

namespace headrace {

void KeyGroups::fill(Call& call, Keys batch) {
  const size_t count = batch.size();
  keys = batch;
  codes_by_place_.resize(count);
  codes.resize(count);
  groups.resize(count);
  next.assign(count, kEnd);

  // A stable sort by part, in stretches that threads can count and place apart.
  constexpr size_t kStretch = 8192;
  std::vector<std::array<uint32_t, kParts>> places(divide_up(count, kStretch));
  call.for_each(places.size(), [&](size_t stretch) {
    for (size_t i = stretch * kStretch; i < std::min(count, (stretch + 1) * kStretch); ++i) {
      ++places[stretch][part_of(codes_by_place_[i] = code_of(batch, i))];
    }
  });
  std::array<size_t, kParts + 1> starts{};
  uint32_t total = 0;
  for (size_t part = 0; part < kParts; ++part) {
    for (auto& own : places) total += std::exchange(own[part], total);
    starts[part + 1] = total;
  }
  call.for_each(places.size(), [&](size_t stretch) {
    for (size_t i = stretch * kStretch; i < std::min(count, (stretch + 1) * kStretch); ++i) {
      const uint32_t at = places[stretch][part_of(codes_by_place_[i])]++;
      codes[at] = codes_by_place_[i];
      groups[at] = {static_cast<uint32_t>(i), static_cast<uint32_t>(i), 1};
    }
  });

  std::array<size_t, kParts> sizes{};
  call.for_each(kParts,
                [&](size_t part) { sizes[part] = merge_repeats(starts[part], starts[part + 1]); });
  for (size_t part = 0; part < kParts; ++part) {
    const size_t to = part_starts[part];
    part_starts[part + 1] = to + sizes[part];
    if (to == starts[part]) continue;
    std::copy_n(codes.data() + starts[part], sizes[part], codes.data() + to);
    std::copy_n(groups.data() + starts[part], sizes[part], groups.data() + to);
  }
}

// Leaves the distinct keys at the start of the range, and returns how many there are.
size_t KeyGroups::merge_repeats(size_t begin, size_t end) {
  if (end - begin <= 1) return end - begin;
  // A small table can afford to be so empty that a probe rarely takes a second step.
  std::vector<uint32_t> slots(std::bit_ceil(std::max(2 * (end - begin),  //
                                                     std::min<size_t>(8 * (end - begin), 16384))),
                              kEnd);
  const size_t mask = slots.size() - 1;
  size_t kept = begin;
  for (size_t i = begin; i < end; ++i) {
    const Group own = groups[i];
    const auto is_same = [&](uint32_t other) {
      return codes[other] == codes[i] &&
             (!keys.is_text() || keys.text(groups[other].first) == keys.text(own.first));
    };
    size_t slot = codes[i] & mask;
    while (slots[slot] != kEnd && !is_same(slots[slot])) slot = (slot + 1) & mask;
    if (slots[slot] == kEnd) {
      slots[slot] = static_cast<uint32_t>(kept);
      codes[kept] = codes[i];
      groups[kept++] = own;
    } else {
      Group& group = groups[slots[slot]];
      next[std::exchange(group.last, own.first)] = own.first;
      ++group.count;
    }
  }
  return kept - begin;
}

}  // namespace headrace
