// A worker's standing in its job. A thread tells the hub what the worker waits for, and hears of
// any failure, so that no wait outlasts one.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "comm/communicator.h"
#include "comm/rendezvous.h"

namespace headrace {

/// Thread-safe.
class Member {
 public:
  /// Returns once every rank has joined. Throws WorkerError.
  Member(const Rendezvous& rendezvous, const JobPlace& place, const JobOptions& options,
         const Poll& poll);
  ~Member() { leave(); }

  const JobOptions& options() const { return options_; }
  /// Where the other workers can reach this one.
  const std::string& address() const { return address_; }
  /// Sends each rank its text through the hub, and returns each rank's for this one.
  std::vector<std::string> share(std::vector<std::string> texts);

  /// `abort` is called once, from any thread, when the job fails or this worker leaves. After the
  /// next call of this it no longer is.
  void on_end(std::function<void()> abort);

  /// A call, in words, is under way between these two. `begin` throws if the job has failed.
  void begin(Channel channel, std::string call);
  void end(Channel channel);
  /// What the tensors' channel waits for, in place of its calls. Empty, once it is idle.
  void set_pending(std::string calls, bool is_awaited);
  /// Shows that this worker is getting somewhere.
  void pulse() { pulse_.fetch_add(1, std::memory_order_relaxed); }

  /// Ends the job for every worker, unless it has ended already.
  void fail(const std::string& reason, int culprit);
  /// Likewise, but only if the channel's next call lasts more than a moment.
  void fail_unless_heard(Channel channel, std::string reason);
  /// Gives the hub a moment to say what has happened, and otherwise fails with `reason`.
  void fail_for_want_of_a_verdict(const std::string& reason, int culprit);
  bool has_failed() const { return has_failed_; }
  /// Throws a WorkerError with the job's failure and the channel's call, if it has failed.
  void check(Channel channel) const;

  /// From then on, a call that needs this worker fails.
  void leave();

 private:
  struct Calls {
    int64_t ended = 0;
    std::string current;
    std::string overdue;
    double seconds = 0;
  };

  void serve();
  void hear(Message message);
  void watch_hub(double seconds, bool is_heard);
  void watch_calls(double seconds);
  void beat();
  void set_failure(const std::string& reason);
  void report(const std::string& reason, int culprit);

  const int rank_;
  const JobOptions options_;
  const bool has_launcher_;
  const std::string hub_name_;
  std::string address_;
  std::atomic<int64_t> pulse_ = 0;
  std::atomic<bool> has_failed_ = false;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Link link_;
  std::function<void()> abort_;
  std::array<Calls, kChannels> calls_;
  std::string pending_;
  bool is_awaited_ = false;
  std::optional<std::vector<std::string>> shared_;
  std::map<int, std::vector<int64_t>> left_;
  std::string failure_;
  double hub_silence_ = 0;
  int64_t pulse_seen_ = 0;
  bool is_leaving_ = false;
  std::thread thread_;
};

}  // namespace headrace
