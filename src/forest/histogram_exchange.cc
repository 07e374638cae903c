#include "forest/histogram_exchange.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "forest/exchange_kernels.h"

namespace headrace {
namespace {

// Packed, sent and received. The budget's overhead covers all three.
constexpr size_t kMostBytesAtOnce = size_t{4} << 20;
constexpr size_t kMostFeatureBytes = 3 * most_narrowed_bytes(kMaxBins);

// Of that many of the features. Sparse ones are many, with few cells each.
size_t most_bytes(const HistogramShape& shape, size_t features) {
  return std::min(features * kMostFeatureBytes,
                  (features + shape.features() - 1) / shape.features() *
                      (3 * shape.features() + shape.size() * sizeof(int64_t)));
}

void expect(bool condition) {
  if (!condition) fail<WorkerError>("A histogram from another worker is not valid.");
}

}  // namespace

size_t HistogramExchange::most_at_once(const HistogramShape& shape) const {
  if (comm_.size() == 1) return SIZE_MAX;
  // With more ranks than features, an owner gets more than it sends.
  const size_t ranks = comm_.size();
  const size_t features = (shape.features() + ranks - 1) / ranks * (ranks - 1);
  return std::max<size_t>(kMostBytesAtOnce / most_bytes(shape, features), 1);
}

template <class Visit>
void HistogramExchange::for_arrays_of(int owner, int64_t* histogram, Visit visit) const {
  for (size_t f = 0; f < shape_->features(); ++f) {
    if (owner_of(first_feature_ + f) != owner) continue;
    const auto [data, cells] = FeatureHistogram(histogram, *shape_, f);
    for (size_t i = 0; i < 3; ++i) visit(std::span(data + i * cells, cells));
  }
}

void HistogramExchange::start(const HistogramShape& shape, size_t first_feature,
                              size_t histograms) {
  shape_ = &shape;
  first_feature_ = first_feature;
  histograms_ = histograms;
  packed_.resize(std::max(packed_.size(), histograms));
}

void HistogramExchange::pack(size_t index, int64_t* histogram) {
  if (comm_.size() == 1) return;
  auto& [room, by_rank] = packed_[index];
  const size_t others = shape_->features() - shape_->features() / comm_.size();
  room.resize(std::max(room.size(), most_bytes(*shape_, others)));
  by_rank.assign(comm_.size(), {});
  std::byte* end = room.data();
  for (int owner = 0; owner < comm_.size(); ++owner) {
    if (owner == comm_.rank()) continue;
    const std::byte* begin = end;
    for_arrays_of(owner, histogram, [&](auto sums) { end += narrow(sums, end); });
    by_rank[owner] = {begin, end};
  }
}

// A message has each histogram's bytes, after their number.
void HistogramExchange::trade() {
  if (comm_.size() == 1) return;
  const auto round = std::span(packed_).first(histograms_);
  std::vector<size_t> starts = {0};
  sent_.clear();
  for (int owner = 0; owner < comm_.size(); ++owner) {
    for (const Packed& each : round) {
      const uint64_t size = each.by_rank[owner].size();
      const Bytes head = std::as_bytes(std::span(&size, 1));
      for (const Bytes bytes : {head, each.by_rank[owner]}) {
        sent_.insert(sent_.end(), bytes.begin(), bytes.end());
      }
    }
    starts.push_back(sent_.size());
  }
  std::vector<Bytes> parts(comm_.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] = Bytes(sent_).subspan(starts[i], starts[i + 1] - starts[i]);
  }
  const auto messages = comm_.alltoall(parts, received_);
  for (int other = 0; other < comm_.size(); ++other) {
    Bytes rest = messages[other];
    for (Packed& each : round) {
      uint64_t size = 0;
      expect(rest.size() >= sizeof size);
      std::memcpy(&size, rest.data(), sizeof size);
      expect(rest.size() - sizeof size >= size);
      each.by_rank[other] = rest.subspan(sizeof size, size);
      rest = rest.subspan(sizeof size + size);
    }
  }
}

void HistogramExchange::add_others(size_t index, int64_t* histogram) const {
  for (int other = 0; other < comm_.size(); ++other) {
    if (other == comm_.rank()) continue;
    Bytes rest = packed_[index].by_rank[other];
    for_arrays_of(comm_.rank(), histogram, [&](auto sums) {
      const size_t used = add_narrowed(rest, sums);
      expect(used > 0);
      rest = rest.subspan(used);
    });
  }
}

}  // namespace headrace
