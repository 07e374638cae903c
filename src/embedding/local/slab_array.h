// An array that grows without moving, so growth never holds two copies.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "core/budget.h"

namespace headrace {

/// Takes bytes from a budget, after making room if it can.
using Reserve = std::function<Reservation(size_t bytes)>;

/// Address space comes in slabs, and memory only as far as the items reach. New items hold any
/// bytes.
class SlabArray {
 public:
  explicit SlabArray(size_t item_bytes);

  size_t size() const { return size_; }
  std::byte* at(size_t i) const { return slabs_[i >> bits_].data() + (i & mask_) * item_bytes_; }
  template <class T>
  T& get(size_t i) const {
    return *reinterpret_cast<T*>(at(i));
  }

  /// What the budget is charged for that many items.
  size_t bytes_for(size_t size) const;
  /// If it throws, nothing has changed.
  void grow(size_t size, const Reserve& reserve);
  void shrink(size_t size);

 private:
  size_t item_bytes_;
  size_t bits_;
  size_t mask_;
  size_t size_ = 0;
  std::vector<Pages> slabs_;
  Reservation reservation_;
};

}  // namespace headrace
