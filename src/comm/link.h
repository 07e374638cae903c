// Messages between a worker and its job's hub, sealed with a key that comes from the job's secret.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "comm/socket.h"

namespace headrace {

struct Message {
  enum class Kind : uint8_t {
    kJoin,     ///< To the hub. numbers: the workers. texts: the release, and where the worker is.
    kWelcome,  ///< Once all have joined. texts: the address to listen on.
    kShare,    ///< texts: one for each rank, and in the answer one from each.
    kBeat,     ///< To the hub, numbers: the pulse, and whether blocked. texts: the waits.
    kWarning,
    kFailure,  ///< `rank` is to blame, if it is not negative. texts: the reason.
    kLeave,    ///< Passed on to all. numbers: the calls that `rank` has made on each channel.
    kTask,    ///< Asks for, and gives, a piece of what the launcher wants run. numbers: its offset.
    kResult,  ///< Gives, and confirms, the next piece of what came of it.
    /// From a deputy. numbers: whether its worker has ended, has failed, and has yet to start.
    /// texts: its host, and how the worker ended. The answer's numbers: whether another deputy has
    /// the rank, and whether all have ended. texts: any failure, and each rank's host once known.
    kAttend,
  };

  Kind kind = Kind::kBeat;
  int rank = -1;
  std::vector<int64_t> numbers;
  std::vector<std::string> texts;

  /// Zero or empty, if it has too few.
  int64_t number(size_t i) const { return i < numbers.size() ? numbers[i] : 0; }
  std::string text(size_t i) const { return i < texts.size() ? texts[i] : ""; }
};

/// 64 random hexadecimal digits.
std::string make_secret();

/// One side of a connection. Each side sends random bytes, and the key depends on both, so nothing
/// can be replayed. Never blocks or throws: a peer that breaks the rules ends the link.
class Link {
 public:
  enum class Side : uint8_t { kHub, kWorker };

  Link(Descriptor socket, std::string secret, Side side);

  const Descriptor& socket() const { return socket_; }
  /// Those that poll should wait for.
  short events() const;

  void send(const Message& message);
  /// Reads and writes what it can. Returns whether any bytes came.
  bool pump();
  std::optional<Message> take();

  /// Whether the peer has shown that it knows the secret.
  bool is_trusted() const { return received_ > 0; }
  /// Whether the peer has shown that it does not.
  bool is_refused() const { return is_refused_; }
  /// Whether no more can come. `take` may still have some.
  bool has_ended() const { return has_ended_; }

 private:
  void seal(const std::string& plain);
  void unseal();
  void write();

  Descriptor socket_;
  std::string secret_;
  Side side_;
  std::string greeting_;
  std::optional<std::array<unsigned char, 32>> key_;
  std::vector<std::string> unsealed_;  // Sent before there was a key.
  std::string out_;
  size_t written_ = 0;
  std::string in_;
  std::vector<Message> arrived_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  bool is_refused_ = false;
  bool has_ended_ = false;
};

}  // namespace headrace
