#include "embedding/local/slab_array.h"

#include <bit>

#include "core/math.h"

namespace headrace {
namespace {

constexpr size_t kSlabBytes = 64 * kMiB;
// Up to here an array takes small pages, so that a small table is cheap.
constexpr size_t kSmallBytes = 4 * kMiB;

}  // namespace

SlabArray::SlabArray(size_t item_bytes)
    : item_bytes_(item_bytes),
      bits_(std::bit_width(kSlabBytes / item_bytes) - 1),
      mask_((size_t{1} << bits_) - 1) {}

size_t SlabArray::bytes_for(size_t size) const {
  const size_t slab = round_up(item_bytes_ << bits_, kPageBytes);
  const size_t rest = (size & mask_) * item_bytes_;
  const bool is_small = size * item_bytes_ <= kSmallBytes;
  return (size >> bits_) * slab +
         std::min<size_t>(slab, round_up(rest, is_small ? kPageBytes : kHugePageBytes));
}

void SlabArray::grow(size_t size, const Reserve& reserve) {
  if (size <= size_) return;
  const size_t more_bytes = bytes_for(size) - reservation_.bytes();
  Reservation more = more_bytes > 0 ? reserve(more_bytes) : Reservation();
  while (slabs_.size() << bits_ < size) {
    const size_t small_bytes = slabs_.empty() ? kSmallBytes : 0;
    slabs_.emplace_back(item_bytes_ << bits_, small_bytes);
  }
  reservation_.merge(std::move(more));
  size_ = size;
}

void SlabArray::shrink(size_t size) {
  if (size >= size_) return;
  slabs_.resize(divide_up(size, mask_ + 1));
  if ((size & mask_) != 0) slabs_.back().discard_from((size & mask_) * item_bytes_);
  reservation_.shrink_to(bytes_for(size));
  size_ = size;
}

}  // namespace headrace
