// Runs of records, each a key and a value of any bytes, in files that start out in memory.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <shared_mutex>
#include <string>
#include <string_view>

#include "storage/file_system.h"

namespace headrace {

using OpenScratch = std::function<std::shared_ptr<File>()>;

/// Bytes of a file that nothing changes any more.
struct Blob {
  std::shared_ptr<File> file;
  uint64_t offset = 0;
  uint64_t size = 0;

  /// Gives `take` the bytes, a part at a time.
  void read(const std::function<void(std::string_view)>& take) const;
};

/// A scratch file that is opened only once it outgrows kMostHeld, so small work needs no disk.
/// Only writing calls `open`.
class SpillFile final : public File, public std::enable_shared_from_this<SpillFile> {
 public:
  static constexpr size_t kMostHeld = size_t{256} << 10;

  explicit SpillFile(OpenScratch open) : open_(std::move(open)) {}

  /// Copies `blob` to the end. Several threads may do so at once.
  Blob append(const Blob& blob);

  const std::string& name() const override;
  uint64_t size() const override { return size_; }
  void read_at(uint64_t offset, std::span<std::byte> out) const override;
  void write_at(uint64_t offset, std::span<const std::byte> bytes) override;
  void allocate(uint64_t size) override;
  void sync() override {}

 private:
  void grow(uint64_t size);

  OpenScratch open_;
  mutable std::shared_mutex mutex_;
  std::atomic<uint64_t> size_ = 0;
  std::string held_;
  std::shared_ptr<File> file_;
};

/// The views last until the next record is taken.
struct KeyValue {
  std::string_view key;
  std::string_view value;
};

/// Seven bits to a byte, the lowest first. Writes at most 10 bytes, and returns their end.
inline char* put_varint(uint64_t value, char* out) {
  for (; value >= 0x80; value >>= 7) *out++ = static_cast<char>(value | 0x80);
  *out++ = static_cast<char>(value);
  return out;
}

inline uint64_t take_varint(const char*& in) {
  uint64_t value = 0;
  for (unsigned shift = 0;; shift += 7) {
    const auto byte = static_cast<uint8_t>(*in++);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80 || shift == 63) return value;
  }
}

/// A record is the sizes of its key and its value as varints, and then both.
constexpr size_t kMostRecordHead = 20;
char* put_record(std::string_view key, std::string_view value, char* out);
inline KeyValue take_record(const char*& in) {
  const size_t key = take_varint(in);
  const size_t value = take_varint(in);
  in += key + value;
  return {{in - value - key, key}, {in - value, value}};
}

/// What a reader or a writer of records holds, beside a record that is longer.
constexpr size_t kRecordBufferBytes = size_t{64} << 10;

class RecordWriter {
 public:
  /// Appends to `file`, which nothing else may write meanwhile.
  explicit RecordWriter(std::shared_ptr<File> file);
  explicit RecordWriter(const OpenScratch& open)
      : RecordWriter(std::make_shared<SpillFile>(open)) {}

  void add(std::string_view key, std::string_view value);
  /// Of the records since the last `finish`.
  uint64_t bytes() const { return blob_.size + used_; }
  /// Returns those records. More may follow.
  Blob finish();

 private:
  void flush();

  Blob blob_;
  std::string buffer_;
  size_t used_ = 0;
};

class RecordReader {
 public:
  explicit RecordReader(Blob blob) : blob_(std::move(blob)) {}

  /// False at the end. Throws SnapshotError for a record that reaches past it.
  bool next(KeyValue& record);

 private:
  void fetch(size_t bytes);

  Blob blob_;
  std::string buffer_;
  uint64_t buffer_start_ = 0;
  size_t buffered_ = 0;
  uint64_t position_ = 0;
};

}  // namespace headrace
