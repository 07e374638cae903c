// Runs calls on tensors in the background. Ranks match them by name, so each may make them in an
// order of its own, as a backward pass does.
//
// While a rank has calls open, it keeps telling the others of its new ones. So all have the same
// table of who has made which call, and each finds the same calls ready, in the same order.
#pragma once

#include <condition_variable>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "comm/device_tensors.h"
#include "comm/tensor_calls.h"
#include "comm/timeline.h"

namespace headrace {

/// Thread-safe.
class TensorQueue {
 public:
  struct Task;
  using Handle = std::shared_ptr<Task>;

  /// `connection` is null for one rank.
  TensorQueue(std::shared_ptr<Connection> connection, const Topology& topology);
  ~TensorQueue() { close(); }

  /// The tensors must stay until the call is done. Calls without a name are matched by their
  /// order. All that are on a GPU must be on the same one. Throws OptionError.
  Handle submit(TensorCall call);
  /// Waits at most that long, and returns whether the call is done.
  bool wait(const Handle& handle, std::chrono::milliseconds time);
  /// Of a call that is done. Throws a WorkerError if the ranks did not agree on it, which harms no
  /// other call, or if the job has failed.
  static const TensorResult& result(const Handle& handle);

  Timeline& timeline() { return timeline_; }
  uint64_t bytes_sent() const { return comm_.bytes_sent(); }

  /// Fails what is open, and ends the thread. The worker must have left the job.
  void close();

 private:
  // What the ranks have said of one name.
  struct Entry {
    std::vector<TensorCall> by_rank;
    std::vector<bool> has_called;
    uint64_t order = 0;
  };

  void serve();
  void negotiate(const std::vector<Handle>& fresh);
  std::vector<Entry> take_ready();
  std::string objection_to(const Entry& entry) const;
  void run(const std::vector<Entry>& ready);
  bool run_on_device(const Entry& entry);
  void run_allreduces(std::vector<const Entry*>& entries);
  void finish(const std::string& name, Timeline::Time began, TensorResult result,
              const std::exception_ptr& error = nullptr);
  Handle find_open(const std::string& name);
  void publish_pending();

  const std::shared_ptr<Connection> connection_;
  Communicator comm_;
  Timeline timeline_;

  // The thread's own.
  std::map<std::string, Entry> table_;
  uint64_t entries_ = 0;
  std::vector<int> joined_;  // In the order in which they did.
  std::vector<std::byte> fused_;
  std::optional<DeviceTensors> on_device_;

  std::mutex mutex_;
  std::condition_variable submitted_;
  std::condition_variable finished_;
  std::map<std::string, Handle> open_;
  std::vector<Handle> fresh_;
  uint64_t unnamed_ = 0;
  Device* device_ = nullptr;
  std::exception_ptr failure_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace headrace
