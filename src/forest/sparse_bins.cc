#include "forest/sparse_bins.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>

#include "core/search.h"
#include "core/text.h"
#include "forest/histogram.h"

namespace headrace {
namespace {

constexpr size_t kMostCells = UINT32_MAX / SparseBins::kBlockRows;
constexpr size_t kMostRecordEntries = 8192;
// No tree has more splits.
constexpr size_t kMostFilledFeatures = 32768;

}  // namespace

std::span<const SparseEntry> SparseBlock::within(size_t begin, size_t end) const {
  const size_t first = count_below<SparseEntry>(entries, begin * SparseBins::kBlockRows);
  return entries.first(count_below<SparseEntry>(entries, end * SparseBins::kBlockRows))
      .subspan(first);
}

std::span<const SparseEntry> SparseBlock::within(size_t begin, size_t end, size_t guess) const {
  const auto rest =
      entries.subspan(count_below<SparseEntry>(entries, begin * SparseBins::kBlockRows, guess));
  return {rest.begin(), std::ranges::find_if(rest, [end](SparseEntry entry) {
            return SparseBins::cell_of(entry) >= end;
          })};
}

SparseBins::SparseBins(std::span<const Feature> features) : first_cells(1), groups(1) {
  for (const Feature& feature : features) {
    const size_t end = first_cells.back() + HistogramShape::cells_of(feature);
    if (end > kMostCells) {
      fail<OptionError>("The lists and vectors have more than {} bins in all. Lower max_items.",
                        format_count(kMostCells));
    }
    if (end - first_cells[groups.back()] > kMostGroupCells) groups.push_back(zero_bins.size());
    largest_group_cells = std::max(largest_group_cells, end - first_cells[groups.back()]);
    first_cells.push_back(static_cast<uint32_t>(end));
    zero_bins.push_back(feature.bin_of(0));
  }
  groups.push_back(zero_bins.size());
}

SparseBlock SparseBins::read(uint64_t first_row) const {
  std::array<uint64_t, 2> room{};
  const auto* ends = reinterpret_cast<const uint64_t*>(
      starts
          ->view(first_row / kBlockRows * sizeof(uint64_t), sizeof room,
                 std::as_writable_bytes(std::span(room)))
          .data());
  if (ends[0] == ends[1]) return {};
  auto owner = entries->read<SparseEntry>(ends[0], ends[1] - ends[0]);
  return {{owner.get(), ends[1] - ends[0]}, std::move(owner)};
}

size_t SparseBins::bytes_per_worker() const {
  return largest_block * sizeof(SparseEntry) + 2 * kPageBytes + features() * sizeof(void*) +
         (std::min(features(), kMostFilledFeatures) + 64) * kBlockRows;
}

SparseWriter::SparseWriter(Context& context, SparseBins& bins, uint64_t rows)
    : context_(context),
      bins_(bins),
      rows_(rows),
      memory_(context.budget().reserve(
          kLeastBytes + std::min(context.budget().available() / 16, 64 * kMiB),
          "sort the sparse values")),
      sorter_(context.make_sorter(memory_.bytes() - Sorter::kLeastBytes)) {}

void SparseWriter::add(uint64_t row, std::span<const SparseEntry> entries) {
  std::string key;
  put_ordered(row / SparseBins::kBlockRows, key);
  const std::scoped_lock lock(mutex_);
  count_ += entries.size();
  for (size_t first = 0; first < entries.size(); first += kMostRecordEntries) {
    const auto some = entries.subspan(first, std::min(kMostRecordEntries, entries.size() - first));
    sorter_.add(key, {reinterpret_cast<const char*>(some.data()), some.size_bytes()});
  }
}

void SparseWriter::finish(const MakeStore& make_store) {
  const uint64_t blocks = divide_up(rows_, SparseBins::kBlockRows);
  bins_.starts = make_store("starts", (blocks + 1) * sizeof(uint64_t));
  bins_.entries = make_store("entries", count_ * sizeof(SparseEntry));
  context_.share_memory(context_.budget().available() / 2,
                        std::array{bins_.starts.get(), bins_.entries.get()});
  const hwy::Sorter sort;
  std::vector<SparseEntry> held;
  uint64_t block = 0;
  uint64_t written = 0;
  const auto finish_blocks_before = [&](uint64_t next) {
    for (; block < next; held.clear()) {
      sort(held.data(), held.size(), hwy::SortAscending());
      // A list may hold an item twice.
      held.erase(std::ranges::unique(held).begin(), held.end());
      bins_.entries->write(written, held.size(), held.data());
      bins_.largest_block = std::max<uint64_t>(bins_.largest_block, held.size());
      written += held.size();
      bins_.starts->write(++block, 1, &written);
    }
  };
  sorter_.drain([&](const KeyValue& record) {
    finish_blocks_before(get_ordered(record.key));
    const size_t before = held.size();
    held.resize(before + record.value.size() / sizeof(SparseEntry));
    record.value.copy(reinterpret_cast<char*>(&held[before]), record.value.size());
  });
  finish_blocks_before(blocks);
}

}  // namespace headrace
