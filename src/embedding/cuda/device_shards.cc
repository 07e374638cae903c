#include "embedding/cuda/device_shards.h"

#include "core/bytes.h"
#include "core/text.h"

namespace headrace {

namespace kernels = device_kernels;

DeviceRoute::DeviceRoute(Table& table, std::span<const int64_t> keys, size_t lookups)
    : table_(table), queue_(table.on_device()->queue()) {
  Communicator& comm = table.shards()->comm();
  sorted_ = queue_.sort(keys, comm.size());
  sent_.resize(comm.size() + 1);
  const auto starts = queue_.workspace<uint32_t>(sent_.size());
  queue_.run(sent_.size(), kernels::FindStarts{sorted_.order.data(),
                                               static_cast<uint32_t>(keys.size()), starts.data()});
  queue_.fetch(sent_.data(), starts.data(), sent_.size());

  std::vector<std::string> counts;
  for (int owner = 0; owner < comm.size(); ++owner) {
    ByteWriter out;
    out.put<uint64_t>(sent_[owner + 1] - sent_[owner]);
    out.put<uint64_t>(lookups);
    counts.push_back(out.bytes());
  }
  received_ = {0};
  for (const std::string& count : comm.alltoall(counts)) {
    ByteReader in(count, "A table's message from another worker");
    received_.push_back(received_.back() + in.get<uint64_t>());
    most_lookups_ = std::max<size_t>(most_lookups_, in.get<uint64_t>());
  }
  if (received() < kErased) return;
  fail<DataError>("A call sends {} keys to one worker, and the limit is {}. Use smaller batches.",
                  format_count(received()), format_count(kErased - 1));
}

void DeviceRoute::trade_bytes(std::byte* leaving, std::byte* arriving, size_t bytes, bool returns) {
  const auto cut = [&](std::byte* first, const auto& starts) {
    std::vector<std::span<std::byte>> parts;
    for (size_t rank = 0; rank + 1 < starts.size(); ++rank) {
      parts.emplace_back(first + starts[rank] * bytes, (starts[rank + 1] - starts[rank]) * bytes);
    }
    return parts;
  };
  DeviceCommunicator& comm = table_.shards()->comm().on_device(queue_.device());
  const Reservation on_host = table_.backend().reserve(
      comm.has_nccl() ? 0 : (sent() + received()) * bytes, "send that many rows to their shards");
  comm.alltoall(queue_, returns ? cut(leaving, received_) : cut(leaving, sent_),
                returns ? cut(arriving, sent_) : cut(arriving, received_));
}

DeviceQuestion::DeviceQuestion(Table& table, std::span<const int64_t> keys)
    : route_(table, keys, 1) {
  TableQueue& queue = table.on_device()->queue();
  const auto sent = queue.workspace<int64_t>(keys.size());
  places_ = queue.workspace<uint32_t>(keys.size());
  queue.run(keys.size(), kernels::Pack{.layout = {.dim = 1, .pieces = 1},
                                       .places = route_.places(),
                                       .keys = keys.data(),
                                       .sent_keys = sent.data(),
                                       .sent_places = places_.data()});
  asked_ = route_.trade(sent, 1);
}

DeviceTerms route_terms(Table& table, const DeviceTerms& own, size_t width) {
  TableQueue& queue = table.on_device()->queue();
  DeviceRoute route(table, own.keys.span(), own.lookups.size());
  const bool are_several = route.most_lookups() > 1;
  const auto starts = queue.upload<int64_t>(are_several ? own.lookups : std::vector<int64_t>());
  const auto keys = queue.workspace<int64_t>(route.sent());
  const auto lookups = queue.workspace<int64_t>(are_several ? route.sent() : 0);
  const auto values = queue.workspace<float>(route.sent() * width);
  const RowLayout layout = width > 0 ? table.on_device()->layout() : RowLayout{1, 1};
  queue.run(route.sent() * layout.pieces,
            kernels::Pack{layout, route.places(), own.keys.data(), own.terms.data(), starts.data(),
                          static_cast<uint32_t>(starts.size()), keys.data(), lookups.data(),
                          values.data(), nullptr});

  const auto received = route.trade(keys, 1);
  TableQueue::Sorted by_lookup;
  if (are_several) by_lookup = queue.sort(route.trade(lookups, 1).span());
  DeviceTerms owned{queue.workspace<int64_t>(route.received()),
                    queue.workspace<RowTerm>(route.received()),
                    std::vector<int64_t>(std::min<size_t>(route.most_lookups(), 1))};
  if (width > 0) owned.values = route.trade(values, width);
  queue.run(route.received(),
            kernels::Unpack{by_lookup.places.data(), received.data(), owned.values.data(),
                            layout.dim, owned.keys.data(), owned.terms.data()});
  return owned;
}

}  // namespace headrace
