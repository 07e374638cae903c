// A trace of a rank's calls, for chrome://tracing or Perfetto.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "storage/file_system.h"

namespace headrace {

/// The file is valid JSON after every event, so a job that is killed leaves one. Thread-safe.
class Timeline {
 public:
  using Time = std::chrono::steady_clock::time_point;
  static Time now() { return std::chrono::steady_clock::now(); }

  /// Replaces the file. Throws IoError.
  void start(const std::string& path);
  void stop();

  /// Does nothing unless it is started. A failed write stops it, with a warning.
  void add(const std::string& row, const std::string& phase, Time begin, Time end, uint64_t bytes);

 private:
  void write(const std::string& event);

  std::mutex mutex_;
  std::shared_ptr<File> file_;
  uint64_t end_ = 0;
  Time origin_;
  std::map<std::string, size_t> rows_;
};

}  // namespace headrace
