#include "neural/trainer.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "core/machine.h"
#include "core/text.h"
#include "model/trainer.h"

namespace headrace {
namespace {

constexpr int kScoreBits = 16;
constexpr size_t kLeastTableBytes = 16 * kMiB;
// What an id takes that cannot spill, and what it takes for a while in a step.
constexpr size_t kBytesForId = FrozenTable::kIndexBytesForKey + sizeof(Usage);
constexpr size_t kStepBytesForId = 160;
// The arrays of the tables grow by huge pages.
constexpr size_t kGrowthBytes = 4 * kHugePageBytes;
constexpr size_t kLeastFeedBytes = 8 * kMiB;

// With room for the average and for the best weights.
Reservation reserve_network(Context& context, const NeuralData& data,
                            const WideAndDeepOptions& options) {
  const NetworkShape shape = shape_of(data.schema.inputs, options);
  const size_t rows = divide_up(options.batch_size.value_or(0), context.comm().size());
  const size_t bytes = 3 * Network::memory_bytes(shape);
  context.budget().require(bytes + Descent::least_memory(data.schema.inputs, shape, rows) +
                               Evaluator::memory_bytes(kScoreBits) + kLeastTableBytes +
                               kLeastFeedBytes,
                           "train this network");
  return context.budget().reserve(bytes, "train");
}

}  // namespace

NeuralTrainer::NeuralTrainer(Context& context, const NeuralData& data,
                             const WideAndDeepOptions& options, const NeuralWeights* init)
    : context_(context),
      data_(data),
      options_(options),
      init_(init),
      epochs_(options.epochs.value_or(0)),
      reservation_(reserve_network(context, data, options)),
      network_(shape_of(data.schema.inputs, options)),
      average_(network_.shape()),
      history_(options.metric),
      saves_(context) {
  trim_heap();
  init != nullptr ? network_.assign(init->network)
                  : network_.initialize(options.seed, data.initial_scores);
  descent_.emplace(context, data, options, network_, average_, tables_);
  if (!options.metric.empty())
    evaluator_.emplace(context, data.schema.label, std::vector{options.metric}, kScoreBits);
  plan_memory();
  for (size_t i = 0; i < kNeuralTables; ++i) {
    if (auto table = training_table_options(data.schema.inputs, i)) {
      table->optimizer =
          optimizers::Adagrad{options.embedding_learning_rate, options.initial_accumulator, 1e-10};
      table->min_count = options.min_count;
      tables_[i] = std::make_shared<Table>(*table, context);
    }
  }
}

// Batches get a third, since a row of a table is read far more often than one of the data.
void NeuralTrainer::plan_memory() {
  const NeuralInputs& inputs = data_.schema.inputs;
  const int64_t batch_size = options_.batch_size.value_or(0);
  const size_t rows = divide_up(batch_size, context_.comm().size());
  // A step of a table takes about as much again as its lookup.
  const size_t spared = kLeastTableBytes + rows * inputs.crosses.size() * kStepBytesForId +
                        (context_.comm().size() > 1 ? 4 : 2) * Examples::memory_bytes(inputs, rows);
  const size_t available = context_.budget().available();
  const size_t share = (available - std::min(available, spared)) / 3;
  if (data_.sources.size() > 1) {
    validation_batches_.emplace(context_, data_, *data_.sources[1], batch_size, 0, share / 3,
                                spared + (available - std::min(available, spared)) / 2);
  }
  batches_.emplace(context_, data_, *data_.sources[0], batch_size, options_.seed,
                   std::min(share, context_.budget().available()), spared);
  table_room_ = context_.budget().available();
}

// Not before it is known that there is no checkpoint to take the rows from.
void NeuralTrainer::start_tables() {
  for (size_t i = 0; i < kNeuralTables; ++i) {
    if (!tables_[i]) continue;
    // An index cannot spill, so each table leaves room for the other's to grow.
    if (tables_[0] && tables_[1]) tables_[i]->backend().reserve(table_room_ / 8, "hold a table");
    if (init_ == nullptr || steps_done() > 0) continue;
    const size_t index = init_->tables[i].size / context_.comm().size() * kBytesForId;
    if (index > table_room_) refuse_ids(index - table_room_);
    init_->tables[i].thaw(*tables_[i], context_);
  }
  descent_->refresh();
  has_started_ = true;
}

bool NeuralTrainer::finished() const {
  return epoch_ >= epochs_ || history_.has_stalled(options_.early_stopping_rounds);
}

void NeuralTrainer::refuse_divergence() const {
  fail<Diverged>(
      "The loss is no longer finite at batch {}, in epoch {}. Lower learning_rate (now {}) "
      "and embedding_learning_rate (now {}){}. Any checkpoint is from "
      "before this, and other options need discard_checkpoint or another folder.",
      format_count(steps_done() + 1), epoch_ + 1, options_.learning_rate,
      options_.embedding_learning_rate,
      options_.cross_layers > 0 ? ", or use fewer cross_layers" : "");
}

void NeuralTrainer::find_gradients(uint64_t epoch, uint64_t step) {
  const double loss = descent_->find_gradients(batches_->take(epoch, step), steps_done());
  if (!std::isfinite(loss)) refuse_divergence();
  has_gradients_ = true;
  recent_loss_ = recent_loss_ == 0 ? loss : 0.98 * recent_loss_ + 0.02 * loss;
  const std::string validation =
      history_.values().empty()
          ? ""
          : fmt::format(", validation {} {:.5g}", history_.metric(), history_.values().back());
  context_.progress().set_note(
      fmt::format("epoch {}, loss {:.4g}{}", epoch + 1, recent_loss_, validation));
}

// Only two thirds of a larger budget go to the tables.
void NeuralTrainer::refuse_ids(size_t more_bytes) const {
  Budget& budget = context_.budget();
  budget.require(budget.available() + more_bytes / 2 * 3 + kLeastTableBytes,
                 "index the ids, which stay in memory");
}

// A table that ran out of memory within a step would leave nothing that can be saved.
void NeuralTrainer::make_room_for_step() {
  if (!tables_[0] && !tables_[1]) return;
  uint64_t ids = 0;
  for (const auto& table : tables_) ids += table ? table->backend().size() : 0;
  if (!first_step_) first_step_ = {steps_done(), ids};
  const size_t bytes = kGrowthBytes + 4 * ids + descent_->ids() * kStepBytesForId;
  for (const auto& table : tables_) {
    try {
      if (table) table->backend().reserve(bytes, "take a step");
    } catch (const ResourceError&) {
      continue;  // Its rows have given way, and the other's may yet.
    }
  }
  const size_t available = context_.budget().available();
  if (available >= bytes) return;
  // At most, new ids go on coming as they have until the epoch ends.
  const auto [steps_before, ids_before] = *first_step_;
  const double share = static_cast<double>(ids - ids_before + 1) / static_cast<double>(ids + 1);
  const double to_come = static_cast<double>(batches_->size() - step_) /
                         static_cast<double>(std::max<uint64_t>(steps_done() - steps_before, 1));
  const double held =
      steps_done() > steps_before ? static_cast<double>(table_room_ - available) : 0;
  refuse_ids(bytes + static_cast<size_t>(1.25 * held * std::max(share * to_come, 0.25)));
}

void NeuralTrainer::step() {
  if (!has_started_) start_tables();
  if (step_ < batches_->size()) {
    if (!has_gradients_) find_gradients(epoch_, step_);
    if (is_at_best_) keep_best();
    make_room_for_step();
    is_torn_ = true;
    has_gradients_ = false;
    descent_->apply(steps_done());
    ++step_;
    is_torn_ = false;
  }
  if (step_ == batches_->size()) end_epoch();
  if (!finished()) find_gradients(epoch_, step_);
}

void NeuralTrainer::end_epoch() {
  if (evaluator_) {
    history_.add(validate());
    is_at_best_ = options_.early_stopping_rounds > 0 && history_.best_steps() == epoch_ + 1;
  } else if (epoch_ + 1 == epochs_) {
    // Nothing else would try the last weights.
    find_gradients(epoch_, step_ - 1);
    has_gradients_ = false;
  }
  ++epoch_;
  step_ = 0;
}

double NeuralTrainer::validate() {
  EncodedBatches& batches = validation_batches_ ? *validation_batches_ : *batches_;
  bool is_finite = true;
  for (uint64_t step = 0; step < batches.size(); ++step)
    is_finite &= descent_->evaluate(batches.take(0, step), *evaluator_);
  if (context_.comm().any(!is_finite)) refuse_divergence();
  return validation_value(evaluator_->finish(), history_.metric());
}

void NeuralTrainer::keep_best() {
  NeuralWeights weights{Network(network_.shape())};
  if (init_ != nullptr) weights.run_ends = init_->run_ends;
  weights.run_ends.push_back(weights.run_ends.empty() ? 0 : weights.run_ends.back());
  const size_t age = options_.max_age.value_or(INT_MAX);
  const size_t runs = weights.run_ends.size();
  for (size_t i = 0; i < kNeuralTables; ++i) {
    if (!tables_[i]) continue;
    weights.tables[i] =
        FrozenTable::of(*tables_[i], runs > age ? weights.run_ends[runs - 1 - age] : 0);
    weights.run_ends.back() = weights.tables[i].counters.clock;
  }
  best_.reset();  // Before the new weights take up memory.
  weights.network.assign(network_);
  std::copy_n(average_.weights(), average_.size(), weights.network.weights());
  best_ = std::move(weights);
  saves_.forget_frozen();
  is_at_best_ = false;
}

void NeuralTrainer::save(SnapshotWriter& writer) const {
  const bool keeps_best = best_ && !is_at_best_;
  const auto append = [&](const std::string& part, std::string_view bytes) {
    if (context_.comm().rank() == 0) writer.append(part, bytes);
  };
  ByteWriter out;
  out.put(epoch_);
  out.put(step_);
  out.put(history_.values());
  out.put<uint8_t>(is_at_best_ ? 1 : 0);
  append("progress", out.bytes());
  network_.write([&](std::string_view bytes) { append("network", bytes); });
  average_.write([&](std::string_view bytes) { append("average", bytes); });
  saves_.save(writer, tables_);
  if (!keeps_best) return;
  best_->write([&](const auto& part, std::string_view bytes) { append("best_" + part, bytes); });
  saves_.save_frozen(writer, best_->tables);
}

void NeuralTrainer::restore(const Snapshot& snapshot) {
  ByteReader in = snapshot.reader("progress");
  epoch_ = in.get<uint64_t>();
  step_ = in.get<uint64_t>();
  for (const double value : in.get_vector<double>()) history_.add(value);
  is_at_best_ = in.get<uint8_t>() != 0;
  in.expect(step_ <= batches_->size() && history_.values().size() == (evaluator_ ? epoch_ : 0),
            "its position is not one of this run");
  for (const auto& [part, network] : {std::pair{"network", &network_}, {"average", &average_}}) {
    ByteReader weights = snapshot.reader(part);
    const Network stored = Network::read(weights, [](size_t) {});
    in.expect(stored.shape() == network_.shape(), "its network has another shape");
    network->assign(stored);
  }
  start_tables();
  saves_.restore(snapshot, tables_);
  if (!snapshot.has("best_network")) return;
  best_ = NeuralWeights::read(snapshot, "best_", data_.schema.inputs, [](size_t) {});
  saves_.restore_frozen(snapshot, best_->tables);
}

NeuralWeights NeuralTrainer::take_weights() {
  batches_.reset();
  validation_batches_.reset();
  if (is_at_best_ || !best_) keep_best();
  for (FrozenTable& table : best_->tables) table.gather(context_);
  return std::move(*best_);
}

}  // namespace headrace
