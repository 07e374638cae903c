#include "storage/block_store.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"

namespace headrace {
namespace {

constexpr size_t kStep = 8 * kMiB;
constexpr std::string_view kPurpose = "hold blocks of data";

}  // namespace

BlockStore::BlockStore(Budget& budget, uint64_t size,
                       std::function<std::shared_ptr<File>()> open_file)
    : budget_(budget), size_(size), open_file_(std::move(open_file)), all_zero_(true) {}

BlockStore::BlockStore(Budget& budget, std::shared_ptr<File> file)
    : budget_(budget), size_(file->size()), file_(std::move(file)), all_zero_(false) {}

File& BlockStore::file() {
  if (!file_) {
    auto file = open_file_();
    file->allocate(size_);
    file_ = std::move(file);
  }
  return *file_;
}

void BlockStore::keep_in_memory(size_t most, const std::function<void()>& poll) {
  // Whole huge pages, so that the last one does not reach past the reservation.
  const size_t wanted = most >= size_ ? size_ : most / (2 * kMiB) * (2 * kMiB);
  const size_t held = bytes_in_memory();
  if (wanted < size_) file();
  if (wanted <= held) {
    if (wanted == held) return;
    save_from(wanted, poll);
    memory_.discard_from(wanted);
    reservation_.shrink_to(wanted);
    return;
  }
  // Growing is rare, so it goes through the file rather than hold two copies.
  if (held > 0) keep_in_memory(0, poll);
  Reservation reservation = budget_.reserve(wanted, kPurpose);
  Pages memory(wanted);
  for (size_t offset = 0; !all_zero_ && offset < wanted; offset += kStep) {
    if (poll) poll();
    file_->read_at(offset, {memory.data() + offset, std::min(kStep, wanted - offset)});
  }
  reservation_ = std::move(reservation);
  memory_ = std::move(memory);
  unsaved_ = false;
}

void BlockStore::flush(const std::function<void()>& poll) {
  file();
  save_from(0, poll);
  unsaved_ = false;
}

void BlockStore::save_from(size_t offset, const std::function<void()>& poll) {
  for (; unsaved_ && offset < bytes_in_memory(); offset += kStep) {
    if (poll) poll();
    file().write_at(offset, {memory_.data() + offset, std::min(kStep, bytes_in_memory() - offset)});
  }
}

size_t BlockStore::part_in_memory(uint64_t offset, size_t size) const {
  HEADRACE_CHECK(offset + size <= size_ && (file_ || bytes_in_memory() == size_));
  return std::min<uint64_t>(size,
                            bytes_in_memory() - std::min<uint64_t>(bytes_in_memory(), offset));
}

void BlockStore::copy_out(uint64_t offset, std::span<std::byte> out) const {
  const size_t held = part_in_memory(offset, out.size());
  if (held > 0) std::memcpy(out.data(), memory_.data() + offset, held);
  file_->read_at(offset + held, out.subspan(held));
}

std::shared_ptr<const std::byte> BlockStore::read_bytes(uint64_t offset, size_t size) const {
  const size_t held = part_in_memory(offset, size);
  if (held == size) return {std::shared_ptr<void>(), memory_.data() + offset};
  if (held == 0) return file_->map(offset, size);
  const auto copy = std::make_shared<Pages>(size);
  copy_out(offset, {copy->data(), size});
  return {copy, copy->data()};
}

std::span<std::byte> BlockStore::open_block(uint64_t offset, size_t size,
                                            std::span<std::byte> buffer) const {
  if (part_in_memory(offset, size) == size) return {memory_.data() + offset, size};
  HEADRACE_CHECK(size <= buffer.size());
  copy_out(offset, buffer.first(size));
  return buffer.first(size);
}

void BlockStore::write_bytes(uint64_t offset, std::span<const std::byte> block) {
  const size_t held = part_in_memory(offset, block.size());
  if (all_zero_) all_zero_ = false;
  if (held > 0 && !unsaved_) unsaved_ = true;
  if (held > 0 && block.data() != memory_.data() + offset) {
    std::memcpy(memory_.data() + offset, block.data(), held);
  }
  if (held < block.size()) file_->write_at(offset + held, block.subspan(held));
}

}  // namespace headrace
