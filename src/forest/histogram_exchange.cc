// An array of sums travels as the steps between its cells, in as few bytes as the largest needs.
// Deep nodes are most of a tree and have few rows, so that is mostly one or two in place of eight.
#include "forest/histogram_exchange.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/error.h"

namespace headrace {
namespace {

// Each way. The budget's overhead covers it.
constexpr size_t kMostBytesAtOnce = size_t{4} << 20;

template <class T>
std::byte* pack(const int64_t* sums, size_t cells, std::byte* out) {
  *out++ = std::byte{sizeof(T)};
  int64_t before = 0;
  for (size_t i = 0; i < cells; before = sums[i++]) {
    const auto step = static_cast<T>(sums[i] - before);
    std::memcpy(out + i * sizeof step, &step, sizeof step);
  }
  return out + cells * sizeof(T);
}

std::byte* encode(const int64_t* sums, size_t cells, std::byte* out) {
  // Has a bit set wherever a step or, if it is negative, its complement has.
  int64_t bits = 0;
  int64_t before = 0;
  for (size_t i = 0; i < cells; before = sums[i++]) {
    const int64_t step = sums[i] - before;
    bits |= step ^ (step >> 63);
  }
  if (bits <= INT8_MAX) return pack<int8_t>(sums, cells, out);
  if (bits <= INT16_MAX) return pack<int16_t>(sums, cells, out);
  return bits <= INT32_MAX ? pack<int32_t>(sums, cells, out) : pack<int64_t>(sums, cells, out);
}

template <class T>
const std::byte* unpack(const std::byte* in, size_t cells, int64_t* sums) {
  int64_t total = 0;
  for (size_t i = 0; i < cells; ++i) {
    T step;
    std::memcpy(&step, in + i * sizeof step, sizeof step);
    sums[i] += total += step;
  }
  return in + cells * sizeof(T);
}

const std::byte* add_decoded(std::span<const std::byte> in, size_t cells, int64_t* sums) {
  const size_t width = in.empty() ? 0 : static_cast<size_t>(in[0]);
  if (!std::has_single_bit(width) || width > 8 || in.size() <= cells * width) {
    fail<WorkerError>("A histogram from another worker is not valid.");
  }
  if (width == 1) return unpack<int8_t>(&in[1], cells, sums);
  if (width == 2) return unpack<int16_t>(&in[1], cells, sums);
  return width == 4 ? unpack<int32_t>(&in[1], cells, sums) : unpack<int64_t>(&in[1], cells, sums);
}

size_t most_bytes(size_t cells) { return 3 * (1 + cells * sizeof(int64_t)); }

}  // namespace

void HistogramExchange::add_up(const HistogramShape& shape, size_t first_feature,
                               std::span<int64_t* const> histograms) {
  if (comm_.size() == 1) return;
  // With more ranks than features, an owner gets more than it sends.
  const size_t ranks = comm_.size();
  const size_t each = (shape.features() + ranks - 1) / ranks * ranks * most_bytes(kMaxBins);
  const size_t at_once = std::max<size_t>(kMostBytesAtOnce / each, 1);
  for (size_t first = 0; first < histograms.size(); first += at_once) {
    trade(shape, first_feature,
          histograms.subspan(first, std::min(at_once, histograms.size() - first)));
  }
}

void HistogramExchange::trade(const HistogramShape& shape, size_t first_feature,
                              std::span<int64_t* const> histograms) {
  const auto for_arrays_of = [&](int owner, auto visit) {
    for (int64_t* histogram : histograms) {
      for (size_t f = 0; f < shape.features(); ++f) {
        if (owner_of(first_feature + f) != owner) continue;
        const FeatureHistogram feature(histogram, shape, f);
        for (size_t i = 0; i < 3; ++i) visit(feature.data + i * feature.cells, feature.cells);
      }
    }
  };
  sent_.resize(std::max(sent_.size(), histograms.size() * shape.features() * most_bytes(kMaxBins)));
  std::vector<std::span<const std::byte>> parts(comm_.size());
  std::byte* end = sent_.data();
  for (int owner = 0; owner < comm_.size(); ++owner) {
    if (owner == comm_.rank()) continue;
    const std::byte* begin = end;
    for_arrays_of(owner,
                  [&](const int64_t* sums, size_t cells) { end = encode(sums, cells, end); });
    parts[owner] = {begin, end};
  }
  const auto rooms = comm_.alltoall(parts, received_);
  for (int other = 0; other < comm_.size(); ++other) {
    if (other == comm_.rank()) continue;
    const std::byte* next = rooms[other].data();
    const std::byte* last = next + rooms[other].size();
    for_arrays_of(comm_.rank(), [&](int64_t* sums, size_t cells) {
      next = add_decoded({next, last}, cells, sums);
    });
  }
}

}  // namespace headrace
