// A survey knows values by their hashes only. Their text is taken from the next pass.
#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "core/bytes.h"
#include "features/feature.h"

namespace headrace {

class ValueNamer {
 public:
  explicit ValueNamer(size_t values) : names_(values), named_(values), unnamed_(values) {}

  bool is_done() const { return unnamed_ == 0; }

  /// `place_of(row)` is beyond the values for any other. Thread-safe.
  template <class PlaceOf>
  void see(const TextColumn& text, size_t rows, PlaceOf place_of) {
    const std::scoped_lock lock(mutex_);
    for (size_t row = 0; row < rows; ++row) {
      const size_t place = place_of(row);
      if (place >= names_.size() || std::exchange(named_[place], 1) != 0) continue;
      names_[place] = text[row].substr(0, kMaxCategoryBytes);
      --unnamed_;
    }
  }

  /// With what the other ranks have seen.
  std::vector<std::string> finish(Communicator& comm) {
    if (comm.size() == 1 || names_.empty()) return std::move(names_);
    ByteWriter out;
    out.put(names_);
    for (int rank = 0; rank < comm.size(); ++rank) {
      const std::string bytes = comm.broadcast(out.bytes(), rank);
      auto theirs = ByteReader(bytes, "A worker's categories").get_vector<std::string>();
      for (size_t i = 0; i < theirs.size(); ++i) {
        if (!theirs[i].empty()) names_.at(i) = std::move(theirs[i]);
      }
    }
    return std::move(names_);
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> names_;
  std::vector<uint8_t> named_;
  std::atomic<size_t> unnamed_;
};

}  // namespace headrace
