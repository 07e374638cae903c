#include "embedding/local/record_store.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "embedding/local/code_index.h"

namespace headrace {
namespace {

constexpr uint8_t kMostHeat = 3;
// What rounding to huge pages can add to the frames and their states.
constexpr size_t kRounding = 2 * kHugePageBytes;

}  // namespace

RecordStore::RecordStore(Budget& budget, size_t headroom, size_t record_bytes,
                         std::function<std::shared_ptr<File>()> open_file)
    : budget_(budget),
      headroom_(headroom),
      record_bytes_(record_bytes),
      least_frames_(std::clamp<size_t>(kMiB / record_bytes, 16, 8192)),
      open_file_(std::move(open_file)),
      frames_(record_bytes) {}

size_t RecordStore::spare_bytes() const {
  const size_t available = budget_.available();
  return available - std::min(available, headroom_);
}

void RecordStore::grow_frames(size_t count, const Reserve& reserve) {
  const size_t before = frames_.size();
  frame_states_.grow(count, reserve);
  frames_.grow(count, reserve);
  for (size_t i = before; has_spilled() && i < count; ++i) frame(i) = {kNoId, 0, false, false};
  if (count > before) hand_ = before;
}

bool RecordStore::try_to_grow_frames(size_t count) {
  if (count <= frames_.size()) return true;
  const auto bytes = [&](size_t n) { return frames_.bytes_for(n) + frame_states_.bytes_for(n); };
  if (bytes(count) - bytes(frames_.size()) > spare_bytes()) return false;
  try {
    grow_frames(count, [&](size_t more) { return budget_.reserve(more, "hold rows"); });
  } catch (const ResourceError&) {
    return false;  // Another table was quicker.
  }
  return true;
}

void RecordStore::grow(size_t limit, const Reserve& reserve) {
  check_usable();
  if (limit <= limit_) return;
  // Nothing gives way while there are so few, so `reserve` cannot change the frames meanwhile.
  if (frames_.size() < least_frames_) grow_frames(std::min(limit, least_frames_), reserve);
  frame_of_.grow(limit, reserve);
  if (!has_spilled() && !try_to_grow_frames(limit)) begin_to_spill();
  if (has_spilled()) {
    claim_disk(limit);
    for (size_t id = limit_; id < limit; ++id) frame_of(id) = kNoId;
  }
  limit_ = limit;
  // Tables that share the budget may have taken some of the headroom.
  if (budget_.available() < headroom_ / 2) give_way(headroom_);
}

void RecordStore::claim_disk(size_t limit) {
  if (limit * record_bytes_ <= file_bytes_) return;
  const uint64_t bytes = round_up(limit * record_bytes_, 16 * kMiB);
  file_->allocate(bytes);
  file_bytes_ = bytes;
}

void RecordStore::begin_to_spill() {
  auto file = open_file_();
  file_bytes_ = limit_ * record_bytes_;
  if (file_bytes_ > 0) file->allocate(file_bytes_);
  for (uint32_t i = 0; i < frames_.size(); ++i) {
    frame(i) = {i < limit_ ? i : kNoId, 0, i < limit_, false};
    if (i < limit_) frame_of(i) = i;
  }
  file_ = std::move(file);
  owner_ = getpid();
}

void RecordStore::give_way(size_t bytes) {
  const size_t available = budget_.available();
  if (available >= bytes || frames_.size() <= least_frames_) return;
  check_usable();
  if (!has_spilled()) begin_to_spill();
  const size_t surplus = divide_up(bytes - available + kRounding, record_bytes_ + sizeof(Frame));
  const size_t kept = std::max(least_frames_, frames_.size() - std::min(frames_.size(), surplus));
  Call alone(1, 0, nullptr);
  is_broken_ = true;
  std::vector<Transfer> writes;
  for (size_t i = kept; i < frames_.size(); ++i) {
    vacate(i, writes);
    if (writes.size() == kKeysAtOnce) transfer(alone, writes, true);
  }
  transfer(alone, writes, true);
  is_broken_ = false;
  frames_.shrink(kept);
  frame_states_.shrink(kept);
  hand_ %= kept;
}

size_t RecordStore::most_at_once() const {
  return std::clamp<size_t>(frames_.size() / 2, 1, kKeysAtOnce);
}

void RecordStore::vacate(size_t index, std::vector<Transfer>& writes) {
  const Frame& old = frame(index);
  if (old.id == kNoId) return;
  if (old.is_changed) writes.push_back({old.id, frames_.at(index)});
  frame_of(old.id) = kNoId;
}

// A hand goes round and cools each frame that it passes, until it finds a cold one.
uint32_t RecordStore::take_frame(std::vector<Transfer>& writes) {
  while (true) {
    const size_t index = std::exchange(hand_, hand_ + 1 < frames_.size() ? hand_ + 1 : 0);
    Frame& state = frame(index);
    if (state.is_pinned) continue;
    if (state.heat == 0) {
      vacate(index, writes);
      return static_cast<uint32_t>(index);
    }
    --state.heat;
  }
}

void RecordStore::fetch(Call& call, std::span<const uint32_t> ids, std::span<const uint8_t> is_new,
                        std::span<std::byte*> records) {
  check_usable();
  if (const size_t spare = spare_bytes(); spare > 3 * kRounding) {
    const size_t more = (spare - 2 * kRounding) / (record_bytes_ + sizeof(Frame));
    try_to_grow_frames(std::min(limit_, frames_.size() + more));
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + 16 < ids.size() && ids[i + 16] != kNoId) __builtin_prefetch(&frame_of(ids[i + 16]));
    if (ids[i] == kNoId || frame_of(ids[i]) == kNoId) continue;
    Frame& state = frame(frame_of(ids[i]));
    state.heat += state.heat < kMostHeat ? 1 : 0;
    state.is_pinned = true;
  }
  is_broken_ = true;
  std::vector<Transfer> writes;
  std::vector<Transfer> reads;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] == kNoId || frame_of(ids[i]) != kNoId) continue;
    const uint32_t index = frame_of(ids[i]) = take_frame(writes);
    frame(index) = {ids[i], 0, false, true};
    if (is_new.empty() || is_new[i] == 0) reads.push_back({ids[i], frames_.at(index)});
  }
  transfer(call, writes, true);
  transfer(call, reads, false);
  is_broken_ = false;
  for (size_t i = 0; i < ids.size(); ++i) {
    records[i] = ids[i] == kNoId ? nullptr : frames_.at(frame_of(ids[i]));
    if (ids[i] == kNoId) continue;
    Frame& state = frame(frame_of(ids[i]));
    state.is_pinned = false;
    state.is_changed = state.is_changed || !is_new.empty();
  }
}

