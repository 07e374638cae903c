#include "features/workflow/key_index.h"

#include <array>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "core/hash.h"

namespace headrace {
namespace {

constexpr uint32_t kLong = uint32_t{1} << 31;
constexpr size_t kKeysAtOnce = 128;

template <class T>
uint64_t load(const char* bytes) {
  T value = 0;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

}  // namespace

inline KeyIndex::Entry KeyIndex::entry_for(std::string_view key) {
  const size_t size = key.size();
  if (size > 8) return {0, static_cast<uint32_t>(hash_bytes(key)) | kLong, 0};
  const char* const bytes = key.data();
  uint64_t word = 0;
  if (size >= 4) {
    word = load<uint32_t>(bytes) | load<uint32_t>(bytes + size - 4) << 8 * (size - 4);
  } else {
    for (size_t i = 0; i < size; ++i) word |= load<uint8_t>(bytes + i) << 8 * i;
  }
  return {word, static_cast<uint32_t>(size + 1), 0};
}

inline KeyIndex::Entry* KeyIndex::home_of(const Entry& entry) const {
  const uint64_t hash = entry.tag >= kLong ? entry.tag << 1 : mix(entry.word) >> 32;
  return reinterpret_cast<Entry*>(entries_.data()) + (hash * slots_ >> 32);
}

std::string_view KeyIndex::long_key(const Entry& entry) const {
  const char* start = reinterpret_cast<const char*>(long_keys_.data()) + entry.word;
  return {start + 4, load<uint32_t>(start)};
}

void KeyIndex::reserve(size_t keys, size_t long_bytes) {
  HEADRACE_CHECK(keys <= kMostKeys);
  if (long_bytes > long_capacity_) {
    const Pages old = std::exchange(long_keys_, Pages(long_bytes));
    if (long_bytes_ > 0) std::memcpy(long_keys_.data(), old.data(), long_bytes_);
    long_capacity_ = long_bytes;
  }
  if (keys <= capacity_ && slots_ > 0) return;
  const size_t old_slots = std::exchange(slots_, slots_for(keys));
  const Pages old = std::exchange(entries_, Pages(slots_ * sizeof(Entry)));
  entries_.populate(0, slots_ * sizeof(Entry));
  capacity_ = keys;
  auto* const first = reinterpret_cast<Entry*>(entries_.data());
  for (const Entry& entry : std::span(reinterpret_cast<const Entry*>(old.data()), old_slots)) {
    if (entry.tag == 0) continue;
    Entry* slot = home_of(entry);
    while (slot->tag != 0) slot = slot + 1 == first + slots_ ? first : slot + 1;
    *slot = entry;
  }
}

// Calls `use(i, slot, wanted)` with the slot that holds key i, or else the free one that would.
template <class Use>
void KeyIndex::probe(const KeyBatch& keys, Use use) const {
  auto* const first = reinterpret_cast<Entry*>(entries_.data());
  Entry* const end = first + slots_;
  std::array<Entry, kKeysAtOnce> wanted;
  std::array<Entry*, kKeysAtOnce> homes;
  for (size_t begin = 0; begin < keys.size(); begin += kKeysAtOnce) {
    const size_t count = std::min(kKeysAtOnce, keys.size() - begin);
    for (size_t i = 0; i < count; ++i) {
      wanted[i] = entry_for(keys[begin + i]);
      homes[i] = home_of(wanted[i]);
      __builtin_prefetch(homes[i]);
    }
    for (size_t i = 0; i < count; ++i) {
      Entry* slot = homes[i];
      for (; slot->tag != 0; slot = slot + 1 == end ? first : slot + 1) {
        if (slot->tag != wanted[i].tag) continue;
        if (slot->tag < kLong ? slot->word == wanted[i].word : long_key(*slot) == keys[begin + i])
          break;
      }
      use(begin + i, *slot, wanted[i]);
    }
  }
}

void KeyIndex::insert(const KeyBatch& keys, std::span<uint32_t> numbers) {
  probe(keys, [&](size_t i, Entry& slot, const Entry& wanted) {
    if (slot.tag == 0) {
      HEADRACE_CHECK(size_ < capacity_ && long_bytes_ + long_bytes_of(keys[i]) <= long_capacity_);
      slot = {wanted.word, wanted.tag, static_cast<uint32_t>(size_++)};
      if (wanted.tag >= kLong) {
        const auto size = static_cast<uint32_t>(keys[i].size());
        slot.word = std::exchange(long_bytes_, long_bytes_ + 4 + size);
        std::memcpy(long_keys_.data() + slot.word, &size, 4);
        std::memcpy(long_keys_.data() + slot.word + 4, keys[i].data(), size);
      }
    }
    numbers[i] = slot.number;
  });
}

void KeyIndex::find(const KeyBatch& keys, std::span<uint32_t> numbers) const {
  probe(keys, [&](size_t i, const Entry& slot, const Entry&) {
    numbers[i] = slot.tag == 0 ? kNotFound : slot.number;
  });
}

void KeyIndex::for_each(const std::function<void(std::string_view, uint32_t)>& visit) const {
  for (const Entry& entry : std::span(reinterpret_cast<const Entry*>(entries_.data()), slots_)) {
    if (entry.tag == 0) continue;
    visit(entry.tag >= kLong
              ? long_key(entry)
              : std::string_view(reinterpret_cast<const char*>(&entry.word), entry.tag - 1),
          entry.number);
  }
}

}  // namespace headrace
