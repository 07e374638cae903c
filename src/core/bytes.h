// The binary encoding of stored parts: little-endian values, and arrays with a 64-bit length.
#pragma once

#include <bit>
#include <cstdint>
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
  /// `bytes` must outlive the reader. `name` is for errors.
  ByteReader(std::string_view bytes, std::string name) : bytes_(bytes), name_(std::move(name)) {}

  template <class T>
  T get() {
    if constexpr (std::is_same_v<T, std::string>) {
      return std::string(take(get<uint64_t>()));
    } else {
      T value;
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
    expect(count <= bytes_.size() / item_bytes, "an array is longer than the file");
    return count;
  }

  void expect(bool condition, std::string_view otherwise) const {
    if (!condition) fail<SnapshotError>("{} is not valid: {}.", name_, otherwise);
  }

  bool at_end() const { return bytes_.empty(); }

 private:
  std::string_view take(size_t size) {
    expect(size <= bytes_.size(), "it ends too soon");
    const std::string_view taken = bytes_.substr(0, size);
    bytes_.remove_prefix(size);
    return taken;
  }

  std::string_view bytes_;
  std::string name_;
};

}  // namespace headrace
