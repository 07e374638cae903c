// Gives each key a small id for as long as it is there, and knows what has changed since a save.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "embedding/backend.h"
#include "embedding/local/code_index.h"
#include "embedding/local/slab_array.h"

namespace headrace {

/// Calls that are const may run concurrently, and so may `touch` for different ids.
class KeySet {
 public:
  KeySet(bool has_text, bool has_usage) : has_text_(has_text), has_usage_(has_usage) {}

  size_t size() const { return size_; }
  /// Every id is below this.
  size_t id_limit() const { return id_limit_; }
  bool is_live(size_t id) const { return (flags_.get<uint8_t>(id) & kLive) != 0; }
  uint64_t code(size_t id) const;
  Usage usage(size_t id) const { return usage_.get<Usage>(id); }

  /// Fills `ids`, with kNoId for what is absent. At most kRecordsAtOnce at a time.
  void find(Keys keys, std::span<uint32_t> ids) const;
  void find(Call& call, const KeyGroups& groups, std::span<uint32_t> ids) const;

  /// Makes sure that `insert` cannot fail, and returns what `id_limit` will be after it.
  size_t make_room(const KeyGroups& groups, std::span<const uint8_t> is_new,
                   const Reserve& reserve);
  void expect(size_t size, const Reserve& reserve);
  /// Adds the groups that are marked, and fills in their ids. They have to be touched next.
  void insert(Call& call, const KeyGroups& groups, std::span<const uint8_t> is_new,
              std::span<uint32_t> ids);
  /// Passes over kNoId.
  void erase(std::span<const uint32_t> ids, const Reserve& reserve);

  void prefetch_touch(uint32_t id) const {
    if (knows_changes_) __builtin_prefetch(flags_.at(id), 1, 2);
    if (has_usage_) __builtin_prefetch(usage_.at(id), 1, 2);
    asm volatile("");  // GCC drops the calls of a function that only prefetches.
  }
  /// Notes a change. Returns the key's usage, or null if that is not tracked.
  Usage* touch(uint32_t id) {
    // Before the first save every key counts as changed, which spares a cache miss here.
    if (knows_changes_) flags_.get<uint8_t>(id) |= kChanged;
    return has_usage_ ? &usage_.get<Usage>(id) : nullptr;
  }

  /// Fills the keys and the usage of `block`, and gives their ids.
  std::vector<uint32_t> scan(Scan& scan, size_t record_bytes, RecordBlock& block) const;
  void scan_removed(Scan& scan, RecordBlock& block) const;
  void mark_saved();
  bool knows_changes() const { return knows_changes_; }

 private:
  static constexpr uint8_t kLive = 1;
  static constexpr uint8_t kChanged = 2;
  static constexpr uint8_t kSaved = 4;

  // The strings of one part, each after two bytes of length.
  struct Texts {
    Pages pages;
    Reservation reservation;
    size_t end = 0;
    size_t unused = 0;
  };

  std::string_view text(size_t id) const;
  void add_key(size_t id, KeyColumn& keys) const;
  template <class TextAt>
  void find_codes(std::span<const uint64_t> codes, TextAt text_at, std::span<uint32_t> ids) const;
  void make_room_for_text(size_t part, size_t bytes, const Reserve& reserve);
  uint64_t keep_text(size_t part, Texts& texts, std::string_view key) const;
  void note_removal(uint32_t id, const Reserve& reserve);

  bool has_text_;
  bool has_usage_;
  std::array<CodeIndex, kParts> index_;
  std::array<Texts, kParts> texts_;
  // By id: the number, or where the string is, or for an id that is free the next such.
  SlabArray keys_{sizeof(uint64_t)};
  SlabArray flags_{1};
  SlabArray usage_{sizeof(Usage)};
  size_t size_ = 0;
  size_t id_limit_ = 0;
  uint32_t first_free_ = kNoId;

  bool knows_changes_ = false;
  std::vector<KeyColumn> removed_;  // Of the keys that the last save has.
  Reservation removed_reservation_;
};

}  // namespace headrace
