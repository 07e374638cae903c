#include "forest/random/tiled_grower.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace headrace {
namespace {

constexpr size_t kLeastRecordRoom = 2 * kMiB;
constexpr size_t kFewestRecords = 256;
constexpr std::string_view kPurpose = "grow a tree";

size_t record_bytes(size_t features) { return sizeof(BagRow) + BinLayout(features).row_bytes(); }
size_t subtree_row_bytes(size_t features) { return record_bytes(features) + 2 * sizeof(BagRow); }

size_t fewest_subtree_rows(size_t features) {
  return std::max(kFewestRecords, kLeastRecordRoom / subtree_row_bytes(features));
}

size_t tally_bytes(size_t candidates, size_t outputs) {
  return NodeHistograms::memory_bytes(NodeHistograms::features_at_once(candidates, outputs),
                                      outputs);
}

}  // namespace

size_t TiledGrower::tile_row_bytes(size_t features) {
  return subtree_row_bytes(features) + LabelledRows::scored_row_bytes(0);
}

// For each worker.
size_t TiledGrower::least_memory(size_t features, size_t candidates, size_t outputs) {
  return tally_bytes(candidates, outputs) +
         SubtreeGrower::memory_bytes(features, candidates, outputs, 0) +
         fewest_subtree_rows(features) * subtree_row_bytes(features);
}

TiledGrower::TiledGrower(Context& context, Tiler& tiler, const ForestRules& rules,
                         const Bagger& bagger, const LabelledRows& table, size_t memory)
    : context_(context),
      tiler_(tiler),
      rules_(rules),
      bagger_(bagger),
      table_(table),
      record_bytes_(record_bytes(rules.features.size())),
      at_once_(NodeHistograms::features_at_once(rules.candidates, rules.outputs)),
      records_(context.make_store(table.rows() * record_bytes_)),
      classes_(rules.outputs),
      draw_(rules),
      search_(rules) {
  std::iota(classes_.begin(), classes_.end(), 0);
  const size_t features = rules.features.size();
  const size_t least = least_memory(features, rules.candidates, rules.outputs);
  tiler.limit_workers(context.workers_within(memory, least));
  const auto workers = static_cast<size_t>(tiler.workers());
  const size_t spare = memory / workers - std::min(memory / workers, least);
  // Several nodes for each worker even out their speeds.
  most_rows_ = std::min<uint64_t>(
      {fewest_subtree_rows(features) + spare / 8 * 5 / subtree_row_bytes(features),
       std::max<uint64_t>(table.rows() / (4 * workers), kFewestRecords), SubtreeGrower::kMostRows});
  const size_t tally = tally_bytes(rules.candidates, rules.outputs);
  nodes_at_once_ = 1 + std::min<uint64_t>(spare / 4 / tally, table.rows() / most_rows_);
  // Uneven splits make several top nodes for each that fills a thread's memory.
  const size_t top_bytes = 8 * sizeof(TopNode) * (table.rows() / most_rows_);
  reservation_ = context.budget().reserve(workers * nodes_at_once_ * tally + top_bytes, kPurpose);
  for (size_t worker = 0; worker < workers; ++worker) {
    for (size_t slot = 0; slot < nodes_at_once_; ++slot) {
      tallies_.push_back({NodeSums(rules), NodeHistograms(rules, at_once_)});
    }
    growers_.emplace_back(context, rules, most_rows_);
    rooms_.emplace_back(context.budget(), most_rows_ * record_bytes_, kPurpose);
  }
}

void TiledGrower::grow(size_t index, GrowingTree& tree) {
  nodes_ = {{.place = NodePlace::root(rules_, index), .rows = table_.rows()}};
  large_ = {0};
  small_.clear();
  while (!large_.empty()) {
    const auto end = large_.begin() + std::min<ptrdiff_t>(std::ssize(large_), nodes_at_once_);
    const std::vector chosen(large_.begin(), end);
    large_.erase(large_.begin(), end);
    search(index, chosen, tree);
  }
  if (small_.empty()) return;
  std::ranges::sort(small_, std::greater(), [&](size_t node) { return nodes_[node].rows; });
  const std::vector<uint64_t> starts = write_out(index);
  context_.parallel_for(small_.size(), tiler_.workers(), [&](size_t slot, int worker) {
    finish(nodes_[small_[slot]], starts[slot], worker, tree);
  });
}

// Shows `visit` each tile's rows at each of the `chosen` nodes.
void TiledGrower::pass(size_t index, std::span<const size_t> chosen, const Visit& visit) {
  for (TopNode& node : nodes_) node.is_wanted = false;
  for (size_t slot = 0; slot < chosen.size(); ++slot) {
    nodes_[chosen[slot]].is_wanted = true;
    nodes_[chosen[slot]].slot = slot;
  }
  for (size_t i = nodes_.size(); i-- > 0;) {
    const size_t left = nodes_[i].left;
    if (left != 0) nodes_[i].is_wanted = nodes_[left].is_wanted || nodes_[left + 1].is_wanted;
  }
  tiler_.run(table_.rows(), tile_row_bytes(rules_.features.size()), [&](const Tile& tile) {
    const BinBlocks bins = table_.bins.read(tile);
    const auto descend = [&](auto& self, size_t at, std::span<BagRow> rows, BagRow* spare) -> void {
      const TopNode& node = nodes_[at];
      if (!node.is_wanted || rows.empty()) return;
      if (node.left == 0) {
        visit(tile, bins, node.slot, rows);
        return;
      }
      const size_t left = node.split.divide(bins, rows, spare);
      self(self, node.left, {spare, left}, rows.data());
      self(self, node.left + 1, {spare + left, rows.size() - left}, rows.data() + left);
    };
    auto* bag = reinterpret_cast<BagRow*>(tile.buffer.data());
    descend(descend, 0, bagger_.fill(index, table_, tile.first, tile.rows, bag), bag + tile.rows);
  });
}

