#include "embedding/local/key_set.h"

#include <cstring>

#include "core/text.h"

namespace headrace {
namespace {

constexpr size_t kBucketsAhead = 24;
constexpr size_t kRemovedChunkBytes = 64 * kKiB;
// A chunk can end with the longest key, and its vectors can have twice the room that they need.
constexpr size_t kRemovedChunkCharge = 2 * (kRemovedChunkBytes + kLongestKey);

}  // namespace

std::string_view KeySet::text(size_t id) const {
  const uint64_t place = keys_.get<uint64_t>(id);
  const std::byte* start = texts_[place % kParts].pages.data() + place / kParts;
  uint16_t length = 0;
  std::memcpy(&length, start, sizeof length);
  return {reinterpret_cast<const char*>(start) + sizeof length, length};
}

uint64_t KeySet::code(size_t id) const {
  return has_text_ ? code_of(text(id)) : code_of(keys_.get<int64_t>(id));
}

void KeySet::add_key(size_t id, KeyColumn& keys) const {
  has_text_ ? keys.add(text(id)) : keys.add(keys_.get<int64_t>(id));
}

// The first pass has no branch that depends on the data, since a wrong guess would throw away the
// fetches in flight. It leaves the keys that may lie further on to a second.
template <class TextAt>
void KeySet::find_codes(std::span<const uint64_t> codes, TextAt text_at,
                        std::span<uint32_t> ids) const {
  const size_t count = codes.size();
  std::array<const CodeIndex::Bucket*, kRecordsAtOnce + kBucketsAhead> homes;
  for (size_t i = 0; i < count; ++i) homes[i] = &index_[part_of(codes[i])].home(codes[i]);
  std::fill_n(homes.data() + count, kBucketsAhead, &index_[0].home(0));
  for (size_t i = 0; i < kBucketsAhead; ++i) __builtin_prefetch(homes[i]);

  std::array<uint16_t, kRecordsAtOnce> unsure;
  size_t unsure_count = 0;
  for (size_t i = 0; i < count; ++i) {
    __builtin_prefetch(homes[i + kBucketsAhead]);
    const CodeIndex::Bucket& bucket = *homes[i];
    const unsigned slots = bucket.matches(codes[i]);
    const uint32_t is_absent = slots == 0 ? 1 : 0;
    const uint32_t is_unsure = is_absent & (bucket.passed != 0 ? 1 : 0);
    ids[i] = bucket.ids[std::countr_zero(slots | 1U << (CodeIndex::kSlots - 1))] | -is_absent;
    __builtin_prefetch(&bucket + is_unsure);
    unsure[unsure_count] = static_cast<uint16_t>(i);
    unsure_count += is_unsure;
  }
  for (const size_t i : std::span(unsure).first(unsure_count)) {
    ids[i] = index_[part_of(codes[i])].find(codes[i], [](uint32_t) { return true; });
  }
  if (!has_text_) return;

  for (size_t i = 0; i < count; ++i) {
    if (i + 16 < count && ids[i + 16] != kNoId) __builtin_prefetch(keys_.at(ids[i + 16]));
    if (i + 8 < count && ids[i + 8] != kNoId) {
      const uint64_t place = keys_.get<uint64_t>(ids[i + 8]);
      __builtin_prefetch(texts_[place % kParts].pages.data() + place / kParts);
    }
    const auto is_same = [&](uint32_t id) { return text(id) == text_at(i); };
    if (ids[i] != kNoId && !is_same(ids[i])) {
      ids[i] = index_[part_of(codes[i])].find(codes[i], is_same);
    }
  }
}

void KeySet::find(Keys keys, std::span<uint32_t> ids) const {
  std::array<uint64_t, kRecordsAtOnce> codes;
  for (size_t i = 0; i < keys.size(); ++i) codes[i] = code_of(keys, i);
  find_codes({codes.data(), keys.size()}, [&](size_t i) { return keys.text(i); }, ids);
}

void KeySet::find(Call& call, const KeyGroups& groups, std::span<uint32_t> ids) const {
  call.for_blocks(0, groups.size(), [&](size_t first, size_t count) {
    const auto text_at = [&](size_t i) { return groups.keys.text(groups.groups[first + i].first); };
    find_codes(std::span(groups.codes).subspan(first, count), text_at, ids.subspan(first, count));
  });
}

size_t KeySet::make_room(const KeyGroups& groups, std::span<const uint8_t> is_new,
                         const Reserve& reserve) {
  size_t added = 0;
  for (size_t part = 0; part < kParts; ++part) {
    size_t count = 0;
    size_t bytes = 0;
    for (size_t i = groups.part_starts[part]; i < groups.part_starts[part + 1]; ++i) {
      count += is_new[i];
      if (has_text_ && is_new[i] != 0) bytes += 2 + groups.keys.text(groups.groups[i].first).size();
    }
    index_[part].make_room(index_[part].size() + count, part, reserve);
    make_room_for_text(part, bytes, reserve);
    added += count;
  }
  const size_t limit = std::max(id_limit_, size_ + added);
  if (limit >= kNoId) {
    fail<ResourceError>("A table holds at most {} keys in one process. Divide them into shards.",
                        format_count(kNoId - 1));
  }
  keys_.grow(limit, reserve);
  flags_.grow(limit, reserve);
  if (has_usage_) usage_.grow(limit, reserve);
  return limit;
}

void KeySet::expect(size_t size, const Reserve& reserve) {
  for (size_t part = 0; part < kParts; ++part) index_[part].make_room(size / kParts, part, reserve);
}

// Moving the strings also drops those of removed keys.
void KeySet::make_room_for_text(size_t part, size_t bytes, const Reserve& reserve) {
  const Texts& old = texts_[part];
  if (old.end + bytes <= old.reservation.bytes()) return;
  const size_t room = round_up((old.end - old.unused + bytes) * 3 / 2, kPageBytes);
  Texts moved;
  moved.reservation = reserve(room);
  moved.pages = Pages(room);
  if (old.unused == 0) {
    std::copy_n(old.pages.data(), old.end, moved.pages.data());
    moved.end = old.end;
  } else {
    index_[part].for_each(
        [&](uint64_t, uint32_t id) { keys_.get<uint64_t>(id) = keep_text(part, moved, text(id)); });
  }
  texts_[part] = std::move(moved);
}

uint64_t KeySet::keep_text(size_t part, Texts& texts, std::string_view key) const {
  const auto length = static_cast<uint16_t>(key.size());
  const size_t start = std::exchange(texts.end, texts.end + sizeof length + length);
  std::memcpy(texts.pages.data() + start, &length, sizeof length);
  key.copy(reinterpret_cast<char*>(texts.pages.data()) + start + sizeof length, length);
  return start * kParts + part;
}

void KeySet::insert(Call& call, const KeyGroups& groups, std::span<const uint8_t> is_new,
                    std::span<uint32_t> ids) {
  const size_t size_before = size_;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (is_new[i] == 0) continue;
    ids[i] = first_free_ == kNoId ? static_cast<uint32_t>(id_limit_++)
                                  : std::exchange(first_free_, keys_.get<uint64_t>(first_free_));
    ++size_;
  }
  if (size_ == size_before) return;
  call.for_each(kParts, [&](size_t part) {
    CodeIndex& index = index_[part];
    const size_t end = groups.part_starts[part + 1];
    for (size_t i = groups.part_starts[part]; i < end; ++i) {
      if (i + kBucketsAhead < end) __builtin_prefetch(&index.home(groups.codes[i + kBucketsAhead]));
      if (const size_t near = i + kBucketsAhead / 2; near < end) {
        const CodeIndex::Bucket& home = index.home(groups.codes[near]);
        __builtin_prefetch(&home + (home.is_full() ? 1 : 0));
      }
      if (is_new[i] == 0) continue;
      index.insert(groups.codes[i], ids[i]);
      const size_t place = groups.groups[i].first;
      keys_.get<uint64_t>(ids[i]) = has_text_
                                        ? keep_text(part, texts_[part], groups.keys.text(place))
                                        : groups.keys.number(place);
      flags_.get<uint8_t>(ids[i]) = kLive;
      if (has_usage_) usage_.get<Usage>(ids[i]) = {};
    }
  });
}

