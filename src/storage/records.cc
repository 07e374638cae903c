#include "storage/records.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "core/text.h"

namespace headrace {

void Blob::read(const std::function<void(std::string_view)>& take) const {
  std::string part;
  for (uint64_t done = 0; done < size; done += part.size()) {
    part.resize(std::min<uint64_t>(size - done, 4 * kRecordBufferBytes));
    file->read_at(offset + done, std::as_writable_bytes(std::span(part)));
    take(part);
  }
}

const std::string& SpillFile::name() const {
  static const std::string name = "(scratch)";
  return name;
}

void SpillFile::grow(uint64_t size) {
  if (size <= size_) return;
  if (!file_ && size > kMostHeld) {
    auto file = open_();
    file->write_at(0, std::as_bytes(std::span(held_)));
    file_ = std::move(file);
    std::string().swap(held_);
  }
  if (!file_) held_.resize(size);
  size_ = size;
}

void SpillFile::allocate(uint64_t size) {
  const std::unique_lock lock(mutex_);
  grow(size);
  if (file_) file_->allocate(size_);
}

void SpillFile::write_at(uint64_t offset, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  std::unique_lock lock(mutex_);
  grow(offset + bytes.size());
  if (!file_) {
    std::memcpy(&held_[offset], bytes.data(), bytes.size());
    return;
  }
  lock.unlock();
  file_->write_at(offset, bytes);
}

void SpillFile::read_at(uint64_t offset, std::span<std::byte> out) const {
  HEADRACE_CHECK(offset + out.size() <= size_);
  const std::shared_lock lock(mutex_);
  if (file_) return file_->read_at(offset, out);
  held_.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
}

Blob SpillFile::append(const Blob& blob) {
  std::unique_lock lock(mutex_);
  Blob copy{shared_from_this(), size_};
  grow(size_ + blob.size);
  lock.unlock();
  blob.read([&](std::string_view part) {
    write_at(copy.offset + copy.size, std::as_bytes(std::span(part)));
    copy.size += part.size();
  });
  return copy;
}

char* put_record(std::string_view key, std::string_view value, char* out) {
  out = put_varint(value.size(), put_varint(key.size(), out));
  return std::ranges::copy(value, std::ranges::copy(key, out).out).out;
}

RecordWriter::RecordWriter(std::shared_ptr<File> file) : blob_{std::move(file)} {
  blob_.offset = blob_.file->size();
}

void RecordWriter::add(std::string_view key, std::string_view value) {
  const size_t most = kMostRecordHead + key.size() + value.size();
  if (used_ + most > buffer_.size()) {
    flush();
    buffer_.resize(std::max(most, kRecordBufferBytes));
  }
  used_ = put_record(key, value, &buffer_[used_]) - buffer_.data();
}

void RecordWriter::flush() {
  blob_.file->write_at(blob_.offset + blob_.size, std::as_bytes(std::span(buffer_.data(), used_)));
  blob_.size += std::exchange(used_, 0);
}

Blob RecordWriter::finish() {
  flush();
  Blob done = blob_;
  blob_.offset += std::exchange(blob_.size, 0);
  return done;
}

void RecordReader::fetch(size_t bytes) {
  const uint64_t left = blob_.size - position_;
  if (position_ + std::min<uint64_t>(bytes, left) <= buffer_start_ + buffered_) return;
  buffer_start_ = position_;
  buffered_ = std::min<uint64_t>(left, std::max(bytes, kRecordBufferBytes));
  buffer_.resize(buffered_ + kMostRecordHead);  // A damaged head may be read past the end.
  blob_.file->read_at(blob_.offset + position_,
                      std::as_writable_bytes(std::span(buffer_.data(), buffered_)));
}

bool RecordReader::next(KeyValue& record) {
  if (position_ == blob_.size) return false;
  fetch(kMostRecordHead);
  const char* const head = &buffer_[position_ - buffer_start_];
  const char* in = head;
  const uint64_t key = take_varint(in);
  const uint64_t value = take_varint(in);
  const uint64_t bytes = (in - head) + key + value;
  if (std::max({key, value, bytes}) > blob_.size - position_) {
    fail<SnapshotError>("{} is not valid: a record ends too soon.", quote(blob_.file->name()));
  }
  fetch(bytes);
  in = &buffer_[position_ - buffer_start_];
  record = take_record(in);
  position_ += bytes;
  return true;
}

}  // namespace headrace
