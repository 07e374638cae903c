// The one writer of a folder on a store, which has no locks that end with their process.
//
// Each writer leaves an empty marker, and the newest marker wins. A writer that was taken over may
// be amid one last commit, of which no file shows yet, and then begin the generation after that. So
// the next starts three generations on, and never shares a name with it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "storage/file_system.h"

namespace headrace {

class Lease {
 public:
  /// Takes over from any other writer. `files` must outlive this.
  Lease(FileSystem& files, std::string folder);
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  static bool is_marker(std::string_view name);

  uint64_t first_generation() const { return generation_; }
  /// Throws a SnapshotError if another writer has taken over.
  void check() const;

 private:
  FileSystem& files_;
  std::string folder_;
  uint64_t generation_ = 1;
  std::string marker_;
};

}  // namespace headrace
