// What the passes that decode and index CSV and LibSVM files have in common.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "comm/communicator.h"
#include "core/bytes.h"
#include "core/progress.h"

namespace headrace {

/// Begins an activity whose work is counted in bytes, and shown in MiB. Thread-safe.
class ByteProgress {
 public:
  ByteProgress(Progress& progress, std::string activity, uint64_t bytes);

  void advance(uint64_t bytes);

 private:
  Progress& progress_;
  std::atomic<uint64_t> done_ = 0;
};

/// Each rank has made those of `count` surveys whose index is its own, modulo the ranks. Calls
/// `put` for these, and then `get` for all, unless there is only one rank.
void share_surveys(Communicator& comm, size_t count,
                   const std::function<void(size_t index, ByteWriter& out)>& put,
                   const std::function<void(size_t index, ByteReader& in)>& get);

/// For ranks whose files differ. `format` is "CSV" or "LibSVM".
[[noreturn]] void refuse_different_files(std::string_view format);

}  // namespace headrace