void KeySet::erase(std::span<const uint32_t> ids, const Reserve& reserve) {
  for (const uint32_t id : ids) {
    if (id == kNoId) continue;
    if (knows_changes_ && (flags_.get<uint8_t>(id) & kSaved) != 0) note_removal(id, reserve);
    const uint64_t own = code(id);
    index_[part_of(own)].erase(own, id);
    if (has_text_) texts_[part_of(own)].unused += 2 + text(id).size();
    keys_.get<uint64_t>(id) = std::exchange(first_free_, id);
    flags_.get<uint8_t>(id) = 0;
    --size_;
  }
}

// Where the list would be a burden it is given up, and the next save is a whole one.
void KeySet::note_removal(uint32_t id, const Reserve& reserve) {
  if (removed_.empty() || removed_.back().bytes() >= kRemovedChunkBytes) {
    try {
      knows_changes_ = removed_.size() * kRemovedChunkBytes <= kMiB + 4 * id_limit_;
      if (knows_changes_) removed_reservation_.merge(reserve(kRemovedChunkCharge));
    } catch (const ResourceError&) {
      knows_changes_ = false;
    }
    if (!knows_changes_) {
      removed_.clear();
      removed_reservation_ = {};
      return;
    }
    removed_.emplace_back();
  }
  add_key(id, removed_.back());
}

std::vector<uint32_t> KeySet::scan(Scan& scan, size_t record_bytes, RecordBlock& block) const {
  const uint8_t wanted = scan.only_changes ? kChanged : kLive;
  std::vector<uint32_t> ids;
  for (; scan.cursor < id_limit_ && ids.size() < scan.most_keys; ++scan.cursor) {
    if ((flags_.get<uint8_t>(scan.cursor) & wanted) == 0) continue;
    if (ids.size() * record_bytes + block.keys.bytes() >= RecordBlock::kMostBytes) break;
    ids.push_back(static_cast<uint32_t>(scan.cursor));
    add_key(scan.cursor, block.keys);
    if (has_usage_) block.usage.push_back(usage(scan.cursor));
  }
  scan.has_ended = scan.cursor >= id_limit_;
  return ids;
}

void KeySet::scan_removed(Scan& scan, RecordBlock& block) const {
  if (scan.cursor < removed_.size()) block.keys = removed_[scan.cursor++];
  scan.has_ended = scan.cursor >= removed_.size();
}

void KeySet::mark_saved() {
  for (size_t id = 0; id < id_limit_; ++id) {
    uint8_t& flags = flags_.get<uint8_t>(id);
    flags = (flags & kLive) != 0 ? kLive | kSaved : 0;
  }
  knows_changes_ = true;
  removed_.clear();
  removed_reservation_ = {};
}

}  // namespace headrace
