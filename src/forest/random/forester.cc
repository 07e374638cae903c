#include "forest/random/forester.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/machine.h"
#include "core/text.h"
#include "forest/judging.h"
#include "forest/random/gathered_table.h"
#include "runtime/manifest.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

// Measuring a row costs half as much as growing a tree on it, so the history watches only so many.
constexpr double kWatchedRows = 50'000;
// A part of a checkpoint that has reached this size is never written again.
constexpr uint64_t kSettledPartBytes = 128 * kMiB;

size_t widest_row(size_t features, size_t outputs) {
  return std::max(TiledGrower::tile_row_bytes(features),
                  UnseenVotes::tile_row_bytes(features, outputs));
}

// The extents and the history with their copies, and the sums and lists that are not reserved.
size_t bookkeeping_bytes(size_t outputs, const RandomForestOptions& options) {
  return options.num_trees * size_t{64} + outputs * sizeof(ExactSum) + kMiB;
}

std::string part_name(size_t first_tree) { return fmt::format("trees_{}", first_tree); }

}  // namespace

size_t Forester::least_memory(size_t features, size_t outputs, const RandomForestOptions& options) {
  return Evaluator::memory_bytes(kJudgingScoreBits) + bookkeeping_bytes(outputs, options) +
         Tiler::least_memory(widest_row(features, outputs)) +
         TreeNursery::least_memory(features, std::max<size_t>(features, 1), outputs);
}

Forester::Forester(Context& context, const TrainingData& data, const RandomForestOptions& options)
    : context_(context),
      data_(data),
      options_(options),
      validates_(data.tables.size() > 1 || data.tables[0].held_out),
      rules_(options, data.features, data.label),
      spilled_(std::make_shared<SpillFile>([this] { return on_disk_ = context_.scratch_file(); })),
      trees_{spilled_, rules_.outputs} {
  trim_heap();
  Budget& budget = context.budget();
  const LabelledRows& own = data.tables[0];
  std::vector<BlockStore*> stores;
  for (const LabelledRows& table : data.tables) {
    std::ranges::copy(table.stores(), std::back_inserter(stores));
  }
  const size_t least = least_memory(data.features.size(), rules_.outputs, options);
  data.make_room(context, least);
  budget.require(least, "train");

  const size_t widest = widest_row(data.features.size(), rules_.outputs);
  tiler_.emplace(context, Tiler::least_memory(widest) + (budget.available() - least) / 8, widest);
  reservation_ = budget.reserve(bookkeeping_bytes(rules_.outputs, options), "train");
  if (!options.metric.empty()) {
    evaluator_.emplace(context, data.label, std::vector{options.metric}, kJudgingScoreBits);
  }
  if (!options.metric.ends_with("auc")) {
    for_areas_ = budget.reserve(Evaluator::memory_bytes(kJudgingScoreBits), "train");
  }
  bagger_.emplace(context, *tiler_, data, options, rules_);

  if (context.comm().size() > 1) {
    gathered_ = gather_table(context, own, data.all_rows);
  } else {
    stores.erase(stores.begin(), stores.begin() + std::ssize(own.stores()));
  }
  if (Bagger::leaves_rows_out(options) || own.held_out) {
    votes_.emplace_back(context, data.label, own, &*bagger_);
  }
  if (data.tables.size() > 1) votes_.emplace_back(context, data.label, data.tables[1], nullptr);
  for (UnseenVotes& votes : votes_) stores.insert(stores.begin(), &votes.store());
  nursery_.emplace(context, *tiler_, rules_, *bagger_, gathered_ ? *gathered_ : own,
                   divide_up(options.num_trees, context.comm().size()), stores);
}

void Forester::grow_more() {
  Communicator& comm = context_.comm();
  std::vector<int64_t> counts(comm.size());
  counts[comm.rank()] = static_cast<int64_t>(nursery_->trees_at_once());
  comm.allreduce(counts, Reduction::kSum);
  std::vector<TreeExtent> own;
  size_t first = trees_.size();
  for (int rank = 0; rank < comm.size(); first += counts[rank++]) {
    const uint64_t fair = divide_up(options_.num_trees - first, comm.size() - rank);
    counts[rank] = std::min(counts[rank], static_cast<int64_t>(fair));
    if (rank == comm.rank()) own = nursery_->grow(first, counts[rank], *trees_.file);
  }
  for (int rank = 0; rank < comm.size(); ++rank) {
    for (int64_t i = 0; i < counts[rank]; ++i) {
      const TreeExtent sent = rank == comm.rank() ? own[i] : TreeExtent();
      const Blob got =
          broadcast_blob(comm, {trees_.file, sent.offset, sent.size}, trees_.file, rank);
      waiting_.push_back({got.offset, got.size});
    }
  }
}

