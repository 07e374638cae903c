// Calling the engine without the GIL, and without going deaf to signals.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <type_traits>

#include "convert.h"
#include "headrace/resources.h"

namespace headrace::python {

constexpr std::chrono::milliseconds kSignalLatency(25);

/// Messages, from the engine's threads to one of Python's.
class Mailbox {
 public:
  void post(std::string_view line);
  void close();

  /// Waits a short while for lines. Returns false once no more can come.
  bool collect(std::string& text);
  /// Writes the lines that it has to `sys.stderr`. Needs the GIL.
  void show_waiting();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string text_;
  bool closed_ = false;
};

/// Runs `work` on this thread. For calls that are short or cannot be stopped.
void without_gil(const std::function<void()>& work);

/// What SIGTERM does during a call, if the program has left it to the default action.
enum class OnTerminate : uint8_t { kEndAtOnce, kStopFirst };

/// Runs `work` on a thread that is gone on return, after wiring `resources` to this one, which runs
/// Python's signal handlers meanwhile. If a handler raises, the work is stopped and the exception
/// is raised once it has. Messages go to a replaced `sys.stderr`, from this thread.
/// `more_stops` are set along with that of `resources`, and cleared afterwards.
void supervise(Resources& resources, OnTerminate on_terminate, const std::function<void()>& work,
               const std::vector<std::atomic<bool>*>& more_stops = {});

template <class Work>
concept GivesResult = !std::is_void_v<std::invoke_result_t<const Work&>>;

/// The same two, for work with a result, which must hold no Python object.
template <GivesResult Work>
auto without_gil(const Work& work) {
  std::optional<decltype(work())> result;
  without_gil([&] { result.emplace(work()); });
  return std::move(result).value();
}

template <GivesResult Work>
auto supervise(Resources& resources, OnTerminate on_terminate, const Work& work) {
  std::optional<decltype(work())> result;
  supervise(resources, on_terminate, [&] { result.emplace(work()); });
  return std::move(result).value();
}

}  // namespace headrace::python
