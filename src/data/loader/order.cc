#include "data/loader/order.h"

#include <algorithm>
#include <numeric>

#include "core/math.h"
#include "core/random.h"

namespace headrace {
namespace {

constexpr uint64_t kSpansPerLane = 8;

// Part `index` of `range` in `parts` that differ by at most one row.
RowRange part_of(RowRange range, uint64_t index, uint64_t parts) {
  const auto cut = [&](uint64_t i) {
    return static_cast<uint64_t>(__uint128_t{range.count} * i / parts);
  };
  return {range.first + cut(index), cut(index + 1) - cut(index)};
}

std::vector<uint64_t> random_order(uint64_t key, uint64_t count) {
  std::vector<uint64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  shuffle(key, std::span(order));
  return order;
}

class TableOrder final : public RowOrder {
 public:
  explicit TableOrder(const Source& source) {
    constexpr uint64_t kLeastRun = 1 << 18;
    for (const Piece& piece : source.pieces()) {
      if (runs_.empty() || runs_.back().count >= kLeastRun) runs_.push_back({piece.first_row, 0});
      runs_.back().count += piece.rows;
    }
  }

  Picks pick(std::span<const Step> steps) override {
    Picks picks{.windows = {0}};
    for (const Step& step : steps) {
      const RowRange rows{step.positions.first + step.share.first, step.share.count};
      for (uint64_t row = rows.first; row < rows.end();) {
        if (picks.blocks.empty() || row >= picks.blocks.back().rows().end()) add_block(row, picks);
        const RowRange block = picks.blocks.back().rows();
        const uint64_t count = std::min(block.end(), rows.end()) - row;
        picks.rows.resize(picks.rows.size() + count);
        const auto first =
            static_cast<uint32_t>((picks.blocks.size() - 1) * kBlockRows + row - block.first);
        std::iota(picks.rows.end() - static_cast<ptrdiff_t>(count), picks.rows.end(), first);
        row += count;
      }
      picks.ends.push_back(picks.rows.size());
    }
    return picks;
  }

 private:
  void add_block(uint64_t row, Picks& picks) {
    const RowRange run = *std::ranges::upper_bound(runs_, row, {}, &RowRange::end);
    picks.blocks.push_back({run, (row - run.first) / kBlockRows});
    if (picks.runs.empty() || picks.runs.back() != run) picks.runs.push_back(run);
  }

  std::vector<RowRange> runs_;
};

// A shuffled stream of the rows of some spans. A stage takes one run from each span, and a window
// takes some blocks from each of those runs and mixes their rows.
class Lane {
 public:
  Lane(std::vector<RowRange> spans, uint64_t stages, size_t window_blocks, uint64_t seed)
      : spans_(std::move(spans)), stages_(stages), window_blocks_(window_blocks), seed_(seed) {}

  /// Appends the rows at these positions of the lane.
  void pick(RowRange positions, Picks& picks) {
    for (uint64_t at = positions.first; at < positions.end();) {
      if (at >= window_.end()) move_to(at);
      if (!listed_at_) list_window(picks);
      const uint32_t base = listed_at_.value_or(0) * kBlockRows;
      for (const uint64_t end = std::min(positions.end(), window_.end()); at < end; ++at) {
        picks.rows.push_back(base + window_rows_[at - window_.first]);
      }
    }
  }

  /// Ends the use of `picks`.
  void finish(Picks& picks) {
    listed_at_.reset();
    picks.runs.insert(picks.runs.end(), runs_.begin(), runs_.end());
  }

 private:
  void move_to(uint64_t position) {
    if (position >= stage_.end()) enter_stage(position);
    while (position >= window_.end()) {
      first_block_ = end_block_;
      end_block_ = std::min(blocks_.size(), first_block_ + window_blocks_);
      window_ = {window_.end(), 0};
      for (size_t i = first_block_; i < end_block_; ++i) window_.count += blocks_[i].rows().count;
    }
    window_rows_.clear();
    for (size_t i = first_block_; i < end_block_; ++i) {
      const uint64_t rows = blocks_[i].rows().count;
      for (uint64_t row = 0; row < rows; ++row)
        window_rows_.push_back((i - first_block_) * kBlockRows + row);
    }
    shuffle(random_key(seed_, Purpose::kRowOrder, window_.first), std::span(window_rows_));
    listed_at_.reset();
  }

  void enter_stage(uint64_t position) {
    for (size_t i = run_orders_.size(); i < spans_.size(); ++i) {
      run_orders_.push_back(random_order(random_key(seed_, Purpose::kRunOrder, i), stages_));
    }
    for (; position >= stage_.end(); ++next_stage_) {
      stage_ = {stage_.end(), 0};
      runs_.clear();
      for (size_t i = 0; i < spans_.size(); ++i) {
        const RowRange run = part_of(spans_[i], run_orders_[i][next_stage_], stages_);
        if (run.count > 0) runs_.push_back(run);
        stage_.count += run.count;
      }
    }
    std::vector<std::vector<uint64_t>> orders;
    size_t longest = 0;
    for (const RowRange& run : runs_) {
      const uint64_t key = random_key(seed_, Purpose::kBlockOrder, run.first);
      longest = std::max(
          longest, orders.emplace_back(random_order(key, divide_up(run.count, kBlockRows))).size());
    }
    blocks_.clear();
    for (size_t turn = 0; turn < longest; ++turn) {
      for (size_t i = 0; i < runs_.size(); ++i) {
        if (turn < orders[i].size()) blocks_.push_back({runs_[i], orders[i][turn]});
      }
    }
    end_block_ = 0;
    window_ = {stage_.first, 0};
  }

