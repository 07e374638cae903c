// The memory budget. Whatever grows with the data, the model or the threads is reserved here first.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace headrace {

constexpr size_t kKiB = size_t{1} << 10;
constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kPageBytes = 4 * kKiB;
constexpr size_t kHugePageBytes = 2 * kMiB;

class Budget;

/// Returns its bytes to the budget, which must outlive it.
class Reservation {
 public:
  Reservation() = default;
  Reservation(Reservation&& other) noexcept { *this = std::move(other); }
  Reservation& operator=(Reservation&& other) noexcept;
  ~Reservation();

  size_t bytes() const { return bytes_; }
  void shrink_to(size_t bytes);
  /// Takes over the bytes of `other`, which are from the same budget.
  void merge(Reservation other);

 private:
  friend class Budget;
  Reservation(Budget* budget, size_t bytes) : budget_(budget), bytes_(bytes) {}

  Budget* budget_ = nullptr;
  size_t bytes_ = 0;
};

/// Thread-safe.
class Budget {
 public:
  /// `overhead` is the part of `limit` that is spent without reservations: code, stacks and such.
  /// `option` is the one that sets the limit.
  Budget(size_t limit, size_t overhead, const char* option = "memory")
      : limit_(limit), used_(overhead), option_(option) {}

  size_t limit() const { return limit_; }
  size_t available() const;

  /// Unless `bytes` are available, throws a ResourceError that gives a budget that would do.
  /// `purpose` completes "too small to ...".
  void require(size_t bytes, std::string_view purpose) const;
  [[nodiscard]] Reservation reserve(size_t bytes, std::string_view purpose);

 private:
  friend class Reservation;
  [[noreturn]] void refuse(size_t needed, std::string_view purpose) const;

  size_t limit_;
  std::atomic<size_t> used_;
  const char* option_;
};

/// Zeroed, page-aligned memory that goes straight back to the system. A vector load that starts
/// inside it may run up to 64 bytes past its end.
class Pages {
 public:
  Pages() = default;
  /// From 2 MiB up it asks for huge pages, except for the first `small_bytes`.
  explicit Pages(size_t bytes, size_t small_bytes = 0);

  std::byte* data() const { return data_.get(); }

  /// A hint that these bytes are about to be written. Left to its first use, a page that is read
  /// first faults twice, and one that two threads meet at is zeroed by both.
  void populate(size_t offset, size_t bytes) const;
  /// Frees everything from `offset` on. It reads as zeros again.
  void discard_from(size_t offset);

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Unmap> data_;
};

/// A zeroed array that counts against a budget.
template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Buffer() = default;
  Buffer(Budget& budget, size_t size, std::string_view purpose)
      : reservation_(budget.reserve(size * sizeof(T), purpose)), pages_(size * sizeof(T)) {}

  size_t size() const { return reservation_.bytes() / sizeof(T); }
  T* data() const { return reinterpret_cast<T*>(pages_.data()); }
  T& operator[](size_t i) const { return data()[i]; }
  std::span<T> span() const { return {data(), size()}; }

 private:
  Reservation reservation_;
  Pages pages_;
};

}  // namespace headrace
