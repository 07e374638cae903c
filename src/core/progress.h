// What a call tells its user: a bar on a terminal, and now and then a plain line elsewhere.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>

namespace headrace {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// Thread-safe. Activities do not nest: beginning one ends the last.
class Progress {
 public:
  using Sink = std::function<void(std::string_view)>;

  /// An empty `sink` means stderr.
  Progress(bool quiet, Sink sink);
  ~Progress();

  void info(std::string_view line);
  /// Shown even when quiet.
  void warn(std::string_view line);

  /// `unit` is a plural, such as "rows". `done` is what an earlier run did.
  void begin(std::string activity, uint64_t total, std::string unit, uint64_t done = 0);
  void advance(uint64_t amount);
  /// Shown after the bar, from the next `advance` on.
  void set_note(std::string note);
  /// Leaves a last line, if the activity lasted long enough to be shown.
  void end();

  class Aside;

 private:
  std::string status(bool finished) const;
  void write_line(std::string_view line);
  void erase_bar();

  struct Activity {
    std::string name;
    std::string unit;
    uint64_t total = 0;
    uint64_t done = 0;
    uint64_t done_before = 0;
    std::string note;
    Stopwatch clock;
    double shown_at = 0;
  };

  const bool quiet_;
  const Sink sink_;
  const bool terminal_;
  std::mutex mutex_;
  Activity activity_;
  bool bar_visible_ = false;
};

/// Sets the current activity aside for a scope, in which others may begin and end.
class Progress::Aside {
 public:
  explicit Aside(Progress& progress) : progress_(progress) { swap(); }
  ~Aside() { swap(); }
  Aside(const Aside&) = delete;
  Aside& operator=(const Aside&) = delete;

 private:
  void swap() {
    const std::scoped_lock lock(progress_.mutex_);
    std::swap(progress_.activity_, kept_);
  }

  Progress& progress_;
  Activity kept_;
};

}  // namespace headrace
