#include "storage/sorter.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/simd.h"

namespace headrace {
namespace {

// `hi` is a digit of the key, and `lo` where the record starts, which also breaks ties.
using Entry = hwy::uint128_t;

constexpr size_t kDigitBytes = 7;
constexpr size_t kFewEntries = 48;
constexpr size_t kDeepest = 64 * kDigitBytes;
constexpr size_t kRecordsBetweenPolls = 1 << 16;
constexpr size_t kAhead = 16;

KeyValue record_at(const char* records, const Entry& entry) {
  const char* in = records + entry.lo;
  return take_record(in);
}

// Seven bytes of the key, and then how many are left: 8 if more follow. Reads past the key.
uint64_t digit_of(std::string_view key, size_t depth) {
  const size_t left = key.size() - depth;
  const uint64_t bytes = get_ordered({key.data() + depth, 8});
  return (bytes & ~(~uint64_t{0} >> 8 * std::min(left, kDigitBytes))) | std::min<size_t>(left, 8);
}

// The keys agree before `depth`, and the entries hold the digits there.
void sort_from(size_t depth, std::span<Entry> entries, const char* records,
               const hwy::Sorter* sort) {
  if (sort == nullptr || entries.size() < kFewEntries || depth > kDeepest) {
    std::ranges::sort(entries, [&](const Entry& a, const Entry& b) {
      if (a.hi != b.hi) return a.hi < b.hi;
      const int order = record_at(records, a).key.compare(record_at(records, b).key);
      return order != 0 ? order < 0 : a.lo < b.lo;
    });
    return;
  }
  (*sort)(entries.data(), entries.size(), hwy::SortAscending());
  for (size_t begin = 0, end = 0; begin < entries.size(); begin = end) {
    while (end < entries.size() && entries[end].hi == entries[begin].hi) ++end;
    if (end - begin == 1 || (entries[begin].hi & 0xFF) <= kDigitBytes) continue;
    const std::span<Entry> tied = entries.subspan(begin, end - begin);
    for (Entry& entry : tied) {
      entry.hi = digit_of(record_at(records, entry).key, depth + kDigitBytes);
    }
    sort_from(depth + kDigitBytes, tied, records, sort);
  }
}

}  // namespace

Sorter::Sorter(size_t bytes, OpenScratch open, std::function<void()> poll)
    : bytes_(bytes), open_(std::move(open)), poll_(std::move(poll)) {
  HEADRACE_CHECK(bytes >= kLeastBytes && bytes <= kMostBytes);
}

void Sorter::add(std::string_view key, std::string_view value) {
  // Both arrays end in a huge page that may be mostly empty, but a small sorter has none.
  const size_t small_bytes = bytes_ < 32 * kMiB ? bytes_ : kHugePageBytes;
  const size_t room = bytes_ - SpillFile::kMostHeld - kRecordBufferBytes -
                      (small_bytes < bytes_ ? 2 * kHugePageBytes : 0);
  const size_t needed = kMostRecordHead + key.size() + value.size() + sizeof(Entry);
  if (used_ + count_ * sizeof(Entry) + needed > room) spill();
  if (needed > room) {
    RecordWriter alone(file_);
    alone.add(key, value);
    runs_.push_back(alone.finish());
    return;
  }
  if (records_.data() == nullptr) {
    records_ = Pages(room, small_bytes);
    entries_ = Pages(room, small_bytes);
  }
  char* const records = reinterpret_cast<char*>(records_.data());
  const char* const end = put_record(key, value, records + used_);
  Entry& entry = reinterpret_cast<Entry*>(entries_.data())[count_++];
  entry.lo = std::exchange(used_, end - records);
  entry.hi = digit_of({end - value.size() - key.size(), key.size()}, 0);
}

void Sorter::add_run(Blob run) {
  spill();
  runs_.push_back(std::move(run));
}

void Sorter::drain_held(const std::function<void(const KeyValue&)>& visit) {
  // The share of each array may differ next time, so their pages go.
  const Pages record_pages = std::move(records_);
  const Pages entry_pages = std::move(entries_);
  const auto* records = reinterpret_cast<const char*>(record_pages.data());
  const std::span entries(reinterpret_cast<Entry*>(entry_pages.data()), std::exchange(count_, 0));
  used_ = 0;
  // Highway aborts if it is to sort 128 bits without vectors.
  const hwy::Sorter sort;
  sort_from(0, entries, records, simd_name() == "scalar" ? nullptr : &sort);
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i % kRecordsBetweenPolls == 0) poll_();
    if (i + kAhead < entries.size()) __builtin_prefetch(records + entries[i + kAhead].lo);
    visit(record_at(records, entries[i]));
  }
}

void Sorter::spill() {
  if (!file_) file_ = std::make_shared<SpillFile>(open_);
  if (count_ == 0) return;
  RecordWriter run(file_);
  drain_held([&](const KeyValue& record) { run.add(record.key, record.value); });
  runs_.push_back(run.finish());
}

void Sorter::merge(std::span<const Blob> runs,
                   const std::function<void(const KeyValue&)>& visit) const {
  std::vector<RecordReader> readers(runs.begin(), runs.end());
  std::vector<KeyValue> heads(runs.size());
  std::vector<size_t> heap;
  for (size_t run = 0; run < runs.size(); ++run) {
    if (readers[run].next(heads[run])) heap.push_back(run);
  }
  const auto is_later = [&](size_t a, size_t b) {
    const int order = heads[a].key.compare(heads[b].key);
    return order != 0 ? order > 0 : a > b;
  };
  std::ranges::make_heap(heap, is_later);
  for (uint64_t done = 0; !heap.empty(); ++done) {
    if (done % kRecordsBetweenPolls == 0) poll_();
    std::ranges::pop_heap(heap, is_later);
    const size_t run = heap.back();
    visit(heads[run]);
    if (readers[run].next(heads[run])) {
      std::ranges::push_heap(heap, is_later);
    } else {
      heap.pop_back();
    }
  }
}

void Sorter::drain(const std::function<void(const KeyValue&)>& visit) {
  if (runs_.empty()) return drain_held(visit);
  spill();
  std::vector<Blob> runs = std::exchange(runs_, {});
  file_.reset();
  const size_t most = bytes_ / 2 / kRecordBufferBytes;
  while (runs.size() > most) {
    RecordWriter out(open_);
    std::vector<Blob> longer;
    for (size_t first = 0; first < runs.size(); first += most) {
      merge(std::span(runs).subspan(first, std::min(most, runs.size() - first)),
            [&](const KeyValue& record) { out.add(record.key, record.value); });
      longer.push_back(out.finish());
    }
    runs = std::move(longer);
  }
  merge(runs, visit);
}

}  // namespace headrace
