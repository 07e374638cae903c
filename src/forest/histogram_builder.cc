#include "forest/histogram_builder.h"

#include <algorithm>

namespace headrace {
namespace {

constexpr size_t kStageRows = 1024;
constexpr std::string_view kPurpose = "build histograms";

size_t stage_bytes(size_t stride) { return kStageRows * staged_row_bytes(stride); }
// Stages that start in different cache sets do not evict each other's open lines.
size_t stage_spacing(size_t stride) { return stage_bytes(stride) + 320; }

}  // namespace

size_t HistogramBuilder::memory_bytes(int workers, size_t slots, size_t stride) {
  return workers * slots * (stage_spacing(stride) + stride * kPackedCells * sizeof(uint64_t));
}

HistogramBuilder::HistogramBuilder(Budget& budget, int workers, size_t slots, size_t stride)
    : stride_(stride),
      slots_(slots),
      lanes_(workers),
      staged_(budget, workers * slots * stage_spacing(stride), kPurpose),
      packed_(budget, workers * slots * stride * kPackedCells, kPurpose) {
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
  return &packed_[(worker * slots() + slot) * stride_ * kPackedCells];
}

void HistogramBuilder::start(const HistogramShape& shape, std::span<int64_t* const> histograms) {
  HEADRACE_CHECK(histograms.size() <= slots());
  // A narrower group leaves counts in the cells of its spare columns, which nothing unpacks.
  if (shape_ != nullptr && shape_->features() < shape.features()) {
    for (size_t i = 0; i < lanes_.size() * slots(); ++i) {
      for (size_t f = shape_->features(); f < stride_; ++f) packed(0, i)[f * kPackedCells] = 0;
    }
  }
  shape_ = &shape;
  for (size_t slot = 0; slot < histograms.size(); ++slot) {
    slots_[slot].histogram = histograms[slot];
    slots_[slot].fresh = true;
  }
}

void HistogramBuilder::add(int worker, size_t rows, const uint8_t* bins, const NodeId* nodes,
                           const GradientCode* codes, const SlotTable& slots, Lookahead& ahead) {
  RunPicks picks;
  pick_rows(rows, nodes, codes, slots, picks);
  for (size_t i = 0; picks.has_outliers && i < picks.count; ++i) {
    const size_t row = picks.row(i);
    if (!is_in_range(codes[row])) add_outlier(picks.slot(i), bins + row * stride_, codes[row]);
  }
  Stage* stages = lanes_[worker].stages.data();
  for (size_t next = 0; next < picks.count;) {
    next = stage_rows(stride_, picks, next, bins, stages);
    const size_t slot = picks.slot(next - 1);
    if (stages[slot].next == stages[slot].end) drain(worker, worker, slot, ahead);
  }
}

void HistogramBuilder::drain(size_t from_worker, size_t to_worker, size_t slot, Lookahead& ahead) {
  Stage& stage = lanes_[from_worker].stages[slot];
  uint8_t* begin = stage.end - stage_bytes(stride_);
  const size_t rows = (std::exchange(stage.next, begin) - begin) / staged_row_bytes(stride_);
  size_t& packed_rows = lanes_[to_worker].packed_rows[slot];
  if (packed_rows + rows > kMostPackedRows) flush(to_worker, slot);
  accumulate(stride_, begin, rows, packed(to_worker, slot), ahead);
  packed_rows += rows;
}

void HistogramBuilder::flush(size_t worker, size_t slot) {
  Slot& target = slots_[slot];
  const std::scoped_lock lock(target.mutex);
  unpack(*shape_, packed(worker, slot), std::exchange(target.fresh, false), target.histogram);
  lanes_[worker].packed_rows[slot] = 0;
}

void HistogramBuilder::add_outlier(size_t slot, const uint8_t* bins, GradientCode code) {
  const Sums sums = decode(code) - Sums{.rows = 1};  // The staged row brings the count.
  Slot& target = slots_[slot];
  const std::scoped_lock lock(target.mutex);
  if (std::exchange(target.fresh, false)) std::fill_n(target.histogram, shape_->size(), 0);
  for (size_t f = 0; f < shape_->features(); ++f) {
    const FeatureHistogram feature(target.histogram, *shape_, f);
    feature.set(bins[f], feature[bins[f]] + sums);
  }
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
