// The binary encoding of stored parts: little-endian values, and arrays with a 64-bit length.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/error.h"

namespace headrace {

static_assert(std::endian::native == std::endian::little);

class ByteWriter {
 public:
  template <class T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void put(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void put(std::string_view text) {
    put<uint64_t>(text.size());
    bytes_ += text;
  }

  template <class T>
  void put(const std::vector<T>& values) {
    put<uint64_t>(values.size());
    for (const T& value : values) put(value);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// Throws SnapshotError rather than read past the end or allocate more than the input could fill.
class ByteReader {
 public:
  using ReadAt = std::function<void(uint64_t offset, std::span<std::byte> out)>;

  /// `bytes` must outlive the reader. `name` is for errors.
  ByteReader(std::string_view bytes, std::string name) : bytes_(bytes), name_(std::move(name)) {}
  /// Fetches the `size` bytes a little at a time.
  ByteReader(uint64_t size, ReadAt read_at, std::string name)
      : name_(std::move(name)), read_at_(std::move(read_at)), size_(size) {}
  ByteReader(const ByteReader&) = delete;
  ByteReader& operator=(const ByteReader&) = delete;

  template <class T>
  T get() {
    if constexpr (std::is_same_v<T, std::string>) {
      return std::string(take(get<uint64_t>()));
    } else {
      T value{};
      take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
      return value;
    }
  }

  template <class T>
  std::vector<T> get_vector() {
    std::vector<T> values(get_count(std::is_arithmetic_v<T> ? sizeof(T) : 8));
    for (T& value : values) value = get<T>();
    return values;
  }

  /// The length of an array whose items take at least `item_bytes` each.
  size_t get_count(size_t item_bytes) {
    const auto count = get<uint64_t>();
    expect(count <= left() / item_bytes, "an array is longer than the file");
    return count;
  }

  void expect(bool condition, std::string_view otherwise) const {
    if (!condition) fail<SnapshotError>("{} is not valid: {}.", name_, otherwise);
  }

  uint64_t left() const { return bytes_.size() + (size_ - fetched_); }
  bool at_end() const { return left() == 0; }

 private:
  std::string_view take(size_t size) {
    if (size > bytes_.size()) fetch(size);
    const std::string_view taken = bytes_.substr(0, size);
    bytes_.remove_prefix(size);
    return taken;
  }

  void fetch(size_t size) {
    expect(size <= left(), "it ends too soon");
    const uint64_t offset = size_ - left();
    buffer_.resize(std::min<uint64_t>(left(), std::max(size, size_t{1} << 18)));
    read_at_(offset, std::as_writable_bytes(std::span(buffer_)));
    fetched_ = offset + buffer_.size();
    bytes_ = buffer_;
  }

  std::string_view bytes_;
  std::string name_;
  ReadAt read_at_;
  uint64_t size_ = 0;
  uint64_t fetched_ = 0;
  std::string buffer_;
};

}  // namespace headrace