  void list_window(Picks& picks) {
    listed_at_ = picks.blocks.size();
    picks.windows.push_back(picks.blocks.size());
    for (size_t i = first_block_; i < end_block_; ++i) picks.blocks.push_back(blocks_[i]);
    picks.runs.insert(picks.runs.end(), runs_.begin(), runs_.end());
  }

  std::vector<RowRange> spans_;
  uint64_t stages_;
  size_t window_blocks_;
  uint64_t seed_;
  std::vector<std::vector<uint64_t>> run_orders_;

  uint64_t next_stage_ = 0;
  RowRange stage_;  // Positions, like `window_`.
  std::vector<RowRange> runs_;
  std::vector<Block> blocks_;

  RowRange window_;
  size_t first_block_ = 0;
  size_t end_block_ = 0;
  std::vector<uint32_t> window_rows_;
  std::optional<uint32_t> listed_at_;  // Where the current picks have the window's blocks.
};

// Position p of the epoch belongs to lane p mod L, and a global batch holds its rows lane by lane.
// So a rank's share comes from the same few lanes at every step.
class ShuffledOrder final : public RowOrder {
 public:
  ShuffledOrder(uint64_t rows, const LoaderOptions& options, uint64_t epoch) {
    const uint64_t seed = combine(options.seed, epoch);
    if (std::cmp_less_equal(rows, options.shuffle_buffer)) {
      lanes_.emplace_back(std::vector<RowRange>{{0, rows}}, 1, divide_up(rows, kBlockRows), seed);
      return;
    }
    const auto lanes = static_cast<uint64_t>(options.shuffle_lanes);
    std::vector<std::vector<RowRange>> spans(lanes);
    // A rank has neighbouring lanes, so neighbouring spans go to lanes that are far apart.
    uint64_t stride = lanes * 3 / 8 + 1;
    while (std::gcd(stride, lanes) != 1) ++stride;
    for (uint64_t i = 0, first = 0; i < kSpansPerLane * lanes; ++i) {
      const uint64_t lane = i * stride % lanes;
      const RowRange positions{0, positions_before(rows, lane, lanes)};
      const uint64_t count = part_of(positions, i / lanes, kSpansPerLane).count;
      spans[lane].push_back({std::exchange(first, first + count), count});
    }
    const uint64_t least_pool = kSpansPerLane * lanes * kBlockRows;
    const uint64_t stages = divide_up(rows, std::max<uint64_t>(options.shuffle_pool, least_pool));
    const uint64_t turns = std::max<uint64_t>(options.shuffle_buffer / least_pool, 1);
    for (uint64_t i = 0; i < lanes; ++i) {
      lanes_.emplace_back(std::move(spans[i]), stages, turns * kSpansPerLane, combine(seed, i));
    }
  }

  Picks pick(std::span<const Step> steps) override {
    Picks picks;
    for (const Step& step : steps) {
      uint64_t before = 0;  // The rows that earlier lanes give to the global batch.
      for (uint64_t i = 0; i < lanes_.size() && before < step.share.end(); ++i) {
        const uint64_t first = positions_before(step.positions.first, i, lanes_.size());
        const uint64_t count = positions_before(step.positions.end(), i, lanes_.size()) - first;
        const uint64_t begin = std::max(before, step.share.first);
        const uint64_t end = std::min(before + count, step.share.end());
        if (begin < end) lanes_[i].pick({first + begin - before, end - begin}, picks);
        before += count;
      }
      picks.ends.push_back(picks.rows.size());
    }
    for (Lane& lane : lanes_) lane.finish(picks);
    std::ranges::sort(picks.runs, {}, &RowRange::first);
    picks.runs.erase(std::ranges::unique(picks.runs).begin(), picks.runs.end());
    return picks;
  }

 private:
  static uint64_t positions_before(uint64_t position, uint64_t lane, uint64_t lanes) {
    return (position + lanes - 1 - lane) / lanes;
  }

  std::vector<Lane> lanes_;
};

}  // namespace

uint64_t Steps::size() const {
  const uint64_t global = batch_size * workers;
  return drops_last ? (rows - done) / global : divide_up(rows - done, global);
}

Step Steps::operator[](uint64_t index) const {
  const uint64_t global = batch_size * workers;
  RowRange positions{done + index * global, std::min(global, rows - done - index * global)};
  const uint64_t count = size();
  const uint64_t tail = (rows - done) % global;
  if (!drops_last && count > 1 && index + 2 >= count && tail > 0 && 2 * tail < global) {
    positions = part_of({done + (count - 2) * global, global + tail}, index + 2 - count, 2);
  }
  return {positions, part_of({0, positions.count}, rank, workers)};
}

RowRange Block::rows() const {
  return {run.first + index * kBlockRows,
          std::min<uint64_t>(kBlockRows, run.count - index * kBlockRows)};
}

std::unique_ptr<RowOrder> RowOrder::make(const Source& source, const LoaderOptions& options,
                                         uint64_t epoch) {
  if (!options.shuffle) return std::make_unique<TableOrder>(source);
  return std::make_unique<ShuffledOrder>(source.num_rows(), options, epoch);
}

size_t RowOrder::memory_bytes(uint64_t rows, const LoaderOptions& options) {
  if (!options.shuffle) return 0;
  const uint64_t least = kSpansPerLane * options.shuffle_lanes * kBlockRows;
  const uint64_t window = std::min(rows, std::max<uint64_t>(options.shuffle_buffer, least));
  const uint64_t pool = std::min(rows, std::max<uint64_t>(options.shuffle_pool, least));
  return 2 * (window * sizeof(uint32_t) + pool / kBlockRows * sizeof(Block));
}

}  // namespace headrace
