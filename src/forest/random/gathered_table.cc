#include "forest/random/gathered_table.h"

#include <algorithm>

namespace headrace {
namespace {

// Gives all ranks `size` bytes that `root` has at `from` in `own`, at `to` in `all`.
void share_bytes(Context& context, int root, const BlockStore& own, uint64_t from, uint64_t size,
                 BlockStore& all, uint64_t to) {
  std::vector<std::byte> piece(std::min<uint64_t>(size, kMiB));
  for (uint64_t done = 0; done < size; done += piece.size()) {
    context.check_stop();
    piece.resize(std::min<uint64_t>(piece.size(), size - done));
    if (context.comm().rank() == root) {
      const auto bytes = own.view(from + done, piece.size(), piece);
      if (bytes.data() != piece.data()) std::ranges::copy(bytes, piece.begin());
    }
    context.comm().broadcast(piece, root);
    all.write(to + done, piece.size(), piece.data());
  }
}

}  // namespace

LabelledRows gather_table(Context& context, const LabelledRows& own, uint64_t all_rows) {
  const BinLayout& layout = own.bins.layout;
  LabelledRows all{.bins = {layout, all_rows, context.make_store(all_rows * layout.row_bytes())},
                   .targets = context.make_store(all_rows * sizeof(float)),
                   .weights = own.weights ? context.make_store(all_rows * sizeof(float)) : nullptr,
                   .held_out = own.held_out ? context.make_store(all_rows) : nullptr};
  size_t bytes = 0;
  for (const BlockStore* store : all.stores()) bytes += store->size();
  context.share_memory(bytes <= context.budget().available() / 4 ? bytes : 0, all.stores());

  std::vector<int64_t> counts(context.comm().size());
  counts[context.comm().rank()] = static_cast<int64_t>(own.rows());
  context.comm().allreduce(counts, Reduction::kSum);
  uint64_t first = 0;
  for (int rank = 0; rank < context.comm().size(); first += counts[rank++]) {
    const uint64_t rows = counts[rank];
    const auto share = [&](const BlockStore& from, BlockStore& to, size_t width, size_t group) {
      share_bytes(context, rank, from, group * rows * width, rows * width, to,
                  (group * all_rows + first) * width);
    };
    for (size_t group = 0; group < layout.groups; ++group) {
      share(*own.bins.store, *all.bins.store, layout.stride, group);
    }
    share(*own.targets, *all.targets, sizeof(float), 0);
    if (own.weights) share(*own.weights, *all.weights, sizeof(float), 0);
    if (own.held_out) share(*own.held_out, *all.held_out, 1, 0);
  }
  return all;
}

}  // namespace headrace
