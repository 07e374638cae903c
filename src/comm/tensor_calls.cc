#include "comm/tensor_calls.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "core/budget.h"
#include "core/text.h"

namespace headrace {
namespace {

using Kind = TensorCall::Kind;

// From about this size on, a round of messages costs less than copying in and out.
constexpr size_t kLargestFused = 512 * kKiB;
constexpr size_t kFusedBytes = 4 * kMiB;

bool is_ragged(Kind kind) { return kind == Kind::kAllgather || kind == Kind::kAlltoall; }
bool reduces(Kind kind) { return kind == Kind::kAllreduce || kind == Kind::kReducescatter; }

size_t product(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

size_t row_bytes(const TensorView& tensor) {
  return product(std::span(tensor.shape).subspan(1)) * size_of(tensor.type);
}

// Cuts the tensor into that many rows for each rank.
std::vector<std::span<std::byte>> cut_rows(std::byte* next, const TensorView& like,
                                           std::span<const int64_t> rows) {
  std::vector<std::span<std::byte>> parts;
  for (const int64_t count : rows) next += parts.emplace_back(next, count * row_bytes(like)).size();
  return parts;
}

}  // namespace

Elements TensorView::elements() const { return {data, product(shape), type}; }

void TensorCall::check(int ranks) const {
  if (kind == Kind::kBroadcast && (root < 0 || root >= ranks)) {
    fail<OptionError>("root_rank is {}, but must be from 0 to {}.", root, ranks - 1);
  }
  if (!is_ragged(kind) && kind != Kind::kReducescatter) return;
  if (tensors[0].shape.empty()) {
    fail<OptionError>("{} works along the first axis, which a scalar lacks. Give it one.", title());
  }
  if (kind != Kind::kAlltoall) return;
  const int64_t rows = tensors[0].shape[0];
  if (splits.empty() && rows % ranks != 0) {
    fail<OptionError>("{} cannot divide {} rows evenly among {} ranks. Give splits.", title(), rows,
                      ranks);
  }
  const auto is_possible = [&](int64_t split) { return split >= 0 && split <= rows; };
  if (splits.empty() || (std::ssize(splits) == ranks && std::ranges::all_of(splits, is_possible) &&
                         std::reduce(splits.begin(), splits.end()) == rows)) {
    return;
  }
  fail<OptionError>("splits are [{}], but must be {} counts that add up to the {} rows.",
                    fmt::join(splits, ", "), ranks, rows);
}

std::string TensorCall::title() const {
  constexpr std::array kNames = {"allreduce",     "broadcast", "allgather", "alltoall",
                                 "reducescatter", "barrier",   "join"};
  const std::string_view verb = kNames.at(static_cast<size_t>(kind));
  return name.empty() ? std::string(verb) : fmt::format("{} {}", verb, quote(name));
}

std::string TensorCall::describe(size_t most) const {
  std::string text = title();
  for (size_t i = 0; i < std::min(most, tensors.size()); ++i) {
    std::vector<std::string> sizes;
    for (const int64_t size : tensors[i].shape) sizes.push_back(std::to_string(size));
    if (is_ragged(kind)) sizes.at(0).assign(1, '*');
    text += fmt::format("{} {}[{}]", i == 0 ? " on" : ",", name_of(tensors[i].type),
                        fmt::join(sizes, ", "));
  }
  if (tensors.size() > most) text += fmt::format(" and {} more", tensors.size() - most);
  if (reduces(kind)) text += fmt::format(" for their {}", name_of(reduction));
  if (kind == Kind::kBroadcast) text += fmt::format(" from rank {}", root);
  return text;
}

void TensorCall::write(ByteWriter& out) const {
  out.put(kind);
  out.put(name);
  out.put(reduction);
  out.put(root);
  out.put<uint8_t>(is_on_device ? 1 : 0);
  out.put<uint64_t>(tensors.size());
  for (const TensorView& tensor : tensors) {
    out.put(tensor.type);
    out.put(tensor.shape);
  }
}

TensorCall TensorCall::read(ByteReader& in) {
  TensorCall call{.kind = in.get<Kind>(),
                  .name = in.get<std::string>(),
                  .reduction = in.get<Reduction>(),
                  .root = in.get<int>(),
                  .is_on_device = in.get<uint8_t>() != 0};
  call.tensors.resize(in.get_count(9));
  for (TensorView& tensor : call.tensors) {
    tensor = {.type = in.get<TensorType>(), .shape = in.get_vector<int64_t>()};
  }
  return call;
}

void allreduce_fused(Communicator& comm, std::span<const TensorView> tensors, Reduction reduction,
                     std::vector<std::byte>& fused) {
  if (comm.size() == 1) return;
  std::vector<Elements> small;
  for (const TensorView& tensor : tensors) {
    const Elements values = tensor.elements();
    values.bytes().size() > kLargestFused ? comm.allreduce(values, reduction)
                                          : small.push_back(values);
  }
  std::ranges::stable_sort(small, {}, &Elements::type);
  for (auto first = small.begin(), end = first; first != small.end(); first = end) {
    const TensorType type = first->type;
    fused.clear();
    for (; end != small.end() && end->type == type && fused.size() < kFusedBytes; ++end) {
      fused.insert(fused.end(), end->bytes().begin(), end->bytes().end());
    }
    comm.allreduce({fused.data(), fused.size() / size_of(type), type}, reduction);
    for (const std::byte* next = fused.data(); first != end; next += (first++)->bytes().size()) {
      std::copy_n(next, first->bytes().size(), first->data);
    }
  }
}

TensorResult RowTrade::describe_result() const {
  const int64_t rows = std::reduce(splits.begin(), splits.end());
  TensorResult result{.bytes = rows * row_bytes(like), .shape = like.shape, .splits = splits};
  result.shape[0] = rows;
  return result;
}

std::vector<std::span<std::byte>> RowTrade::rooms_in(std::byte* result) const {
  return cut_rows(result, like, splits);
}

RowTrade plan_trade(Communicator& comm, const TensorCall& call,
                    std::span<const TensorCall> by_rank) {
  const TensorView& tensor = call.tensors[0];
  RowTrade trade{.like = tensor};
  if (call.kind == Kind::kAllgather) {
    trade.parts.assign(comm.size(), tensor.elements().bytes());
    for (const TensorCall& other : by_rank) trade.splits.push_back(other.tensors[0].shape[0]);
    return trade;
  }
  std::vector<int64_t> rows = call.splits;
  const auto start = [&](size_t rank) { return share_start(tensor.shape[0], comm.size(), rank); };
  while (std::ssize(rows) < comm.size()) {
    rows.push_back(static_cast<int64_t>(start(rows.size() + 1) - start(rows.size())));
  }
  trade.parts = cut_rows(tensor.data, tensor, rows);
  if (call.kind == Kind::kReducescatter) {
    trade.splits = {rows[comm.rank()]};
    return trade;
  }
  // Sizes in bytes would not do, since rows may be empty.
  std::vector<std::string> counts(rows.size());
  std::ranges::transform(rows, counts.begin(), [](int64_t count) { return std::to_string(count); });
  for (const std::string& count : comm.alltoall(counts)) trade.splits.push_back(std::stoll(count));
  return trade;
}

TensorResult run_tensor_call(Communicator& comm, const TensorCall& call,
                             std::span<const TensorCall> by_rank) {
  if (call.kind == Kind::kBroadcast) comm.broadcast(call.tensors[0].elements().bytes(), call.root);
  if (!is_ragged(call.kind) && call.kind != Kind::kReducescatter) return {};
  const RowTrade trade = plan_trade(comm, call, by_rank);
  TensorResult result = trade.describe_result();
  result.data = std::make_unique_for_overwrite<std::byte[]>(result.bytes);
  if (call.kind == Kind::kReducescatter) {
    std::vector<size_t> counts;
    counts.reserve(trade.parts.size());
    for (const auto& part : trade.parts) counts.push_back(part.size() / size_of(trade.like.type));
    comm.reducescatter(trade.like.elements(), counts, call.reduction, result.data.get());
    return result;
  }
  const std::vector<std::span<const std::byte>> parts(trade.parts.begin(), trade.parts.end());
  comm.alltoall(parts, [&](std::span<const size_t> sizes) {
    auto rooms = trade.rooms_in(result.data.get());
    HEADRACE_CHECK(std::ranges::equal(sizes, rooms, {}, {}, &std::span<std::byte>::size));
    return rooms;
  });
  return result;
}

}  // namespace headrace
