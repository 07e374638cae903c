// An array that may be larger than memory, read and written in blocks of the caller's choosing.
//
// The first part of it stays in memory and the rest lives in a file. For passes over all of the
// data that beats any eviction policy, under which each block leaves just before it is needed.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "core/budget.h"
#include "storage/file_system.h"

namespace headrace {

/// Reads may run concurrently, and so may edits of different bytes. The rest needs the store alone.
/// A block that is not in memory costs its size while it is open, which the caller reserves.
class BlockStore {
 public:
  /// `size` zeros. `open_file` gives an empty file, and is called only if one is needed.
  BlockStore(Budget& budget, uint64_t size, std::function<std::shared_ptr<File>()> open_file);
  /// The contents of `file`.
  BlockStore(Budget& budget, std::shared_ptr<File> file);

  uint64_t size() const { return size_; }
  size_t bytes_in_memory() const { return reservation_.bytes(); }

  /// Moves bytes so that memory holds as many as `most` allows, and claims the disk space for the
  /// rest. Must precede the first read or edit. Calls `poll` every few milliseconds.
  void keep_in_memory(size_t most, const std::function<void()>& poll = {});

  /// Makes the file hold everything.
  void flush(const std::function<void()>& poll = {});

  /// Items `[first, first + count)` of the store, seen as an array of T.
  template <class T>
  std::shared_ptr<const T> read(uint64_t first, size_t count) const {
    return std::reinterpret_pointer_cast<const T>(read_bytes(first * sizeof(T), count * sizeof(T)));
  }

  /// Those bytes: in place if they are in memory, and otherwise copied to `buffer`, which must
  /// have room for them. For small blocks that costs less than `read`, which maps them.
  std::span<const std::byte> view(uint64_t offset, size_t size, std::span<std::byte> buffer) const {
    return open_block(offset, size, buffer);
  }

  /// Calls `change(T*)` on those items, in place if they are in memory and otherwise in `buffer`,
  /// which must have room for them.
  template <class T, class Change>
  void edit(uint64_t first, size_t count, std::span<std::byte> buffer, Change change) {
    const auto block = open_block(first * sizeof(T), count * sizeof(T), buffer);
    change(reinterpret_cast<T*>(block.data()));
    write_bytes(first * sizeof(T), block);
  }

  template <class T>
  void write(uint64_t first, size_t count, const T* items) {
    write_bytes(first * sizeof(T), std::as_bytes(std::span(items, count)));
  }

 private:
  std::shared_ptr<const std::byte> read_bytes(uint64_t offset, size_t size) const;
  std::span<std::byte> open_block(uint64_t offset, size_t size, std::span<std::byte> buffer) const;
  void write_bytes(uint64_t offset, std::span<const std::byte> block);
  void copy_out(uint64_t offset, std::span<std::byte> out) const;
  size_t part_in_memory(uint64_t offset, size_t size) const;
  void save_from(size_t offset, const std::function<void()>& poll);
  File& file();

  Budget& budget_;
  uint64_t size_;
  std::function<std::shared_ptr<File>()> open_file_;
  std::shared_ptr<File> file_;
  Reservation reservation_;
  Pages memory_;
  std::atomic<bool> all_zero_;
  std::atomic<bool> unsaved_ = false;  // Memory holds changes that the file lacks.
};

}  // namespace headrace