void TiledGrower::search(size_t index, std::span<const size_t> chosen, GrowingTree& tree) {
  for (size_t slot = 0; slot < chosen.size(); ++slot) {
    TopNode& node = nodes_[chosen[slot]];
    draw_.start(node.place.key);
    // At the bottom, only the sums for a leaf are needed.
    const auto features =
        draw_.after(node.tried, node.place.depth < rules_.max_depth ? at_once_ : 0);
    node.tried += features.size();
    for (size_t i = slot; i < tallies_.size(); i += nodes_at_once_) {
      tallies_[i].sums.clear();
      tallies_[i].histograms.start(features, classes_, node.rows);
    }
  }
  pass(index, chosen, [&](const Tile& tile, const BinBlocks& bins, size_t slot, auto rows) {
    Tally& tally = tallies_[tile.worker * nodes_at_once_ + slot];
    tally.sums.add(rules_, rows);
    for (size_t first = 0; first < rows.size(); first += NodeHistograms::kMostRows) {
      tally.histograms.add(
          bins, rows.subspan(first, std::min(NodeHistograms::kMostRows, rows.size() - first)));
    }
  });
  for (size_t slot = 0; slot < chosen.size(); ++slot) {
    context_.check_stop();
    for (size_t i = slot + nodes_at_once_; i < tallies_.size(); i += nodes_at_once_) {
      tallies_[slot].sums.add(tallies_[i].sums);
      tallies_[slot].histograms.take_over(tallies_[i].histograms);
    }
    settle(chosen[slot], tallies_[slot], tree);
  }
}

void TiledGrower::settle(size_t node, Tally& tally, GrowingTree& tree) {
  TopNode& own = nodes_[node];
  const bool may_split = tally.sums.may_split(rules_, own.place.depth);
  if (may_split) search_.start(tally.sums, classes_);
  tally.histograms.finish(may_split ? &search_ : nullptr, own.split);
  if (may_split && !draw_.is_enough(own.tried, own.split.is_found())) {
    large_.push_back(node);
    return;
  }
  if (!own.split.is_found()) {
    tree.make_leaf(own.place.node, tally.sums);
    return;
  }
  const uint32_t child = tree.make_split(own.place.node, own.split, tally.sums.rows);
  own.left = nodes_.size();
  const NodePlace place = own.place;
  const std::array rows = {own.split.left_rows, tally.sums.rows - own.split.left_rows};
  for (uint32_t side = 0; side < 2; ++side) {
    (std::cmp_greater(rows[side], most_rows_) ? large_ : small_).push_back(nodes_.size());
    nodes_.push_back({place.child(child, side), static_cast<uint64_t>(rows[side])});
  }
}

// Returns the first record of each small node. Within a node, they are in no particular order.
std::vector<uint64_t> TiledGrower::write_out(size_t index) {
  std::vector<uint64_t> starts = {0};
  for (const size_t node : small_) starts.push_back(starts.back() + nodes_[node].rows);
  std::vector<std::atomic<uint64_t>> ends(starts.begin(), starts.end());
  pass(index, small_, [&](const Tile& tile, const BinBlocks& bins, size_t slot, auto rows) {
    std::byte* const begin = tile.buffer.data() + 2 * tile.rows * sizeof(BagRow);
    std::byte* out = begin;
    for (const BagRow& row : rows) {
      std::memcpy(out, &row, sizeof row);
      out += sizeof row;
      for (const auto& group : bins.groups) {
        std::memcpy(out, group.get() + row.row * bins.stride, bins.stride);
        out += bins.stride;
      }
    }
    records_->write(ends[slot].fetch_add(rows.size()) * record_bytes_, out - begin, begin);
  });
  return starts;
}

void TiledGrower::finish(const TopNode& node, uint64_t first_record, int worker,
                         GrowingTree& tree) {
  const std::byte* records =
      records_->view(first_record * record_bytes_, node.rows * record_bytes_, rooms_[worker].span())
          .data();
  BinBlocks bins{.stride = record_bytes_};
  for (size_t f = 0; f < rules_.features.size(); ++f) {
    bins.columns.push_back(reinterpret_cast<const uint8_t*>(records + sizeof(BagRow) + f));
  }
  BagRow* bag = growers_[worker].bag();
  for (uint32_t row = 0; row < node.rows; ++row) {
    std::memcpy(&bag[row], records + row * record_bytes_, sizeof(BagRow));
    bag[row].row = row;
  }
  growers_[worker].grow(bins, node.rows, node.place, tree);
}

}  // namespace headrace
