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

TensorResult make_result(const TensorView& like, int64_t rows) {
  const size_t bytes = rows * row_bytes(like);
  TensorResult result{std::make_unique_for_overwrite<std::byte[]>(bytes), bytes, like.shape};
  result.shape[0] = rows;
  return result;
}

// `parts` go out, and `splits` rows come from each rank.
TensorResult trade_rows(Communicator& comm, const TensorView& tensor,
                        std::span<const std::span<const std::byte>> parts,
                        std::vector<int64_t> splits) {
  TensorResult result = make_result(tensor, std::reduce(splits.begin(), splits.end()));
  result.splits = std::move(splits);
  comm.alltoall(parts, [&](std::span<const size_t> sizes) {
    std::vector<std::span<std::byte>> rooms;
    for (std::byte* next = result.data.get(); const size_t size : sizes) {
      HEADRACE_CHECK(size == result.splits[rooms.size()] * row_bytes(tensor));
      next += rooms.emplace_back(next, size).size();
    }
    return rooms;
  });
  return result;
}

TensorResult allgather(Communicator& comm, const TensorView& tensor,
                       std::span<const TensorCall> by_rank) {
  std::vector<int64_t> splits;
  for (const TensorCall& call : by_rank) splits.push_back(call.tensors[0].shape[0]);
  const std::vector<std::span<const std::byte>> parts(comm.size(), tensor.elements().bytes());
  return trade_rows(comm, tensor, parts, std::move(splits));
}

TensorResult alltoall(Communicator& comm, const TensorCall& call) {
  const TensorView& tensor = call.tensors[0];
  std::vector<std::span<const std::byte>> parts;
  std::vector<std::string> counts;
  for (const std::byte* next = tensor.data; std::cmp_less(parts.size(), comm.size());) {
    const int64_t rows =
        call.splits.empty() ? tensor.shape[0] / comm.size() : call.splits[parts.size()];
    counts.push_back(std::to_string(rows));
    next += parts.emplace_back(next, rows * row_bytes(tensor)).size();
  }
  // Sizes in bytes would not do, since rows may be empty.
  std::vector<int64_t> splits;
  for (const std::string& count : comm.alltoall(counts)) splits.push_back(std::stoll(count));
  return trade_rows(comm, tensor, parts, std::move(splits));
}

TensorResult reducescatter(Communicator& comm, const TensorCall& call) {
  const TensorView& tensor = call.tensors[0];
  const auto rows_of = [&](int rank) {
    return share_start(tensor.shape[0], comm.size(), rank + 1) -
           share_start(tensor.shape[0], comm.size(), rank);
  };
  std::vector<size_t> counts(comm.size());
  for (int rank = 0; rank < comm.size(); ++rank) {
    counts[rank] = rows_of(rank) * row_bytes(tensor) / size_of(tensor.type);
  }
  TensorResult result = make_result(tensor, static_cast<int64_t>(rows_of(comm.rank())));
  comm.reducescatter(tensor.elements(), counts, call.reduction, result.data.get());
  return result;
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
                  .root = in.get<int>()};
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

TensorResult run_tensor_call(Communicator& comm, const TensorCall& call,
                             std::span<const TensorCall> by_rank) {
  if (call.kind == Kind::kAllgather) return allgather(comm, call.tensors[0], by_rank);
  if (call.kind == Kind::kAlltoall) return alltoall(comm, call);
  if (call.kind == Kind::kReducescatter) return reducescatter(comm, call);
  if (call.kind == Kind::kBroadcast) comm.broadcast(call.tensors[0].elements().bytes(), call.root);
  return {};
}

}  // namespace headrace
