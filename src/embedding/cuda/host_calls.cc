#include "embedding/cuda/host_calls.h"

namespace headrace {

std::span<const int64_t> HostCalls::send(Keys keys) {
  check_keys(keys, KeyType::kInt64);
  auto& sent = sent_.emplace_back(queue_.workspace<std::byte>(keys.size() * sizeof(int64_t)));
  auto* first = reinterpret_cast<int64_t*>(sent.data());
  std::vector<int64_t> wide;
  for (size_t done = 0; done < keys.size(); done += wide.size()) {
    wide.resize(std::min(kKeysAtOnce, keys.size() - done));
    for (size_t i = 0; i < wide.size(); ++i) wide[i] = keys.number(done + i);
    queue_.send(first + done, wide.data(), wide.size());
  }
  return {first, keys.size()};
}

template <class T, class Fill>
void HostCalls::fetch(std::span<T> results, Fill fill) {
  const auto there = queue_.workspace<T>(results.size());
  fill(there.span());
  queue_.fetch(results.data(), there.data(), results.size());
}

void HostCalls::lookup(Keys keys, std::span<float> rows) {
  fetch(rows, [&](std::span<float> there) { calls_.lookup(send(keys), there); });
}

void HostCalls::lookup_pooled(Keys keys, const Bags& bags, std::span<float> rows) {
  fetch(rows, [&](std::span<float> there) { calls_.lookup_pooled(send(keys), send(bags), there); });
}

void HostCalls::contains(Keys keys, std::span<bool> found) {
  fetch(found, [&](std::span<bool> there) { calls_.contains(send(keys), there); });
}

void HostCalls::apply_gradients(std::span<const LookupGradients> lookups) {
  std::vector<DeviceGradients> sent;
  for (const LookupGradients& lookup : lookups) {
    sent.push_back({send(lookup.keys), send(lookup.values)});
    if (lookup.bags) sent.back().bags = send(*lookup.bags);
  }
  calls_.apply_gradients(sent);
}

}  // namespace headrace
