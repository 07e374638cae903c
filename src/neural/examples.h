// The rows of a batch, between their tables and a network.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "embedding/table.h"
#include "neural/inputs.h"
#include "neural/pass.h"

namespace headrace {

/// A view of one feature: scaled numbers, or the keys of categories with `offsets` for lists.
struct FeatureValues {
  const float* numbers = nullptr;
  const Key* keys = nullptr;
  const int64_t* offsets = nullptr;
};

/// The table of ids, and that of their crosses.
constexpr size_t kNeuralTables = 2;
constexpr std::array<std::string_view, kNeuralTables> kNeuralTableNames = {"embeddings", "crosses"};
using NeuralTables = std::array<std::shared_ptr<Table>, kNeuralTables>;

/// Threads may work on different ranges of the examples at once.
class Examples {
 public:
  using Reserve = std::function<Reservation(size_t bytes)>;

  /// `inputs` must outlive it. Memory that grows with a batch comes through `reserve`, if given.
  explicit Examples(const NeuralInputs& inputs, Reserve reserve = {});
  /// With one item in each list.
  static size_t memory_bytes(const NeuralInputs& inputs, size_t rows);

  /// Takes up these `rows` of `values`, which must last until the next call.
  void start(std::vector<FeatureValues> values, std::vector<uint32_t> rows);
  size_t size() const { return rows_.size(); }
  size_t ids() const { return start_of(0, size()) + start_of(1, size()); }
  std::span<const uint32_t> rows() const { return rows_; }

  /// For training: until the next `start`, leaves out that share of the embeddings by the draws of
  /// `key`, and enlarges the others to make up for it.
  void drop(double share, uint64_t key);

  /// Must precede the other calls on a range. For sharded tables, every rank makes this call.
  void look_up(const NeuralTables& tables, size_t first, size_t count);

  /// Runs `pass`, and fills `scores[k * stride + i]` for example `first + i`. Returns the pass's.
  float* forward(NetworkPass& pass, size_t first, size_t count, float* scores, size_t stride) const;
  /// Replaces the rows that were looked up by their gradients. That of a wide weight is by what it
  /// adds to the score, so the wide scale changes only the length of its steps.
  void backward(size_t first, size_t count, const float* input_gradients, size_t input_width,
                const float* score_gradients, size_t stride);
  /// Once all examples have been through `backward`.
  void step(const NeuralTables& tables) const;

 private:
  struct Lookups {
    size_t width = 0;
    std::vector<int64_t> keys;
    std::vector<float> rows;
  };

  size_t start_of(size_t table, size_t example) const {
    return table == 0 ? starts_[example] : example * inputs_.crosses.size();
  }
  size_t items(const FeatureValues& values, size_t row) const {
    return values.offsets == nullptr ? 1 : values.offsets[row + 1] - values.offsets[row];
  }
  float factor(size_t example, size_t embedding) const {
    if (draws_.empty()) return 1;
    return kept_factor_ *
           static_cast<float>(draws_[example * embedded_.size() + embedding] > drop_limit_);
  }
  void find_keys(size_t example);
  void fill_inputs(size_t example, float* inputs, float* wide) const;

  const NeuralInputs& inputs_;
  Reserve reserve_;
  std::vector<uint32_t> numbers_;  // Indexes of features.
  std::vector<uint32_t> embedded_;
  std::vector<uint64_t> salts_;
  size_t number_inputs_;
  float wide_scale_;
  Reservation reservation_;
  std::vector<FeatureValues> values_;
  std::vector<uint32_t> rows_;
  std::vector<size_t> starts_;  // Of each example's ids.
  std::array<Lookups, kNeuralTables> lookups_;
  std::vector<uint32_t> draws_;
  uint32_t drop_limit_ = 0;
  float kept_factor_ = 1;
};

}  // namespace headrace
