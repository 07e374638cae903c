#include "forest/item_survey.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "core/random.h"
#include "forest/column_binner.h"

namespace headrace {
namespace {

constexpr size_t kMostEntries = size_t{1} << 20;
constexpr size_t kSentAtOnce = 16384;
// A stored value costs about as much as this many dense ones.
constexpr uint64_t kRowsPerRareValue = 8;
constexpr uint8_t kLevels = 34;

struct Entry {
  Key item;
  Key value;

  auto operator<=>(const Entry&) const = default;
};

// The entries of the rows whose draw has the fewest leading zeros at which they all fit. Whatever
// order they come in, no row is dropped that the whole table's sample would have.
class Sample {
 public:
  explicit Sample(Context& context)
      : comm_(context.comm()),
        entries_(context.budget(), kMostEntries + 1, "sample the items"),
        levels_(context.budget(), kMostEntries + 1, "sample the items") {}

  void add(const InputValues& values, uint64_t first_row) {
    std::array<uint32_t, kItemRows> draws{};
    const size_t rows = values.offsets.size() - 1;
    random_bits(random_key(0, Purpose::kValueSample), first_row, {draws.data(), rows});
    const std::scoped_lock lock(mutex_);
    if (values.longest > 0) {
      sizes_ = {std::max(sizes_[0], -static_cast<int64_t>(values.shortest)),
                std::max(sizes_[1], static_cast<int64_t>(values.longest))};
    }
    for (size_t row = 0; row < rows; ++row) {
      const auto level = static_cast<uint8_t>(std::countl_zero(draws[row]));
      ++rows_by_level_[level];
      for (int64_t i = values.offsets[row]; i < values.offsets[row + 1] && level >= level_; ++i) {
        if (values.keys[i] == kMissingKey) continue;
        levels_[size_] = level;
        entries_[size_++] = {values.keys[i],
                             values.numbers.empty() ? 0 : key_of(values.numbers[i])};
        while (size_ > kMostEntries) thin();
      }
    }
  }

  // Sorted, and those of all ranks.
  std::span<const Entry> finish() {
    int64_t highest = level_;
    comm_.allreduce({&highest, 1}, Reduction::kMax);
    while (level_ < highest) thin();
    for (;; thin()) {
      auto all = static_cast<int64_t>(size_);
      comm_.allreduce({&all, 1}, Reduction::kSum);
      if (std::cmp_less_equal(all, kMostEntries)) break;
    }
    comm_.allreduce(rows_by_level_, Reduction::kSum);
    comm_.allreduce(sizes_, Reduction::kMax);
    for (size_t sent = 0, own = size_; comm_.size() > 1 && comm_.any(sent < own);) {
      const size_t count = std::min(kSentAtOnce, own - sent);
      const auto parts =
          comm_.allgather({reinterpret_cast<const char*>(&entries_[sent]), count * sizeof(Entry)});
      sent += count;
      for (int rank = 0; rank < comm_.size(); ++rank) {
        if (rank == comm_.rank()) continue;
        size_ += parts[rank].copy(reinterpret_cast<char*>(&entries_[size_]), parts[rank].size()) /
                 sizeof(Entry);
      }
    }
    std::ranges::sort(entries_.span().first(size_));
    return entries_.span().first(size_);
  }

  uint64_t vector_size() const { return -sizes_[0] == sizes_[1] ? sizes_[1] : 0; }

  uint64_t rows() const {
    uint64_t sum = 0;
    for (size_t level = level_; level < kLevels; ++level) sum += rows_by_level_[level];
    return sum;
  }

 private:
  void thin() {
    ++level_;
    size_t kept = 0;
    for (size_t i = 0; i < size_; ++i) {
      entries_[kept] = entries_[i];
      levels_[kept] = levels_[i];
      kept += levels_[i] >= level_ ? 1 : 0;
    }
    size_ = kept;
  }

  Communicator& comm_;
  std::mutex mutex_;
  Buffer<Entry> entries_;
  Buffer<uint8_t> levels_;
  size_t size_ = 0;
  uint8_t level_ = 0;
  std::array<int64_t, 2> sizes_ = {-INT64_MAX, 0};  // Minus the shortest vector, and the longest.
  std::array<int64_t, kLevels> rows_by_level_{};
};

void blank_repeats(InputValues& lists) {
  for (size_t row = 0; row + 1 < lists.offsets.size(); ++row) {
    const std::span own(lists.keys.begin() + lists.offsets[row],
                        lists.keys.begin() + lists.offsets[row + 1]);
    std::ranges::sort(own);
    std::ranges::fill(std::ranges::unique(own), kMissingKey);
  }
}

template <class Visit>
void for_each_run(std::span<const Entry> entries, Key Entry::* key, Visit visit) {
  for (size_t first = 0, end = 0; first < entries.size(); first = end) {
    while (end < entries.size() && entries[end].*key == entries[first].*key) ++end;
    visit(entries.subspan(first, end - first));
  }
}

// A rare feature gets fewer bins, since searching them would cost more than filling them.
std::vector<double> edges_of(std::span<const Entry> entries, uint64_t rows, bool is_rare) {
  const auto counts = [&](const std::function<void(Key, uint64_t)>& visit) {
    uint64_t zeros = rows - std::min<uint64_t>(rows, entries.size());
    const auto visit_zeros = [&] {
      if (zeros > 0) visit(key_of(0.0), std::exchange(zeros, 0));
    };
    for_each_run(entries, &Entry::value, [&](std::span<const Entry> equal) {
      if (equal[0].value > key_of(0.0)) visit_zeros();
      if (equal[0].value != kMissingKey) visit(equal[0].value, equal.size());
    });
    visit_zeros();
  };
  return quantile_edges(counts,
                        is_rare ? std::clamp<size_t>(entries.size() / 8, 6, 62) : kMaxEdges);
}

}  // namespace

size_t item_survey_memory() { return kMostEntries * (sizeof(Entry) + 1) + 2 * kItemBytes; }

ItemFeatures survey_items(Context& context, Source& source, PieceRange pieces,
                          const Feature& column, size_t most_items) {
  const InputColumn input = input_of(column);
  const ColumnRequest request = request_for(source, input);
  Sample sample(context);
  context.progress().begin("Sampling items", rows_of(source, pieces).rows, "rows");
  scan(context, source, pieces, {&request, 1}, 1, kItemBytes, [&](const Batch& batch, int) {
    InputValues values;
    for (size_t first = 0; first < batch.rows();) {
      const Batch slice = item_slice(batch, first);
      values.read(slice, 0, input.kind);
      if (input.kind == InputKind::kList) blank_repeats(values);
      sample.add(values, slice.first_row);
      first += slice.rows();
    }
  });
  context.progress().end();
  const auto entries = sample.finish();
  VocabularyCut cut({.least_count = 2, .most_values = most_items});
  for_each_run(entries, &Entry::item, [&](std::span<const Entry> own) { cut.see(own.size()); });
  ItemFeatures found;
  for_each_run(entries, &Entry::item, [&](std::span<const Entry> own) {
    if (!cut.admits(own.size())) {
      found.left_out += own.size() > 1 ? 1 : 0;
      return;
    }
    const bool is_rare = own.size() * kRowsPerRareValue < sample.rows();
    Feature& feature = (is_rare ? found.rare : found.frequent).emplace_back(column);
    feature.item = own[0].item;
    feature.size = sample.vector_size();
    feature.edges =
        column.role == Role::kMember ? std::vector{0.5} : edges_of(own, sample.rows(), is_rare);
  });
  return found;
}

}  // namespace headrace
