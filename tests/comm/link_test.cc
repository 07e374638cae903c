#include "comm/link.h"

#include <sys/socket.h>

#include "comm/rendezvous.h"
#include "headrace/error.h"
#include "support/checks.h"

namespace headrace::test {
namespace {

constexpr const char* kWords = "words that nobody else may read";

// Two links, and between them a wire on which the test can read and change the worker's bytes.
class Wire {
 public:
  Wire(const std::string& hub_secret, const std::string& worker_secret)
      : hub(connect(0), hub_secret, Link::Side::kHub),
        worker(connect(1), worker_secret, Link::Side::kWorker) {
    worker.send({.kind = Message::Kind::kTask, .texts = {kWords}});
  }

  /// Returns all that the worker has sent.
  std::string carry(size_t flipped = SIZE_MAX) {
    std::string seen;
    for (int round = 0; round < 5; ++round) {
      hub.pump();
      worker.pump();
      put(1, take(0));
      const size_t before = seen.size();
      seen += take(1);
      if (flipped >= before && flipped < seen.size()) seen[flipped] ^= 1;
      put(0, seen.substr(before));
    }
    return seen;
  }

  void put(int side, const std::string& bytes) {
    send(ends_[side].number(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

 private:
  Descriptor connect(int side) {
    std::array<int, 2> pair{};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data());
    ends_[side] = Descriptor(pair[0]);
    return Descriptor(pair[1]);
  }

  std::string take(int side) {
    std::string bytes(4096, '\0');
    bytes.resize(std::max<ssize_t>(recv(ends_[side].number(), bytes.data(), bytes.size(), 0), 0));
    return bytes;
  }

  std::array<Descriptor, 2> ends_;

 public:
  Link hub;
  Link worker;
};

TEST(Link, AMessageArrivesUnreadAndCannotBeChangedOrReplayed) {
  const std::string secret = make_secret();
  Wire wire(secret, secret);
  const std::string seen = wire.carry();
  EXPECT_EQ(wire.hub.take().value_or(Message()).text(0), kWords);
  EXPECT_FALSE(mentions(seen, kWords));
  EXPECT_FALSE(mentions(seen, secret));

  for (size_t flipped = 0; flipped < seen.size(); ++flipped) {
    Wire changed(secret, secret);
    changed.carry(flipped);
    EXPECT_FALSE(changed.hub.take()) << flipped;
  }
  Wire later(secret, secret);
  later.put(0, seen);
  later.hub.pump();
  EXPECT_FALSE(later.hub.is_trusted());
}

TEST(Link, AnotherSecretIsRefusedByBothSides) {
  Wire wire(make_secret(), make_secret());
  wire.carry();
  EXPECT_TRUE(wire.hub.is_refused() && wire.worker.is_refused());
  EXPECT_FALSE(wire.hub.take());
}

TEST(Hub, StrangersNeitherGetInNorKeepWorkersOut) {
  Descriptor listener = listen_on({kLoopback});
  const Ticket ticket{own_end(listener), make_secret(), true};
  const Hub hub(std::move(listener), ticket.secret, 2, {});
  const auto reach = [](const Ticket& given) {
    return reach_hub([&] { return given; }, "", 30, [] {});
  };
  const Descriptor mute = connect_to(ticket.hub, 30);
  const Descriptor noisy = connect_to(ticket.hub, 30);
  const std::string noise(5000, '\xff');
  send(noisy.number(), noise.data(), noise.size(), MSG_NOSIGNAL);
  EXPECT_TRUE(refuses<WorkerError>("secret", [&] { reach({ticket.hub, make_secret(), true}); }));
  EXPECT_TRUE(reach(ticket).is_trusted());
  EXPECT_FALSE(hub.failure());
}

}  // namespace
}  // namespace headrace::test
