// What carries bytes from one worker to another.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>

#include "comm/member.h"

namespace headrace {

struct Outgoing {
  int peer = 0;
  std::span<const std::byte> bytes;
};

/// What comes may be shorter than `bytes`, and must not be longer.
struct Incoming {
  int peer = 0;
  std::span<std::byte> bytes;
};

/// A transfer has failed, or was aborted. The hub usually knows why.
class BrokenTransfer : public std::runtime_error {
 public:
  BrokenTransfer(const std::string& reason, int peer) : std::runtime_error(reason), peer(peer) {}
  int peer;
};

class Transport {
 public:
  virtual ~Transport() = default;

  /// Returns when all are done. Between two ranks, those of a channel are matched in order. One
  /// thread for each channel may call it. It has no deadline but `abort`. After it has thrown, it
  /// touches none of the bytes.
  virtual void exchange(Channel channel, std::span<const Outgoing> outgoing,
                        std::span<const Incoming> incoming) = 0;

  /// Makes exchanges throw BrokenTransfer, now and later. Never waits. Thread-safe.
  virtual void abort() = 0;
};

/// Connects to every other worker. Throws BrokenTransfer.
std::unique_ptr<Transport> make_gloo_transport(Member& member, const JobPlace& place,
                                               const JobOptions& options);

/// Whether this build has it.
bool has_mpi_plugin();

/// Loads the plug-in, and starts MPI unless the program has. Throws an OptionError if it cannot, or
/// if MPI has another idea of `place`.
std::unique_ptr<Transport> make_mpi_transport(const JobPlace& place);

}  // namespace headrace
