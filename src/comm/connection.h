// What ties one worker to the others.
#pragma once

#include <unistd.h>

#include <memory>
#include <mutex>

#include "comm/transport.h"

namespace headrace {

class Connection {
 public:
  /// Returns once all workers are connected. Without `rendezvous` it asks the environment.
  Connection(const JobPlace& place, const JobOptions& options, const Poll& poll,
             std::unique_ptr<Rendezvous> rendezvous = nullptr);
  ~Connection();

  Member& member() { return *member_; }
  /// Throws a WorkerError that says why a transfer has failed.
  void exchange(Channel channel, std::span<const Outgoing> outgoing,
                std::span<const Incoming> incoming);

  /// Held by the channel that has NCCL at work.
  std::mutex& turn_on_gpu() { return turn_on_gpu_; }

  /// A forked child has none of the threads, and must leave the sockets alone.
  bool is_in_this_process() const { return process_ == getpid(); }

 private:
  [[noreturn]] void explain(const BrokenTransfer& broken, Channel channel);

  const pid_t process_ = getpid();
  const int rank_;
  std::mutex turn_on_gpu_;
  std::unique_ptr<Rendezvous> rendezvous_;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<Member> member_;
};

}  // namespace headrace
