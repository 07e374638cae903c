// Memory for Arrow that is reused while it is needed and then goes straight back to the system.
//
// Arrow's default pool keeps tens of MiB per thread, and the C library's either does the same or
// takes a page fault for every 4 KiB of every Parquet page.
#pragma once

#include <arrow/memory_pool.h>

#include <map>
#include <memory>
#include <mutex>

namespace headrace {

/// Thread-safe. Buffers may outlive the last pointer to their pool.
class RecyclingPool final : public arrow::MemoryPool {
 public:
  /// Freed blocks are kept only while they and those in use take no more than `limit` bytes.
  static std::shared_ptr<RecyclingPool> make(size_t limit);

  /// The most that a buffer of `size` bytes takes from a pool.
  static size_t footprint(size_t size) { return size + size / 8 + 4096; }

  arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override;
  arrow::Status Reallocate(int64_t old_size, int64_t new_size, int64_t alignment,
                           uint8_t** data) override;
  void Free(uint8_t* data, int64_t size, int64_t alignment) override;

  int64_t bytes_allocated() const override { return statistics_.bytes_allocated(); }
  int64_t max_memory() const override { return statistics_.max_memory(); }
  int64_t total_bytes_allocated() const override { return statistics_.total_bytes_allocated(); }
  int64_t num_allocations() const override { return statistics_.num_allocations(); }
  std::string backend_name() const override { return "headrace"; }

 private:
  explicit RecyclingPool(size_t limit) : limit_(limit) {}

  uint8_t* take_block(size_t size);
  void unmap_spare_blocks(size_t room);
  void release(std::unique_lock<std::mutex> lock);

  std::mutex mutex_;
  size_t limit_;
  size_t mapped_ = 0;
  size_t users_ = 1;  // Buffers, and one for the owners.
  std::multimap<size_t, uint8_t*> spare_;
  arrow::internal::MemoryPoolStats statistics_;
};

}  // namespace headrace
