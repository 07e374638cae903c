#include "data/recycling_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "core/math.h"

namespace headrace {
namespace {

constexpr size_t kLeastMapped = 32768;

// Eight sizes to each doubling, so that a block fits the next page of about the same size.
size_t block_size(size_t size) {
  return size < kLeastMapped ? round_up(std::max<size_t>(size, 1), 64)
                             : round_up(size, std::bit_floor(size) / 8);
}

}  // namespace

std::shared_ptr<RecyclingPool> RecyclingPool::make(size_t limit) {
  return {new RecyclingPool(limit), [](RecyclingPool* pool) {
            std::unique_lock lock(pool->mutex_);
            pool->limit_ = 0;
            pool->release(std::move(lock));
          }};
}

arrow::Status RecyclingPool::Allocate(int64_t size, int64_t alignment, uint8_t** out) {
  if (size < 0 || alignment > 64) return arrow::Status::Invalid("cannot allocate ", size, " bytes");
  const size_t bytes = block_size(size);
  const std::scoped_lock lock(mutex_);
  uint8_t* data = bytes < kLeastMapped ? static_cast<uint8_t*>(std::aligned_alloc(64, bytes))
                                       : take_block(bytes);
  if (data == nullptr) return arrow::Status::OutOfMemory("the system refused ", size, " bytes");
  *out = data;
  ++users_;
  statistics_.DidAllocateBytes(size);
  return arrow::Status::OK();
}

arrow::Status RecyclingPool::Reallocate(int64_t old_size, int64_t new_size, int64_t alignment,
                                        uint8_t** data) {
  if (new_size >= 0 && block_size(old_size) == block_size(new_size)) {
    statistics_.DidReallocateBytes(old_size, new_size);
    return arrow::Status::OK();
  }
  uint8_t* old = *data;
  ARROW_RETURN_NOT_OK(Allocate(new_size, alignment, data));
  std::memcpy(*data, old, std::min(old_size, new_size));
  Free(old, old_size, alignment);
  return arrow::Status::OK();
}

void RecyclingPool::Free(uint8_t* data, int64_t size, int64_t /*alignment*/) {
  std::unique_lock lock(mutex_);
  if (const size_t bytes = block_size(size); bytes < kLeastMapped) {
    std::free(data);
  } else {
    // Before its equals, so that the block most likely to be in the CPU's cache is taken first.
    spare_.emplace_hint(spare_.lower_bound(bytes), bytes, data);
  }
  statistics_.DidFreeBytes(size);
  release(std::move(lock));
}

uint8_t* RecyclingPool::take_block(size_t size) {
  if (const auto found = spare_.lower_bound(size); found != spare_.end() && found->first == size) {
    return spare_.extract(found).mapped();
  }
  unmap_spare_blocks(size);
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  mapped_ += size;
  return static_cast<uint8_t*>(data);
}

void RecyclingPool::unmap_spare_blocks(size_t room) {
  while (mapped_ + room > limit_ && !spare_.empty()) {
    const auto block = spare_.extract(std::prev(spare_.end()));
    munmap(block.mapped(), block.key());
    mapped_ -= block.key();
  }
}

void RecyclingPool::release(std::unique_lock<std::mutex> lock) {
  unmap_spare_blocks(0);
  const bool last = --users_ == 0;
  lock.unlock();
  if (last) delete this;
}

}  // namespace headrace