void RecordStore::copy(Call& call, std::span<const uint32_t> ids, std::byte* out) const {
  check_usable();
  std::vector<Transfer> reads;
  for (const uint32_t id : ids) {
    const uint32_t index = has_spilled() ? frame_of(id) : id;
    if (index == kNoId) reads.push_back({id, out});
    if (index != kNoId) std::memcpy(out, frames_.at(index), record_bytes_);
    out += record_bytes_;
  }
  transfer(call, reads, false);
}

// In the order of the file, and as one request where neighbours there are neighbours in memory.
void RecordStore::transfer(Call& call, std::vector<Transfer>& transfers, bool is_write) const {
  std::ranges::sort(transfers, {}, &Transfer::id);
  call.for_blocks(0, transfers.size(), [&](size_t first, size_t count) {
    for (size_t i = first, run = 1; i < first + count; i += std::exchange(run, 1)) {
      const Transfer& start = transfers[i];
      while (i + run < first + count && transfers[i + run].id == start.id + run &&
             transfers[i + run].record == start.record + run * record_bytes_) {
        ++run;
      }
      const std::span bytes(start.record, run * record_bytes_);
      const uint64_t offset = uint64_t{start.id} * record_bytes_;
      is_write ? file_->write_at(offset, bytes) : file_->read_at(offset, bytes);
    }
  });
  transfers.clear();
}

void RecordStore::check_usable() const {
  if (is_broken_) {
    fail<IoError>("The table lost rows when its scratch file failed. Restore or load it again.");
  }
  if (has_spilled() && owner_ != getpid()) {
    fail<OptionError>(
        "The table has rows on disk that belong to the process from which this one was forked. "
        "Load it after the fork, or share it through Redis.");
  }
}

}  // namespace headrace
