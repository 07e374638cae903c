#include "embedding/local/code_index.h"

#include "core/math.h"

namespace headrace {
namespace {

constexpr size_t kPageBuckets = kPageBytes / sizeof(CodeIndex::Bucket);

// At three quarters full, about one code in twelve is not in its home bucket.
constexpr size_t capacity_of(size_t buckets) { return buckets * CodeIndex::kSlots * 3 / 4; }

}  // namespace

// Never written, since `make_room` comes first.
CodeIndex::Bucket* CodeIndex::no_buckets() {
  static Bucket empty{};
  return &empty;
}

void CodeIndex::make_room(size_t size, size_t part, const Reserve& reserve) {
  if (size <= capacity_of(reservation_.bytes() / sizeof(Bucket))) return;
  size_t count = kPageBuckets / 2 + part * kPageBuckets / 4 / kParts;
  while (capacity_of(count) < size) count += count / 2;

  CodeIndex larger;
  larger.count_ = round_up(count, kPageBuckets);
  larger.reservation_ = reserve(larger.count_ * sizeof(Bucket));
  larger.pages_ = Pages(larger.count_ * sizeof(Bucket));
  larger.pages_.populate(0, larger.count_ * sizeof(Bucket));
  larger.buckets_ = reinterpret_cast<Bucket*>(larger.pages_.data());
  for_each([&](uint64_t code, uint32_t id) { larger.insert(code, id); });
  *this = std::move(larger);
}

void CodeIndex::erase(uint64_t code, uint32_t id) {
  for (size_t index = home_index(code);; index = after(index)) {
    Bucket& bucket = buckets_[index];
    for (unsigned slots = bucket.matches(code); slots != 0; slots &= slots - 1) {
      if (bucket.ids[std::countr_zero(slots)] != id) continue;
      bucket.used &= ~(1U << std::countr_zero(slots));
      --size_;
      return;
    }
    bucket.passed -= bucket.passed < UINT16_MAX ? 1 : 0;
  }
}

}  // namespace headrace
