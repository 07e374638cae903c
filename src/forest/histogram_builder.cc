#include "forest/histogram_builder.h"

#include <algorithm>

namespace headrace {
namespace {

constexpr size_t kStageRows = 1024;
// The cells of this many nodes stay in the cache together, so their rows need no stages.
constexpr size_t kMostUnstagedSlots = 2;
constexpr std::string_view kPurpose = "build histograms";

size_t stage_bytes(size_t stride) { return kStageRows * staged_row_bytes(stride); }
// Stages that start in different cache sets do not evict each other's open lines.
size_t stage_spacing(size_t stride) { return stage_bytes(stride) + 320; }

size_t packed_cells(size_t stride, const SparseBins* sparse) {
  return std::max(stride * kPackedCells, sparse != nullptr ? sparse->largest_group_cells : 0);
}

}  // namespace

size_t HistogramBuilder::memory_bytes(int workers, size_t slots, size_t stride,
                                      const SparseBins* sparse) {
  return workers * slots *
         (stage_spacing(stride) + packed_cells(stride, sparse) * sizeof(uint64_t));
}

HistogramBuilder::HistogramBuilder(Budget& budget, int workers, size_t slots, size_t stride,
                                   const SparseBins* sparse)
    : stride_(stride),
      cells_(packed_cells(stride, sparse)),
      slots_(slots),
      lanes_(workers),
      staged_(budget, workers * slots * stage_spacing(stride), kPurpose),
      packed_(budget, workers * slots * cells_, kPurpose) {
  uint8_t* next = staged_.data();
  for (Lane& lane : lanes_) {
    // Spare capacity keeps the workers' busiest lines apart.
    lane.stages.reserve(slots + 8);
    lane.packed_rows.resize(slots);
    for (size_t slot = 0; slot < slots; ++slot, next += stage_spacing(stride)) {
      lane.stages.push_back({next, next + stage_bytes(stride)});
    }
  }
}

uint64_t* HistogramBuilder::packed(size_t worker, size_t slot) const {
  return &packed_[(worker * slots() + slot) * cells_];
}

void HistogramBuilder::start(const HistogramShape& shape, std::span<int64_t* const> histograms) {
  HEADRACE_CHECK(histograms.size() <= slots());
  // A narrower group leaves counts in the cells of its spare columns, which nothing unpacks.
  if (shape_ != nullptr && !shape_->is_sparse() &&
      (shape.is_sparse() || shape_->features() < shape.features())) {
    for (size_t i = 0; i < lanes_.size() * slots(); ++i) {
      for (size_t f = shape_->features(); f < stride_; ++f) packed(0, i)[f * kPackedCells] = 0;
    }
  }
  shape_ = &shape;
  used_slots_ = histograms.size();
  for (size_t slot = 0; slot < histograms.size(); ++slot) {
    slots_[slot].histogram = histograms[slot];
    slots_[slot].fresh = true;
  }
}

// `for_each_bin` shows its argument each feature and bin that the row has.
template <class ForEachBin>
void HistogramBuilder::add_outlier(size_t slot, GradientCode code, ForEachBin for_each_bin) {
  const Sums sums = decode(code) - Sums{.rows = 1};  // The packed row brings the count.
  Slot& target = slots_[slot];
  const std::scoped_lock lock(target.mutex);
  if (std::exchange(target.fresh, false)) std::fill_n(target.histogram, shape_->size(), 0);
  for_each_bin([&](size_t f, size_t bin) {
    const FeatureHistogram feature(target.histogram, *shape_, f);
    feature.set(bin, feature[bin] + sums);
  });
}

void HistogramBuilder::add(int worker, size_t rows, const uint8_t* bins, const NodeId* nodes,
                           const GradientCode* codes, const SlotTable& slots, Lookahead& ahead) {
  RunPicks picks;
  pick_rows(rows, nodes, codes, slots, picks);
  for (size_t i = 0; picks.has_outliers && i < picks.count; ++i) {
    const size_t row = picks.row(i);
    if (is_in_range(codes[row])) continue;
    add_outlier(picks.slot(i), codes[row], [&](auto add_to) {
      for (size_t f = 0; f < shape_->features(); ++f) add_to(f, bins[row * stride_ + f]);
    });
  }
  if (used_slots_ <= kMostUnstagedSlots) {
    // Each is charged for all the rows, which is cheaper than counting its own.
    for (size_t slot = 0; slot < used_slots_; ++slot) count_rows(worker, slot, picks.count);
    accumulate_picks(stride_, picks, bins, cells_, packed(worker, 0), ahead);
    return;
  }
  Stage* stages = lanes_[worker].stages.data();
  for (size_t next = 0; next < picks.count;) {
    next = stage_rows(stride_, picks, next, bins, stages);
    const size_t slot = picks.slot(next - 1);
    if (stages[slot].next == stages[slot].end) drain(worker, worker, slot, ahead);
  }
}

void HistogramBuilder::add_sparse(int worker, size_t rows, std::span<const SparseEntry> entries,
                                  size_t first_cell, const NodeId* nodes, const GradientCode* codes,
                                  const SlotTable& slots) {
  if (entries.empty()) return;
  RunPicks picks;
  pick_rows(rows, nodes, codes, slots, picks);
  struct Addend {
    size_t offset;
    uint64_t packed;
  };
  std::array<Addend, SparseBins::kBlockRows> addends;
  RowBits wanted{};
  size_t* packed_rows = lanes_[worker].packed_rows.data();
  for (size_t i = 0; i < picks.count; ++i) {
    const size_t slot = picks.slot(i);
    const size_t row = picks.row(i);
    // Rows of this block that were counted before a flush are added after it.
    if (packed_rows[slot] + 2 * SparseBins::kBlockRows > kMostPackedRows) flush(worker, slot);
    ++packed_rows[slot];
    wanted[row / 32] |= 1U << row % 32;
    addends[row] = {slot * cells_, static_cast<uint64_t>(picks.packed[i])};
    if (!picks.has_outliers || is_in_range(codes[row])) continue;
    add_outlier(slot, codes[row], [&](auto add_to) {
      for (const SparseEntry entry : entries) {
        if (SparseBins::row_of(entry) != row) continue;
        const size_t cell = SparseBins::cell_of(entry) - first_cell;
        const size_t f = shape_->feature_at(cell);
        add_to(f, cell - shape_->start(f));
      }
    });
  }
  uint64_t* cells = packed(worker, 0);
  std::array<SparseEntry, kRunRows> kept;
  for (size_t first = 0; first < entries.size() && picks.count > 0; first += kept.size()) {
    auto some = entries.subspan(first, std::min(kept.size(), entries.size() - first));
    if (picks.count < rows) some = {kept.data(), keep_entries(some, wanted, kept.data())};
    for (const SparseEntry entry : some) {
      const Addend& addend = addends[SparseBins::row_of(entry)];
      cells[addend.offset + SparseBins::cell_of(entry) - first_cell] += addend.packed;
    }
  }
}

void HistogramBuilder::drain(size_t from_worker, size_t to_worker, size_t slot, Lookahead& ahead) {
  Stage& stage = lanes_[from_worker].stages[slot];
  uint8_t* begin = stage.end - stage_bytes(stride_);
  const size_t rows = (std::exchange(stage.next, begin) - begin) / staged_row_bytes(stride_);
  count_rows(to_worker, slot, rows);
  accumulate(stride_, begin, rows, packed(to_worker, slot), ahead);
}

// Before they are added.
void HistogramBuilder::count_rows(size_t worker, size_t slot, size_t rows) {
  size_t& packed_rows = lanes_[worker].packed_rows[slot];
  if (packed_rows + rows > kMostPackedRows) flush(worker, slot);
  packed_rows += rows;
}

void HistogramBuilder::flush(size_t worker, size_t slot) {
  Slot& target = slots_[slot];
  const std::scoped_lock lock(target.mutex);
  unpack(*shape_, packed(worker, slot), std::exchange(target.fresh, false), target.histogram);
  lanes_[worker].packed_rows[slot] = 0;
}

void HistogramBuilder::finish(size_t slot) {
  // What is still staged all goes to one worker's cells, so a small node is unpacked only once.
  Lookahead nothing;
  for (size_t worker = 0; worker < lanes_.size(); ++worker) drain(worker, 0, slot, nothing);
  flush(0, slot);
  for (size_t worker = 1; worker < lanes_.size(); ++worker) {
    if (lanes_[worker].packed_rows[slot] > 0) flush(worker, slot);
  }
}

}  // namespace headrace
