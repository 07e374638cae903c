// A Wide&Deep network with dynamic embeddings, for classification and regression.
#pragma once

#include <optional>
#include <tuple>

#include "headrace/learner.h"

namespace headrace {

struct WideAndDeepOptions : LearnerOptions {
  std::vector<std::string> numerical;
  std::optional<std::vector<std::string>> crosses;
  std::optional<int> embedding_dim;
  std::optional<std::vector<int>> hidden_units;
  std::optional<int> cross_layers;
  std::optional<int> epochs;
  std::optional<int> batch_size;
  double learning_rate = 0.001;
  double weight_decay = 0;
  double embedding_learning_rate = 0.025;
  double initial_accumulator = 1;
  double embedding_dropout = 0.2;
  int min_count = 1;
  int early_stopping_rounds = 3;
  std::string precision = "float32";
  std::string init_model;
  std::optional<int> max_age;

  static constexpr auto fields() {
    using namespace detail;
    using Self = WideAndDeepOptions;
    return std::tuple_cat(
        LearnerOptions::fields(),
        std::tuple{
            Field{"numerical", &Self::numerical, any(),
                  "Columns of integers that are numbers although they look like ids."},
            Field{"crosses", &Self::crosses, any(),
                  "Columns whose combined values get a weight in the wide part, each as a:b."},
            Field{"embedding_dim", &Self::embedding_dim, between(1, 4096),
                  "Values in the embedding of an id. By default 16."},
            Field{"hidden_units", &Self::hidden_units, between(1, 65536),
                  "Units of each hidden layer. By default 256, 128 and 64."},
            Field{"cross_layers", &Self::cross_layers, between(0, 16),
                  "DCN-v2 layers before the hidden ones. By default none."},
            Field{"epochs", &Self::epochs, between(1, 1e6),
                  "Most passes over the rows. By default 100 with early stopping. Without it 1, or "
                  "more for a small table."},
            Field{"batch_size", &Self::batch_size, between(1, 1 << 24),
                  "Rows of a step over all workers, with those that are held out. By default 32 to "
                  "4096, by the size of the table."},
            Field{"learning_rate", &Self::learning_rate, above_zero_up_to(1e9),
                  "Step size of AdamW, which trains the layers."},
            Field{"weight_decay", &Self::weight_decay, between(0, 1e9), "AdamW's decay."},
            Field{"embedding_learning_rate", &Self::embedding_learning_rate, between(0, 1e9),
                  "Step size of Adagrad, which trains the rows of ids and crosses."},
            Field{"initial_accumulator", &Self::initial_accumulator, between(0, 1e9),
                  "Where Adagrad's sums start. More keeps rare ids nearer to 0."},
            Field{"embedding_dropout", &Self::embedding_dropout, from_zero_below(1),
                  "Share of a row's embeddings that a step of training leaves out."},
            Field{"min_count", &Self::min_count, at_least(1),
                  "An id or a cross gets a row once training has met it this often."},
            Field{"early_stopping_rounds", &Self::early_stopping_rounds, at_least(0),
                  "Stop after this many epochs without a better validation metric, and keep the "
                  "best epoch. 0 keeps the last."},
            Field{"precision", &Self::precision, one_of("float32|bfloat16"),
                  "Of the matrix products in training. Weights and predictions stay in float32."},
            Field{"init_model", &Self::init_model, any(),
                  "A saved model to go on from. Its features, classes and layers are kept."},
            Field{"max_age", &Self::max_age, at_least(1),
                  "Drop the ids that the last this many trainings, this one included, have not "
                  "met. By default all stay."},
        });
  }
};

class WideAndDeep : public Learner {
 public:
  /// Throws OptionError for a value out of range.
  explicit WideAndDeep(WideAndDeepOptions options);

  const WideAndDeepOptions& options() const { return options_; }
  std::optional<Workflow> inherited_workflow() const override;

 private:
  Model fit(Context& context, const Dataset& data, const Dataset* validation_data,
            const TrainResources& resources) const override;

  WideAndDeepOptions options_;
};

}  // namespace headrace
