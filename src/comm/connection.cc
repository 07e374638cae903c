#include "comm/connection.h"

#include "core/error.h"

namespace headrace {
namespace {

constexpr size_t kLongestTicket = 1024;

std::string broadcast_text(Transport& transport, const JobPlace& place, std::string text) {
  text.resize(kLongestTicket);
  const auto bytes = std::as_writable_bytes(std::span(text));
  std::vector<Outgoing> outgoing;
  std::vector<Incoming> incoming;
  if (place.rank != 0) incoming.push_back({0, bytes});
  for (int peer = 1; place.rank == 0 && peer < place.workers; ++peer) {
    outgoing.push_back({peer, bytes});
  }
  transport.exchange(Channel::kEngine, outgoing, incoming);
  return text.substr(0, text.find('\0'));
}

}  // namespace

Connection::Connection(const JobPlace& place, const JobOptions& options, const Poll& poll,
                       std::unique_ptr<Rendezvous> rendezvous)
    : rank_(place.rank), rendezvous_(std::move(rendezvous)) {
  Rendezvous::Broadcast broadcast;
  if (options.transport == "mpi") {
    transport_ = make_mpi_transport(place);
    broadcast = [&](const std::string& text) { return broadcast_text(*transport_, place, text); };
  }
  if (!rendezvous_) rendezvous_ = std::make_unique<Rendezvous>(place, options, broadcast);
  member_ = std::make_unique<Member>(*rendezvous_, place, options, poll);
  rendezvous_->withdraw();
  try {
    if (!transport_) transport_ = make_gloo_transport(*member_, place, options);
  } catch (const BrokenTransfer& broken) {
    explain(broken, Channel::kEngine);
  }
  member_->on_end([transport = transport_.get()] { transport->abort(); });
}

Connection::~Connection() {
  if (is_in_this_process()) return;
  std::ignore = member_.release();
  std::ignore = transport_.release();
  std::ignore = rendezvous_.release();
}

void Connection::exchange(Channel channel, std::span<const Outgoing> outgoing,
                          std::span<const Incoming> incoming) try {
  transport_->exchange(channel, outgoing, incoming);
} catch (const BrokenTransfer& broken) {
  explain(broken, channel);
}

void Connection::explain(const BrokenTransfer& broken, Channel channel) {
  const std::string peer = broken.peer < 0 ? "the others" : fmt::format("rank {}", broken.peer);
  member_->fail_for_want_of_a_verdict(
      fmt::format("The connection from rank {} at {} to {} has failed: {}. If the hosts have "
                  "several networks, set HEADRACE_NETWORK_INTERFACE (--network-interface).",
                  rank_, member_->address(), peer, broken.what()),
      broken.peer);
  member_->check(channel);
  abort_on_bug("the job has failed", __FILE__, __LINE__);
}

}  // namespace headrace
