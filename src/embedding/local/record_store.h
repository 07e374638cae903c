// The records of a table, by id: all in memory while the budget allows, and from then on in a
// scratch file, with memory as a cache of those that are used most.
//
// Records have one size, so each has a fixed place in the file and nothing needs compacting.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "embedding/call.h"
#include "embedding/local/slab_array.h"
#include "storage/file_system.h"

namespace headrace {

/// One thread at a time, except for the calls that are const.
class RecordStore {
 public:
  /// Records leave `headroom` of the budget to others. `budget` must outlive this.
  RecordStore(Budget& budget, size_t headroom, size_t record_bytes,
              std::function<std::shared_ptr<File>()> open_file);

  bool has_spilled() const { return file_ != nullptr; }
  /// Only for a store that has not.
  std::byte* at(uint32_t id) const { return frames_.at(id); }

  /// Makes room for the ids below `limit`, in memory or on disk.
  void grow(size_t limit, const Reserve& reserve);
  /// Spills until the budget has `bytes` left, or as far as it can.
  void give_way(size_t bytes);
  /// Keeps that much free from now on, for a need that comes again and again.
  void raise_headroom(size_t bytes) { headroom_ = std::max(headroom_, bytes); }

  /// The most ids that `fetch` takes.
  size_t most_at_once() const;
  /// Fills `records`, which are valid until the next call that is not const. kNoId gives null.
  /// `is_new` is empty for reading; for writing it marks the records that need not be read.
  void fetch(Call& call, std::span<const uint32_t> ids, std::span<const uint8_t> is_new,
             std::span<std::byte*> records);
  /// Copies records to `out`, and leaves the cache as it is.
  void copy(Call& call, std::span<const uint32_t> ids, std::byte* out) const;

 private:
  struct Frame {
    uint32_t id;
    uint8_t heat;
    bool is_changed;
    bool is_pinned;
  };
  struct Transfer {
    uint32_t id;
    std::byte* record;
  };

  Frame& frame(size_t index) const { return frame_states_.get<Frame>(index); }
  uint32_t& frame_of(size_t id) const { return frame_of_.get<uint32_t>(id); }

  size_t spare_bytes() const;
  bool try_to_grow_frames(size_t count);
  void grow_frames(size_t count, const Reserve& reserve);
  void begin_to_spill();
  void claim_disk(size_t limit);
  uint32_t take_frame(std::vector<Transfer>& writes);
  void vacate(size_t index, std::vector<Transfer>& writes);
  void transfer(Call& call, std::vector<Transfer>& transfers, bool is_write) const;
  void check_usable() const;

  Budget& budget_;
  size_t headroom_;
  size_t record_bytes_;
  size_t least_frames_;
  std::function<std::shared_ptr<File>()> open_file_;
  size_t limit_ = 0;
  SlabArray frames_;
  // These two have their share of the budget all along, so that spilling needs no more memory. They
  // are not touched before that.
  SlabArray frame_states_{sizeof(Frame)};
  SlabArray frame_of_{sizeof(uint32_t)};

  std::shared_ptr<File> file_;
  uint64_t file_bytes_ = 0;
  pid_t owner_ = 0;
  size_t hand_ = 0;
  bool is_broken_ = false;
};

}  // namespace headrace
