// Training a Wide&Deep model as a resumable job. A step is a batch.
//
// A step ends by finding the gradients of the next batch. So a checkpoint only ever holds weights
// whose loss has been seen to be finite, unless a stop came in between.
#pragma once

#include <optional>

#include "model/validation.h"
#include "neural/descent.h"
#include "neural/neural_model.h"
#include "neural/table_saves.h"
#include "runtime/checkpoint.h"

namespace headrace {

class NeuralTrainer final : public Resumable {
 public:
  /// Every option that has a default must be set. `init` may be null. Takes all the memory that is
  /// available. The references must outlive it.
  NeuralTrainer(Context& context, const NeuralData& data, const WideAndDeepOptions& options,
                const NeuralWeights* init);

  uint64_t steps_done() const override { return epoch_ * batches_->size() + step_; }
  uint64_t most_steps() const { return epochs_ * batches_->size(); }
  bool finished() const override;
  void step() override;
  bool can_save() const override { return !is_torn_; }
  void save(SnapshotWriter& writer) const override;
  void restore(const Snapshot& snapshot) override;

  const History& history() const { return history_; }
  /// Those of the best epoch, if there is early stopping. Every rank gets all rows.
  NeuralWeights take_weights();

 private:
  void plan_memory();
  void start_tables();
  void find_gradients(uint64_t epoch, uint64_t step);
  void make_room_for_step();
  void refuse_ids(size_t more_bytes) const;
  void end_epoch();
  double validate();
  void keep_best();
  [[noreturn]] void refuse_divergence() const;

  Context& context_;
  const NeuralData& data_;
  const WideAndDeepOptions& options_;
  const NeuralWeights* init_;
  uint64_t epochs_;
  Reservation reservation_;
  Network network_;
  Network average_;
  NeuralTables tables_;
  std::optional<Descent> descent_;
  std::optional<Evaluator> evaluator_;
  std::optional<EncodedBatches> batches_;
  std::optional<EncodedBatches> validation_batches_;
  size_t table_room_ = 0;
  // The steps and the ids that there were before this process took one.
  std::optional<std::pair<uint64_t, uint64_t>> first_step_;

  uint64_t epoch_ = 0;
  uint64_t step_ = 0;
  History history_;
  // The best weights are copied only once training moves on from them.
  bool is_at_best_ = false;
  std::optional<NeuralWeights> best_;
  mutable TableSaves saves_;

  bool has_started_ = false;
  bool has_gradients_ = false;
  bool is_torn_ = false;
  double recent_loss_ = 0;
};

}  // namespace headrace
