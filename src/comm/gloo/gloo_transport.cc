// Gloo's TCP connections. Its own collectives are not used: they cannot be aborted, and they add
// floats in an order that depends on where in a buffer those lie.
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>
#include <sched.h>

#include <algorithm>
#include <future>
#include <mutex>
#include <vector>

#include "comm/transport.h"
#include "core/pipe_signal.h"
#include "headrace/error.h"

namespace headrace {
namespace {

using GlooBuffer = gloo::transport::UnboundBuffer;

// Gloo has no wait without end. The hub has the deadlines.
constexpr std::chrono::hours kForever(24 * 365);

// Gloo's thread inherits two things from the one that makes it. It writes to sockets whose reader
// may have died, so it blocks SIGPIPE. And it spins while a pair is locked, so it must not displace
// the thread that has the lock, which costs a whole time slice when the cores are busy.
std::shared_ptr<gloo::transport::Device> make_device(const std::string& address) {
  const auto make = [&] {
    const PipeSignalGuard guard;
    const sched_param priority{};
    if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &priority);
    gloo::transport::tcp::attr attributes;
    attributes.hostname = address;
    return gloo::transport::tcp::CreateDevice(attributes);
  };
  return std::async(std::launch::async, make).get();
}

class GlooTransport final : public Transport {
 public:
  GlooTransport(Member& member, const JobPlace& place, const JobOptions& options) {
    int peer = -1;
    try {
      const PipeSignalGuard guard;
      device_ = make_device(member.address());
      context_ = device_->createContext(place.rank, place.workers);
      context_->setTimeout(std::chrono::milliseconds(static_cast<int64_t>(options.timeout * 1000)));
      std::vector<std::string> addresses(place.workers);
      for (peer = 0; peer < place.workers; ++peer) {
        if (peer == place.rank) continue;
        const std::vector<char> bytes = context_->createPair(peer)->address().bytes();
        addresses[peer].assign(bytes.begin(), bytes.end());
      }
      addresses = member.share(std::move(addresses));
      for (peer = 0; peer < place.workers; ++peer) {
        if (peer == place.rank) continue;
        context_->getPair(peer)->connect({addresses[peer].begin(), addresses[peer].end()});
      }
    } catch (const WorkerError&) {
      throw;
    } catch (const std::exception& error) {
      throw BrokenTransfer(error.what(), peer);
    }
  }

  void exchange(Channel channel, std::span<const Outgoing> outgoing,
                std::span<const Incoming> incoming) override {
    const auto slot = static_cast<uint64_t>(channel);
    const PipeSignalGuard guard;
    std::vector<std::unique_ptr<GlooBuffer>> buffers;
    const auto add = [&](std::span<const std::byte> bytes) {
      return buffers
          .emplace_back(
              context_->createUnboundBuffer(const_cast<std::byte*>(bytes.data()), bytes.size()))
          .get();
    };
    int peer = -1;
    try {
      for (const Incoming& each : incoming) add(each.bytes)->recv(peer = each.peer, slot);
      for (const Outgoing& each : outgoing) add(each.bytes)->send(peer = each.peer, slot);
      // One thread delivers all, so by the last of them the others have mostly come.
      for (size_t i = buffers.size(); i-- > 0;) {
        const bool is_incoming = i < incoming.size();
        peer = is_incoming ? incoming[i].peer : outgoing[i - incoming.size()].peer;
        wait(channel, *buffers[i], is_incoming);
      }
    } catch (const std::exception& error) {
      // Gloo's thread would spin on a transfer whose buffer is gone.
      for (const Incoming& each : incoming) context_->getPair(each.peer)->close();
      for (const Outgoing& each : outgoing) context_->getPair(each.peer)->close();
      throw BrokenTransfer(error.what(), peer);
    }
  }

  void abort() override {
    const std::scoped_lock lock(mutex_);
    is_aborted_ = true;
    for (GlooBuffer* buffer : awaited_) {
      if (buffer == nullptr) continue;
      buffer->abortWaitRecv();
      buffer->abortWaitSend();
    }
  }

 private:
  void wait(Channel channel, GlooBuffer& buffer, bool is_incoming) {
    const auto set_awaited = [&](GlooBuffer* awaited) {
      const std::scoped_lock lock(mutex_);
      awaited_[static_cast<size_t>(channel)] = awaited;
      return !is_aborted_;
    };
    const auto forget = [&](GlooBuffer*) { set_awaited(nullptr); };
    const std::unique_ptr<GlooBuffer, decltype(forget)> scope(&buffer, forget);
    const std::chrono::milliseconds time = kForever;
    if (set_awaited(&buffer) && (is_incoming ? buffer.waitRecv(time) : buffer.waitSend(time)))
      return;
    throw std::runtime_error("aborted");
  }

  std::shared_ptr<gloo::transport::Device> device_;
  std::shared_ptr<gloo::transport::Context> context_;
  std::mutex mutex_;
  std::array<GlooBuffer*, kChannels> awaited_{};
  bool is_aborted_ = false;
};

}  // namespace

std::unique_ptr<Transport> make_gloo_transport(Member& member, const JobPlace& place,
                                               const JobOptions& options) {
  return std::make_unique<GlooTransport>(member, place, options);
}

}  // namespace headrace
