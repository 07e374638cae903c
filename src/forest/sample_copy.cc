#include "forest/sample_copy.h"

#include <algorithm>
#include <cstring>

#include "forest/scoring.h"

namespace headrace {
namespace {

constexpr size_t kPrefetchRows = 16;

void gather_rows(size_t stride, const uint8_t* bins, std::span<const uint32_t> rows, uint8_t* out) {
  with_stride(stride, [&](auto fixed) {
    for (size_t i = 0; i < rows.size(); ++i) {
      __builtin_prefetch(bins + rows[std::min(i + kPrefetchRows, rows.size() - 1)] * fixed);
      std::memcpy(out + i * fixed, bins + rows[i] * fixed, fixed);
    }
  });
}

}  // namespace

SampleCopy::SampleCopy(Context& context, const BinnedRows& table, size_t outputs, double share)
    : context_(context), table_(table), outputs_(outputs), bins_{table.layout} {
  make_stores(static_cast<uint64_t>(share * static_cast<double>(table.rows)));
}

size_t SampleCopy::row_bytes(const BinLayout& layout, size_t outputs) {
  return scoring_row_bytes(layout.row_bytes()) + Gradients::row_bytes(outputs) + sizeof(uint32_t);
}

void SampleCopy::make_stores(uint64_t rows) {
  bins_.rows = 0;
  bins_.spare_rows = std::min(table_.rows, rows + rows / 4 + 1024);
  bins_.store = context_.make_store(bins_.capacity() * bins_.layout.row_bytes());
  codes_ = context_.make_store(outputs_ * bins_.capacity() * sizeof(GradientCode));
}

bool SampleCopy::fill(Tiler& tiler, Gradients& gradients, std::span<const Tree> trees,
                      BlockStore& scores, uint64_t round) {
  std::vector<TreeRun> runs;
  runs.reserve(trees.size());
  for (size_t k = 0; k < trees.size(); ++k) runs.emplace_back(trees.subspan(k, 1), 1, table_);
  for (bool settled = false; !settled; runs.clear()) {
    taken_ = 0;
    tiler.run(table_.rows, row_bytes(table_.layout, outputs_), [&](const Tile& tile) {
      const BinBlocks blocks = table_.read(tile);
      for (size_t k = 0; k < runs.size(); ++k) runs[k].add_to(tile, blocks, scores, k);
      copy_tile(tile, blocks, gradients.encode_tile(tile, scores, round));
    });
    settled = gradients.settle();
  }
  const uint64_t capacity = bins_.capacity();
  const bool overflows = taken_ > capacity;
  if (overflows) make_stores(taken_);
  if (context_.comm().any(overflows)) return false;
  bins_.rows = taken_;
  bins_.spare_rows = capacity - taken_;
  return true;
}

void SampleCopy::copy_tile(const Tile& tile, const BinBlocks& blocks, const GradientCode* codes) {
  // The tile's buffer starts with the codes.
  const auto free = tile.buffer.subspan(outputs_ * tile.rows * sizeof(GradientCode));
  auto* list = reinterpret_cast<uint32_t*>(free.data());
  const std::span kept(list, list_kept_rows(tile.rows, codes, list));
  const auto room = free.subspan(kept.size_bytes());
  const uint64_t capacity = bins_.capacity();
  const uint64_t first = taken_.fetch_add(kept.size());
  if (kept.empty() || first + kept.size() > capacity) return;
  for (size_t k = 0; k < outputs_; ++k) {
    codes_->edit<GradientCode>(k * capacity + first, kept.size(), room, [&](GradientCode* out) {
      for (const uint32_t row : kept) *out++ = codes[k * tile.rows + row];
    });
  }
  const size_t stride = blocks.stride;
  for (size_t group = 0; group < blocks.groups.size(); ++group) {
    bins_.store->edit<uint8_t>(
        (group * capacity + first) * stride, kept.size() * stride, room,
        [&](uint8_t* out) { gather_rows(stride, blocks.groups[group].get(), kept, out); });
  }
}

}  // namespace headrace
