#include "forest/booster.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "core/machine.h"
#include "core/text.h"
#include "forest/scoring.h"

namespace headrace {
namespace {

constexpr int kScoreBits = 16;
constexpr size_t kLeastTreeRoom = 4 * kMiB;
// With few rows and no L2 penalty, a Newton step on a probability near 0 or 1 has no bound.
constexpr double kLargestLogitStep = 10;

size_t widest_row(size_t features, size_t outputs) {
  return std::max(scoring_row_bytes(BinLayout(features).row_bytes()),
                  Gradients::row_bytes(outputs));
}

GrowOptions grow_options(const GradientBoostedTreesOptions& options, const TrainingData& data) {
  GrowOptions grow{.max_depth = options.max_depth.value_or(1),
                   .min_examples = options.min_examples,
                   .l1 = std::ldexp(options.l1, -data.weight_exponent),
                   .l2 = std::ldexp(options.l2, -data.weight_exponent),
                   .learning_rate = options.learning_rate,
                   .colsample_bytree = options.colsample_bytree,
                   .colsample_bynode = options.colsample_bynode,
                   .seed = static_cast<uint64_t>(options.seed)};
  if (data.label.is_classification()) grow.largest_step = kLargestLogitStep;
  return grow;
}

size_t least_for_growing(size_t features, size_t outputs, int max_depth) {
  return Tiler::least_memory(widest_row(features, outputs)) +
         Grower::least_memory(features, max_depth);
}

}  // namespace

size_t Booster::least_memory(size_t features, size_t outputs,
                             const GradientBoostedTreesOptions& options) {
  return Evaluator::memory_bytes(kScoreBits) +
         least_for_growing(features, outputs, options.max_depth.value_or(1)) +
         Gradients::bytes_per_worker(outputs) + kLeastTreeRoom;
}

Booster::Booster(Context& context, TrainingData& data, const GradientBoostedTreesOptions& options)
    : context_(context),
      data_(data),
      training_(data.tables[0]),
      options_(options),
      outputs_(data.label.outputs()),
      history_(options.metric) {
  trim_heap();
  Budget& budget = context.budget();
  const size_t features = data.features.size();
  const size_t least = least_memory(features, outputs_, options);
  std::array read_stores = {training_.bins.store.get(), training_.targets.get(),
                            training_.weights.get(), training_.held_out.get()};
  size_t held = 0;
  for (const BlockStore* store : read_stores)
    held += store != nullptr ? store->bytes_in_memory() : 0;
  if (held > budget.available() || budget.available() < 4 * least)
    context.share_memory(0, read_stores);
  budget.require(least, "train");

  const size_t spare = budget.available() - least;
  if (!options.metric.empty())
    evaluator_.emplace(context, data.label, std::vector{options.metric}, kScoreBits);
  start_grower(spare, context.workers_within(spare / 16, Gradients::bytes_per_worker(outputs_)));
  gradients_.emplace(context, data.label, training_, data.all_rows, options.seed, options.subsample,
                     tiler_->workers());
  for (const LabelledRows& table : data.tables) {
    scores_.push_back(context.make_store(outputs_ * table.rows() * sizeof(float)));
  }
  make_room_for_trees(0, 0);
  find_initial_scores();
}

// Beyond the least, histograms get most, since they save whole passes. Rows get what is left.
void Booster::start_grower(size_t spare, int most_workers) {
  const size_t features = data_.features.size();
  const size_t widest = widest_row(features, outputs_);
  tiler_.emplace(context_, Tiler::least_memory(widest) + spare / 8, widest);
  tiler_->limit_workers(most_workers);
  grower_.emplace(context_, *tiler_, data_.features, training_.bins, grow_options(options_, data_),
                  Grower::least_memory(features, options_.max_depth.value_or(1)) + spare / 8 * 5);
}

// What is written most often comes first, and stays in memory longest.
std::vector<BlockStore*> Booster::stores() {
  std::vector stores = {&grower_->store(), &gradients_->store(), scores_.front().get()};
  if (scores_.size() > 1) stores.push_back(scores_.back().get());
  for (LabelledRows& table : data_.tables) {
    stores.insert(stores.end(), {table.bins.store.get(), table.held_out.get(), table.targets.get(),
                                 table.weights.get()});
  }
  std::erase(stores, nullptr);
  return stores;
}

// As the model grows, first the rows give way and then the grower. Ranks do so in step.
void Booster::make_room_for_trees(size_t bytes, size_t trees) {
  if (trees > 0 && bytes <= tree_room_.bytes()) return;
  Budget& budget = context_.budget();
  const auto room = [&] {
    size_t sum = budget.available();
    for (const BlockStore* store : stores()) sum += store->bytes_in_memory();
    return sum;
  };
  tree_room_ = {};
  size_t wanted = std::max(kLeastTreeRoom, bytes + std::min(bytes / 4, 64 * kMiB));
  if (context_.comm().any(room() < wanted)) {
    context_.share_memory(0, stores());
    const int workers = tiler_->workers();
    grower_.reset();
    tiler_.reset();
    trim_heap();
    const size_t least =
        least_for_growing(data_.features.size(), outputs_, options_.max_depth.value_or(1));
    if (budget.available() < least + bytes) {
      // Asks for what the whole run will need, so that the figure in the error does.
      const size_t whole =
          bytes / std::max<size_t>(trees, 1) * outputs_ * options_.num_trees.value_or(0);
      budget.require(least + std::max(bytes, whole) / 4 * 5, "hold the trees");
    }
    int64_t minus_wanted = -static_cast<int64_t>(std::min(wanted, budget.available() - least));
    context_.comm().allreduce({&minus_wanted, 1}, Reduction::kMax);
    wanted = -minus_wanted;
    start_grower(budget.available() - least - wanted, workers);
  }
  context_.share_memory(room() - std::min(room(), wanted), stores());
  tree_room_ = budget.reserve(wanted, "hold the trees");
}

void Booster::find_initial_scores() {
  const Label& label = data_.label;
  std::vector<std::vector<ExactSum>> sums(
      tiler_->workers(), std::vector<ExactSum>(std::max<size_t>(2, label.classes.size())));
  std::atomic<int64_t> rows_held_out = 0;
  tiler_->run(training_.rows(), LabelledRows::scored_row_bytes(0), [&](const Tile& tile) {
    ScoredTile open = training_.read(tile, *scores_[0], 0);
    const ScoredRows rows = open.rows(0, tile.rows);
    std::vector<ExactSum>& own = sums[tile.worker];
    if (open.held_out() != nullptr)
      rows_held_out += std::count(open.held_out(), open.held_out() + tile.rows, 1);
    for (size_t row = 0; row < tile.rows; ++row) {
      const bool held_out = open.held_out() != nullptr && open.held_out()[row] != 0;
      const double weight = held_out ? 0 : rows.weights != nullptr ? rows.weights[row] : 1;
      own[label.is_classification() ? static_cast<size_t>(rows.targets[row]) : 0].add(weight);
      if (!label.is_classification()) own[1].add(weight * rows.targets[row]);
    }
  });
  std::vector<double> totals;
  for (size_t k = 0; k < sums[0].size(); ++k) {
    ExactSum sum;
    for (const auto& own : sums) sum.add(own[k]);
    context_.comm().allreduce(sum.digits(), Reduction::kSum);
    totals.push_back(sum.value());
  }
  if (std::ranges::count(totals, 0.0) == std::ssize(totals))
    refuse_empty_training(training_.weights != nullptr);
  initial_ = headrace::initial_scores(label, totals);
  int64_t held_out = rows_held_out;
  context_.comm().allreduce({&held_out, 1}, Reduction::kSum);
  report_split(context_.progress(), options_, label, held_out, data_.all_rows, totals);
}

void Booster::replay() {
  for (size_t i = 0; i < scores_.size(); ++i) {
    const BinnedRows& bins = data_.tables[i].bins;
    fill_scores(*tiler_, initial_, bins.rows, *scores_[i]);
    add_trees(*tiler_, trees_, outputs_, bins, *scores_[i],
              [&](size_t trees) { context_.progress().advance(trees); });
  }
  scores_are_current_ = true;
}

bool Booster::finished() const {
  return std::cmp_greater_equal(steps_done(), options_.num_trees.value_or(0)) ||
         history_.has_stalled(options_.early_stopping_rounds);
}

void Booster::step() {
  if (!scores_are_current_) replay();
  gradients_->compute(*tiler_, *scores_[0], steps_done());
  std::vector<Tree> round;
  size_t bytes = tree_bytes_;
  for (size_t k = 0; k < outputs_; ++k) {
    round.push_back(grower_->grow(gradients_->of(k), trees_.size() + k));
    grower_->add_to_scores(round.back(), *scores_[0], k * training_.rows());
    bytes += Tree::memory_bytes(round.back().nodes().size());
    make_room_for_trees(bytes, trees_.size() + round.size());
  }
  if (evaluator_) {
    history_.add(validate(round));
    context_.progress().set_note(
        fmt::format("validation {} {:.5g}", history_.metric(), history_.values().back()));
  }
  std::ranges::move(round, std::back_inserter(trees_));
  tree_bytes_ = bytes;
}

double Booster::validate(std::span<const Tree> round) {
  const LabelledRows& table = data_.tables.back();
  BlockStore& scores = *scores_.back();
  if (&table != &training_) add_trees(*tiler_, round, outputs_, table.bins, scores);
  tiler_->run(table.rows(), LabelledRows::scored_row_bytes(outputs_), [&](const Tile& tile) {
    ScoredTile open = table.read(tile, scores, outputs_);
    evaluator_->add(tile.worker, open.rows(0, tile.rows), open.held_out());
  });
  return validation_value(evaluator_->finish(), history_.metric());
}

void Booster::save(SnapshotWriter& writer) const {
  ByteWriter history;
  history.put(history_.values());
  writer.append("history", history.bytes());
  write_trees(trees_, [&](std::string_view bytes) { writer.append("trees", bytes); });
}

void Booster::restore(const Snapshot& snapshot) {
  ByteReader in = snapshot.reader("trees");
  auto trees = read_trees(in, data_.features.size(), [&](size_t bytes, size_t count) {
    make_room_for_trees(bytes, count);
    tree_bytes_ = bytes;
  });
  const auto values = snapshot.reader("history").get_vector<double>();
  in.expect(
      trees.size() % outputs_ == 0 && values.size() == (evaluator_ ? trees.size() / outputs_ : 0),
      "its trees do not make whole rounds");
  trees_ = std::move(trees);
  for (const double value : values) history_.add(value);
  if (finished()) return;
  context_.progress().begin("Restoring", trees_.size() * scores_.size(), "trees");
  replay();
  context_.progress().end();
}

std::vector<Tree> Booster::take_trees() {
  if (evaluator_ && options_.early_stopping_rounds > 0)
    trees_.resize(history_.best_steps() * outputs_);
  return std::move(trees_);
}

}  // namespace headrace
