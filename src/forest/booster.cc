#include "forest/booster.h"

#include <algorithm>
#include <cmath>

#include "core/machine.h"
#include "core/text.h"
#include "forest/groups.h"
#include "forest/judging.h"
#include "forest/label_totals.h"
#include "forest/scoring.h"

namespace headrace {
namespace {

constexpr size_t kLeastTreeRoom = 4 * kMiB;
// With few rows and no L2 penalty, a Newton step on a probability near 0 or 1 has no bound.
constexpr double kLargestLogitStep = 10;
// On an exponent it is a ratio where its logarithm is wanted, and so overshoots.
constexpr double kLargestExponentStep = 2;
// With more, copying the sample costs more than growing on it saves.
constexpr double kLargestCopiedShare = 0.5;
constexpr size_t kMostCopiedOutputs = 64;

size_t widest_row(size_t features, size_t outputs) {
  return SampleCopy::row_bytes(BinLayout(features), outputs);
}

SampleRule sample_rule(const GradientBoostedTreesOptions& options) {
  return {options.subsample.value_or(1), options.sampling == "minimal_variance",
          static_cast<uint64_t>(options.seed)};
}

GrowOptions grow_options(const GradientBoostedTreesOptions& options, const Label& label,
                         int weight_exponent) {
  // Such a sample weighs as much as the table but is as noisy as a uniform one, so the penalties
  // get the say that they have there.
  const SampleRule rule = sample_rule(options);
  const double scale = rule.has_minimal_variance ? 1 / std::max(rule.share, 1e-9) : 1;
  GrowOptions grow{.max_depth = options.max_depth.value_or(1),
                   .min_examples = options.min_examples.value_or(1),
                   .l1 = std::ldexp(scale * options.l1, -weight_exponent),
                   .l2 = std::ldexp(scale * options.l2, -weight_exponent),
                   .learning_rate = options.learning_rate,
                   .colsample_bytree = options.colsample_bytree,
                   .colsample_bynode = options.colsample_bynode.value_or(1),
                   .seed = static_cast<uint64_t>(options.seed),
                   .max_leaves = static_cast<size_t>(options.max_leaves.value_or(0))};
  if (label.is_classification() || label.is_ranking()) grow.largest_step = kLargestLogitStep;
  if (label.predicts_exponent()) grow.largest_step = kLargestExponentStep;
  return grow;
}

size_t least_for_growing(const BinLayout& layout, const SparseBins* sparse, size_t outputs,
                         const GrowOptions& options) {
  return Tiler::least_memory(widest_row(layout.features, outputs)) +
         Grower::least_memory(layout, sparse, options);
}

// What passes take for each worker, without a reservation of their own.
size_t pass_bytes(const Label& label, const SparseBins* sparse) {
  return (label.is_ranking() ? 2 * kGroupPassBytes : 0) +
         (sparse != nullptr ? sparse->bytes_per_worker() : 0);
}

size_t bytes_per_worker(const Label& label, const SparseBins* sparse) {
  return Gradients::bytes_per_worker(label.outputs()) + pass_bytes(label, sparse) +
         (LeafFitter::is_needed(label) ? LeafFitter::kWorkerBytes : 0);
}

}  // namespace

size_t Booster::least_memory(size_t features, const Label& label,
                             const GradientBoostedTreesOptions& options, const SparseBins* sparse) {
  return Evaluator::memory_bytes(kJudgingScoreBits) +
         least_for_growing(BinLayout(features), sparse, label.outputs(),
                           grow_options(options, label, 0)) +
         bytes_per_worker(label, sparse) + RowSampler::memory_bytes(sample_rule(options)) +
         kLeastTreeRoom;
}

Booster::Booster(Context& context, TrainingData& data, const GradientBoostedTreesOptions& options,
                 uint64_t first_round)
    : context_(context),
      data_(data),
      training_(data.tables[0]),
      options_(options),
      grow_options_(grow_options(options, data.label, data.weight_exponent)),
      outputs_(data.label.outputs()),
      first_round_(first_round),
      history_(options.metric) {
  grow_options_.directions = monotone_directions(options.monotone, data.features);
  trim_heap();
  Budget& budget = context.budget();
  const SparseBins* sparse = training_.bins.sparse.get();
  const size_t least = least_memory(training_.bins.layout.features, data.label, options, sparse);
  size_t held = 0;
  for (const BlockStore* store : training_.stores()) held += store->bytes_in_memory();
  data.make_room(context, std::max(least, held / 4));
  budget.require(least, "train");

  const size_t spare = budget.available() - least;
  if (!options.metric.empty())
    evaluator_.emplace(context, data.label, std::vector{options.metric}, kJudgingScoreBits);
  const SampleRule rule = sample_rule(options);
  // The others need every row's sparse values, group or leaf between two rounds.
  if (rule.share <= kLargestCopiedShare && outputs_ <= kMostCopiedOutputs && sparse == nullptr &&
      !data.label.is_ranking() && !LeafFitter::is_needed(data.label)) {
    sample_.emplace(context, training_.bins, outputs_, rule.share);
  } else {
    codes_ = context.make_store(outputs_ * training_.rows() * sizeof(GradientCode));
  }
  start_grower(spare, context.workers_within(spare / 8, bytes_per_worker(data.label, sparse)));
  const int workers = tiler_->workers();
  passes_ = budget.reserve(workers * pass_bytes(data.label, sparse), "train");
  gradients_.emplace(context, data.label, training_, data.all_rows, rule, workers);
  if (LeafFitter::is_needed(data.label)) fitter_.emplace(context, data.label, training_, workers);
  for (const LabelledRows& table : data.tables) {
    scores_.push_back(context.make_store(outputs_ * table.rows() * sizeof(float)));
  }
  make_room_for_trees(0, 0);
  find_initial_scores();
}

// Beyond the least, histograms get most, since they save whole passes. Rows get what is left.
void Booster::start_grower(size_t spare, int most_workers) {
  const BinnedRows& bins = sample_ ? sample_->bins() : training_.bins;
  const size_t widest = widest_row(bins.layout.features, outputs_);
  tiler_.emplace(context_, Tiler::least_memory(widest) + spare / 8, widest);
  tiler_->limit_workers(most_workers);
  grower_.emplace(
      context_, *tiler_, data_.features, bins, grow_options_,
      Grower::least_memory(bins.layout, bins.sparse.get(), grow_options_) + spare / 8 * 5);
}

// What is written most often comes first, and stays in memory longest.
std::vector<BlockStore*> Booster::stores() {
  std::vector stores = {&grower_->store(), codes_.get(), gradients_->ranking_store()};
  if (sample_) stores.insert(stores.end(), {&sample_->code_store(), &sample_->bin_store()});
  stores.push_back(scores_.front().get());
  if (scores_.size() > 1) stores.push_back(scores_.back().get());
  for (const LabelledRows& table : data_.tables)
    std::ranges::copy(table.stores(), std::back_inserter(stores));
  std::erase(stores, nullptr);
  return stores;
}

size_t Booster::room_for_stores() {
  size_t sum = context_.budget().available();
  for (const BlockStore* store : stores()) sum += store->bytes_in_memory();
  return sum;
}

// As the model grows, first the rows give way and then the grower. Ranks do so in step.
void Booster::make_room_for_trees(size_t bytes, size_t trees) {
  if (trees > 0 && bytes <= tree_room_.bytes()) return;
  Budget& budget = context_.budget();
  tree_room_ = {};
  size_t wanted = std::max(kLeastTreeRoom, bytes + std::min(bytes / 4, 64 * kMiB));
  if (context_.comm().any(room_for_stores() < wanted)) {
    context_.share_memory(0, stores());
    const int workers = tiler_->workers();
    grower_.reset();
    tiler_.reset();
    trim_heap();
    const size_t least = least_for_growing(training_.bins.layout, training_.bins.sparse.get(),
                                           outputs_, grow_options_);
    if (budget.available() < least + bytes) {
      // Asks for what the whole run will need, so that the figure in the error does.
      const size_t whole =
          bytes / std::max<size_t>(trees, 1) * outputs_ * options_.num_trees.value_or(0);
      budget.require(least + std::max(bytes, whole) / 4 * 5, "hold the trees");
    }
    auto agreed = static_cast<int64_t>(std::min(wanted, budget.available() - least));
    context_.comm().allreduce({&agreed, 1}, Reduction::kMin);
    wanted = agreed;
    start_grower(budget.available() - least - wanted, workers);
  }
  const size_t room = room_for_stores();
  context_.share_memory(room - std::min(room, wanted), stores());
  tree_room_ = budget.reserve(wanted, "hold the trees");
}

void Booster::find_initial_scores() {
  const LabelTotals totals = LabelTotals::of(context_, *tiler_, data_.label, training_);
  initial_ = headrace::initial_scores(data_.label, totals.sums);
  report_split(context_.progress(), options_, data_.label, totals.held_out, data_.all_rows,
               totals.sums);
  if (!fitter_) return;
  // The scores are still 0, so the residuals are the targets.
  initial_ = {static_cast<float>(
      fitter_->fit(*tiler_, *scores_[0], nullptr, std::array<NodeId, 1>{}, 1)[0])};
}

void Booster::replay() {
  for (size_t i = 0; i < scores_.size(); ++i) {
    const LabelledRows& table = data_.tables[i];
    if (table.base_scores) {
      tiler_->run(outputs_ * table.rows(), sizeof(float), [&](const Tile& tile) {
        scores_[i]->write(tile.first, tile.rows,
                          table.base_scores->read<float>(tile.first, tile.rows).get());
      });
    } else {
      fill_scores(*tiler_, initial_, table.rows(), *scores_[i]);
    }
    add_trees(*tiler_, trees_, outputs_, table.bins, *scores_[i],
              [&](size_t trees) { context_.progress().advance(trees); });
  }
  scores_are_current_ = true;
}

void Booster::fit_leaves(Tree& tree) {
  if (!fitter_) return;
  std::vector<NodeId> leaves;
  std::vector<NodeId> number(tree.nodes().size());
  for (size_t node = 0; node < number.size(); ++node) {
    if (!tree.is_leaf(node)) continue;
    number[node] = static_cast<NodeId>(leaves.size());
    leaves.push_back(static_cast<NodeId>(node));
  }
  std::vector<NodeId> leaf_of;
  for (const NodeId node : grower_->settle_rows()) leaf_of.push_back(number[node]);
  const auto values = fitter_->fit(*tiler_, *scores_[0], &grower_->store(), leaf_of, leaves.size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    tree.set_leaf(leaves[i], static_cast<float>(options_.learning_rate * values[i]),
                  tree.stats()[leaves[i]].rows);
  }
  restore_order(tree, grow_options_.directions);
}

bool Booster::finished() const {
  return std::cmp_greater_equal(steps_done(), options_.num_trees.value_or(0)) ||
         history_.has_stalled(options_.early_stopping_rounds);
}

void Booster::draw_sample(std::span<const Tree> trees, uint64_t round) {
  while (!sample_->fill(*tiler_, *gradients_, std::exchange(trees, {}), *scores_[0], round)) {
    grower_->resize_store();
    context_.share_memory(room_for_stores(), stores());
  }
  sample_is_current_ = true;
}

Tree Booster::grow(size_t output, uint64_t index) {
  if (sample_) return grower_->grow(sample_->of(*gradients_, output), index);
  Tree tree = grower_->grow(gradients_->of(output, *codes_, training_.rows()), index);
  fit_leaves(tree);
  grower_->add_to_scores(tree, *scores_[0], output * training_.rows());
  return tree;
}

void Booster::step() {
  if (!scores_are_current_) replay();
  const uint64_t number = first_round_ + steps_done();
  if (!sample_) gradients_->compute(*tiler_, *scores_[0], number, *codes_);
  if (sample_ && !sample_is_current_) draw_sample({}, number);
  std::vector<Tree> round;
  size_t bytes = tree_bytes_;
  for (size_t k = 0; k < outputs_; ++k) {
    round.push_back(grow(k, number * outputs_ + k));
    bytes += Tree::memory_bytes(round.back().nodes().size());
    make_room_for_trees(bytes, trees_.size() + round.size());
  }
  sample_is_current_ = false;
  if (sample_ && std::cmp_less(steps_done() + 1, options_.num_trees.value_or(0))) {
    draw_sample(round, number + 1);
  } else if (sample_) {
    add_trees(*tiler_, round, outputs_, training_.bins, *scores_[0]);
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
  show_scores(*tiler_, table, scores, outputs_, *evaluator_);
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
