// Where the workers of a job meet, and what watches them afterwards. It carries none of their data.
// It runs in the launcher if that is ours, beside rank 0's deputy, or otherwise in rank 0.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "comm/link.h"
#include "comm/stalls.h"

namespace headrace {

struct JobFailure {
  int rank = -1;  ///< To blame, if any is.
  std::string reason;
  bool is_silent = false;  ///< Whether that rank has stopped answering.
};

/// Works on a thread of its own, and is thread-safe. Once all workers have left, they may join
/// again, as the commands of a script do one after another.
class Hub {
 public:
  /// `task` is for any worker that asks, and must outlive the hub.
  Hub(Descriptor listener, std::string secret, int workers, JobOptions options,
      std::string_view task = "");
  ~Hub();

  /// The launcher has seen a worker's process end. `how` completes "Rank 2 ...".
  void note_exit(int rank, const std::string& how, bool has_failed);

  /// The first, which every worker has been told.
  std::optional<JobFailure> failure() const;
  /// Whether any worker has asked to join, and so will hear of a failure.
  bool has_had_members() const;
  /// Whether any deputy has yet to hear that the job is over, and to leave.
  bool has_deputies() const;
  /// What each rank has handed in.
  std::vector<std::string> take_results();

 private:
  struct Guest {
    Link link;
    enum class Role : uint8_t { kUnknown, kWaiting, kMember } role = Role::kUnknown;
    int rank = -1;
    std::string whereabouts;
    double silence = 0;
    std::optional<std::vector<std::string>> shared;
    /// Of a deputy: the rank that it launches.
    std::optional<int> seat;
  };

  void serve();
  void admit();
  void hear(Guest& guest, Message message);
  void register_worker(Guest& guest, const Message& message);
  void attend(Guest& guest, const Message& message);
  void pass_on_shares();
  void watch_guests(double seconds);
  void begin_if_complete();
  void watch_for_stalls(double seconds);
  void declare(const JobFailure& failure);
  void tell(Guest::Role role, const Message& message);
  std::vector<Guest*> by_rank(Guest::Role role);

  const Descriptor listener_;
  const std::string secret_;
  const int workers_;
  const JobOptions options_;
  const std::string_view task_;

  mutable std::mutex mutex_;
  std::list<Guest> guests_;
  std::vector<WorkerStatus> statuses_;
  std::vector<std::string> exits_;
  std::vector<std::string> seated_hosts_;
  std::vector<std::string> results_;
  std::optional<JobFailure> failure_;
  double waited_to_begin_ = 0;
  double stillness_ = 0;
  bool has_had_members_ = false;
  bool has_warned_ = false;
  bool is_closing_ = false;
  std::thread thread_;
};

/// Of a task or a result, in one message.
constexpr size_t kPieceBytes = size_t{1} << 20;

/// How often the hub and its members look at their clocks.
constexpr double kTickSeconds = 0.05;

/// The time since the last lap, without that in which this process was stopped: when a whole job is
/// suspended, nobody is to blame for the silence.
class WakingClock {
 public:
  double lap();

 private:
  double last_ = 0;
};

}  // namespace headrace
