// One step of training on one batch, on all threads and ranks.
//
// A batch is cut into slices by its size alone. Each slice has gradients of its own, and those are
// added in order, so the threads change no bit.
#pragma once

#include <optional>
#include <vector>

#include "model/metrics.h"
#include "neural/batches.h"
#include "neural/examples.h"

namespace headrace {

class Descent {
 public:
  /// Every option that has a default must be set. The references must outlive it, and `tables`
  /// may be filled later. `average` follows the weights of `network`, and is what is evaluated.
  Descent(Context& context, const NeuralData& data, const WideAndDeepOptions& options,
          Network& network, Network& average, const NeuralTables& tables);
  static size_t least_memory(const NeuralInputs& inputs, const NetworkShape& shape, size_t rows);

  /// After the network's weights were set from outside.
  void refresh();
  /// Finds the gradients of the rows that are not held out, and changes no weight. Returns their
  /// mean loss, which is NaN if anything was not finite.
  double find_gradients(const EncodedBatch& batch, uint64_t steps_done);
  /// That the last batch has looked up, with repeats.
  size_t ids() const { return examples_.ids(); }
  /// Takes the step. If it throws, some weights may have taken it and others not.
  void apply(uint64_t steps_done);
  /// Shows `evaluator` the rows that are held out. Returns whether their scores were finite.
  bool evaluate(const EncodedBatch& batch, Evaluator& evaluator);

 private:
  struct Room {
    NetworkPass training;
    NetworkPass scoring;
    std::vector<float> values;
  };
  struct Tile {
    Room& room;
    size_t slice;
    bool is_first;
    size_t first;
    size_t count;
  };

  size_t for_tiles(const EncodedBatch& batch, bool held_out,
                   const std::function<void(const Tile&)>& work);
  void descend(const EncodedBatch& batch, const Tile& tile);
  void for_blocks(const std::function<void(size_t layer, size_t first_row)>& work);

  Context& context_;
  const NeuralData& data_;
  const WideAndDeepOptions& options_;
  Network& network_;
  Network& average_;
  const NeuralTables& tables_;
  size_t stride_;  // From one slice's gradients to the next's.
  Reservation reservation_;
  Buffer<float> gradients_;
  TrainingLayout layout_;
  Examples examples_;
  std::vector<Room> rooms_;
  std::vector<std::pair<size_t, size_t>> blocks_;
};

}  // namespace headrace