void Forester::add_to_votes(TreeExtent extent, size_t index) {
  if (votes_.empty()) return;
  nursery_->check_room(extent.size);
  const CompactTree tree = trees_.map(extent);
  for (UnseenVotes& votes : votes_) votes.add(*tiler_, tree, index);
}

void Forester::step() {
  if (waiting_.empty()) grow_more();
  add_to_votes(waiting_.front(), trees_.size());
  if (evaluator_) {
    const double share = std::min(kWatchedRows / static_cast<double>(data_.all_rows), 1.0);
    votes_.back().show(*tiler_, *evaluator_, validates_, validates_ ? 1 : share);
    history_.push_back(evaluator_->finish().at(options_.metric));
    context_.progress().set_note(fmt::format("{} {} {:.5g}",
                                             validates_ ? "validation" : "out-of-bag",
                                             options_.metric, history_.back()));
  }
  trees_.extents.push_back(waiting_.front());
  waiting_.pop_front();
}

std::map<std::string, double> Forester::out_of_bag_metrics() {
  if (!Bagger::leaves_rows_out(options_)) return {};
  evaluator_.reset();
  for_areas_ = {};
  Evaluator evaluator(context_, data_.label, reported_metrics(data_.label), kJudgingScoreBits);
  votes_.front().show(*tiler_, evaluator, false, 1);
  return evaluator.finish();
}

// A SpillFile maps by copying, so the model gets the file behind it.
TreeFile Forester::take_trees() {
  if (on_disk_) trees_.file = on_disk_;
  return std::move(trees_);
}

// A save writes the new trees, with those of the last parts that are no larger. So the parts stay
// few, and a tree is written only a few times.
void Forester::save(SnapshotWriter& writer) const {
  ByteWriter history;
  history.put(history_);
  writer.append("history", history.bytes());
  std::vector<SavedTrees> parts = saved_;
  size_t first = saved_trees_;
  uint64_t bytes = 0;
  for (size_t i = first; i < trees_.size(); ++i) bytes += trees_.extents[i].size;
  for (; !parts.empty() && parts.back().part.size <= std::min(bytes, kSettledPartBytes);
       parts.pop_back()) {
    first = parts.back().first;
    bytes += parts.back().part.size;
  }
  const auto file = writer.create(part_name(first));
  for (size_t i = first; i < trees_.size(); ++i) {
    trees_.blob(i).read([&](std::string_view piece) {
      file->write_at(file->size(), std::as_bytes(std::span(piece)));
    });
  }
  file->sync();
  parts.push_back({first, {part_name(first), writer.generation(), bytes, checksum(*file, {})}});
  for (const SavedTrees& saved : parts) writer.list(saved.part);
  saved_ = std::move(parts);
  saved_trees_ = trees_.size();
}

void Forester::restore(const Snapshot& snapshot) {
  const auto steps = snapshot.meta()["step"].get<size_t>();
  ByteReader in = snapshot.reader("history");
  std::vector<double> history = in.get_vector<double>();
  in.expect(history.size() == (evaluator_ ? steps : 0), "it does not match the trees");
  std::vector<TreeExtent> extents;
  std::vector<SavedTrees> saved;
  context_.progress().begin("Restoring", steps, "trees");
  while (extents.size() < steps) {
    const std::string name = part_name(extents.size());
    const TreeFile part = TreeFile::open(snapshot.file(name), rules_.outputs);
    in.expect(part.size() > 0 && extents.size() + part.size() <= steps,
              "it does not match the trees");
    // Only the rank that saves has the entries.
    const auto entry = std::ranges::find(snapshot.entries(), name, &StoredPart::name);
    if (entry != snapshot.entries().end()) saved.push_back({extents.size(), *entry});
    nursery_->check_room(part.largest_bytes());
    for (size_t i = 0; i < part.size(); ++i) {
      context_.check_stop();
      part.check(i, data_.features.size(), data_.label.is_classification());
      const Blob copy = spilled_->append(part.blob(i));
      extents.push_back({copy.offset, copy.size});
      add_to_votes(extents.back(), extents.size() - 1);
      context_.progress().advance(1);
    }
  }
  context_.progress().end();
  trees_.extents = std::move(extents);
  history_ = std::move(history);
  saved_ = std::move(saved);
  saved_trees_ = steps;
}

}  // namespace headrace
