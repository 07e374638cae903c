#include "core/budget.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "core/error.h"
#include "core/math.h"
#include "core/text.h"

namespace headrace {

Reservation& Reservation::operator=(Reservation&& other) noexcept {
  std::swap(budget_, other.budget_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Reservation::~Reservation() { shrink_to(0); }

void Reservation::shrink_to(size_t bytes) {
  if (bytes < bytes_) budget_->used_ -= std::exchange(bytes_, bytes) - bytes;
}

void Reservation::merge(Reservation other) {
  if (other.budget_ != nullptr) budget_ = other.budget_;
  bytes_ += std::exchange(other.bytes_, 0);
}

size_t Budget::available() const { return limit_ - std::min(limit_, used_.load()); }

void Budget::require(size_t bytes, std::string_view purpose) const {
  if (const size_t needed = used_ + bytes; needed > limit_) refuse(needed, purpose);
}

Reservation Budget::reserve(size_t bytes, std::string_view purpose) {
  const size_t needed = used_ += bytes;
  Reservation reservation(this, bytes);
  if (bytes > 0 && needed > limit_) refuse(needed, purpose);
  return reservation;
}

void Budget::refuse(size_t needed, std::string_view purpose) const {
  // The overhead is measured and varies a little from run to run, so the figure leaves room.
  fail<ResourceError>("A {} budget of {} is too small to {}. Set {} to {} or more.", option_,
                      format_bytes(limit_), purpose, option_,
                      format_bytes(round_up(needed + 2 * kMiB, 8 * kMiB)));
}

Pages::Pages(size_t bytes, size_t small_bytes) {
  if (bytes == 0) return;
  const size_t padded = round_up(bytes + 64, sysconf(_SC_PAGESIZE));
  // Only ranges that are aligned to a huge page can become one.
  const size_t slack = bytes >= kHugePageBytes ? kHugePageBytes : 0;
  void* mapped = mmap(nullptr, padded + slack, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) {
    fail<ResourceError>("The system refused {} of memory. Set memory to less than it has.",
                        format_bytes(bytes));
  }
  const size_t lead = slack == 0 ? 0 : -reinterpret_cast<uintptr_t>(mapped) % slack;
  data_ = {static_cast<std::byte*>(mapped) + lead, Unmap{padded}};
  if (slack == 0) return;
  if (lead > 0) munmap(mapped, lead);
  munmap(data() + padded, slack - lead);
  madvise(data(), padded, MADV_HUGEPAGE);
  if (small_bytes > 0) madvise(data(), std::min(small_bytes, padded), MADV_NOHUGEPAGE);
}

void Pages::populate(size_t offset, size_t bytes) const {
  constexpr int kPopulateWrite = 23;  // From Linux 5.14 on, and not in older headers.
  const size_t lead = offset % sysconf(_SC_PAGESIZE);
  madvise(data() + offset - lead, bytes + lead, kPopulateWrite);
}

void Pages::discard_from(size_t offset) {
  const size_t begin = round_up(offset, sysconf(_SC_PAGESIZE));
  const size_t end = data_ ? data_.get_deleter().bytes : 0;
  if (begin >= end) return;
  // Otherwise the kernel may later fill the gap to make a huge page.
  madvise(data() + begin, end - begin, MADV_NOHUGEPAGE);
  madvise(data() + begin, end - begin, MADV_DONTNEED);
}

void Pages::Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

}  // namespace headrace
