// What an embedding table holds and how it learns, and what it may use for that.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>

#include "headrace/field.h"
#include "headrace/resources.h"

namespace headrace {

/// Each changes only the rows that have a gradient. docs/embeddings.md has the formulas.
namespace optimizers {

constexpr std::string_view kRateHelp = "The size of a step.";
constexpr std::string_view kAccumulatorHelp = "Where the sum of squared gradients starts.";
constexpr std::string_view kEpsilonHelp = "Keeps the divisor away from 0.";

struct SGD {
  static constexpr std::string_view kName = "SGD";
  static constexpr std::string_view kHelp = "Plain gradient descent, with no state.";

  double learning_rate = 0.01;

  static constexpr auto fields() {
    using namespace detail;
    return std::tuple{Field{"learning_rate", &SGD::learning_rate, between(0, 1e9), kRateHelp}};
  }
};

struct Adagrad {
  static constexpr std::string_view kName = "Adagrad";
  static constexpr std::string_view kHelp = "Steps that shrink with the squared gradients so far.";

  double learning_rate = 0.05;
  double initial_accumulator = 0;
  double epsilon = 1e-10;

  static constexpr auto fields() {
    using namespace detail;
    using Self = Adagrad;
    return std::tuple{
        Field{"learning_rate", &Self::learning_rate, between(0, 1e9), kRateHelp},
        Field{"initial_accumulator", &Self::initial_accumulator, between(0, 1e9), kAccumulatorHelp},
        Field{"epsilon", &Self::epsilon, between(1e-30, 1e9), kEpsilonHelp},
    };
  }
};

struct RowwiseAdagrad : Adagrad {
  static constexpr std::string_view kName = "RowwiseAdagrad";
  static constexpr std::string_view kHelp = "Adagrad with one accumulator for a whole row.";
};

struct Adam {
  static constexpr std::string_view kName = "Adam";
  static constexpr std::string_view kHelp =
      "Adam whose moments move only when a row has a gradient, as in SparseAdam.";

  double learning_rate = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;

  static constexpr auto fields() {
    using namespace detail;
    return std::tuple{
        Field{"learning_rate", &Adam::learning_rate, between(0, 1e9), kRateHelp},
        Field{"beta1", &Adam::beta1, from_zero_below(1), "Decay of the mean of the gradients."},
        Field{"beta2", &Adam::beta2, from_zero_below(1), "Decay of the mean of their squares."},
        Field{"epsilon", &Adam::epsilon, between(1e-30, 1e9), kEpsilonHelp},
    };
  }
};

struct FTRL {
  static constexpr std::string_view kName = "FTRL";
  static constexpr std::string_view kHelp =
      "FTRL-Proximal, for wide models whose weights should be sparse.";

  double learning_rate = 0.05;
  double initial_accumulator = 0.1;
  double beta = 0;
  double l1 = 0;
  double l2 = 0;

  static constexpr auto fields() {
    using namespace detail;
    return std::tuple{
        Field{"learning_rate", &FTRL::learning_rate, between(1e-30, 1e9), kRateHelp},
        Field{"initial_accumulator", &FTRL::initial_accumulator, between(0, 1e9), kAccumulatorHelp},
        Field{"beta", &FTRL::beta, between(0, 1e9), "Damps the first steps of a row."},
        Field{"l1", &FTRL::l1, between(0, 1e9), "L1 penalty, which makes values exactly 0."},
        Field{"l2", &FTRL::l2, between(0, 1e9), "L2 penalty."},
    };
  }
};

}  // namespace optimizers

/// A table without one takes no gradients.
using Optimizer = std::variant<std::monostate, optimizers::SGD, optimizers::Adagrad,
                               optimizers::RowwiseAdagrad, optimizers::Adam, optimizers::FTRL>;

struct EmbeddingOptions {
  int dim = 0;
  std::string key_dtype = "int64";
  std::string value_dtype = "float32";
  Optimizer optimizer = {};
  std::string initializer = "uniform";
  double init_scale = 0.05;
  int64_t seed = 0;
  int min_count = 1;
  std::optional<int> max_age = {};
  std::optional<int64_t> max_size = {};
  std::string eviction = "lru";

  static constexpr auto fields() {
    using namespace detail;
    using Self = EmbeddingOptions;
    return std::tuple{
        Field{"dim", &Self::dim, between(1, 16384), "Values in each row. Required."},
        Field{"key_dtype", &Self::key_dtype, one_of("int64|int32|string"),
              "The type of the keys. By default int64."},
        Field{"value_dtype", &Self::value_dtype, one_of("float32|float16|bfloat16"),
              "How rows are stored. By default float32, which is also what calls take and give."},
        Field{"initializer", &Self::initializer, one_of("uniform|normal|zeros"),
              "How the row of an unseen key is drawn. By default uniform."},
        Field{"init_scale", &Self::init_scale, between(0, 1e4),
              "The bound of uniform, or the standard deviation of normal."},
        Field{"seed", &Self::seed, at_least(0), "With the key, decides the row of an unseen key."},
        Field{"min_count", &Self::min_count, at_least(1),
              "A key gets a row once it has had this many gradients."},
        Field{"max_age", &Self::max_age, at_least(1),
              "Remove a row that this many writing calls in a row have left alone."},
        Field{"max_size", &Self::max_size, at_least(1),
              "A call that leaves more rows than this removes some, down to 90% of it."},
        Field{"eviction", &Self::eviction, one_of("lru|lfu"),
              "Which rows max_size removes: by default those written least recently, and with "
              "lfu those written least often."},
    };
  }
};

/// A table keeps these for its life. `stop` and `on_message` serve all of its calls.
struct EmbeddingResources : Resources {
  std::string backend = {};
  double timeout = 10;
  bool sharded = false;
  std::string device = {};
  std::string device_memory = {};

  static constexpr auto fields() {
    using namespace detail;
    using Self = EmbeddingResources;
    return std::tuple_cat(
        Resources::fields(),
        std::tuple{
            Field{"backend", &Self::backend, any(),
                  "Where the rows are, as redis://host:port/name. By default, in this process."},
            Field{"timeout", &Self::timeout, between(0.001, 1e6),
                  "Seconds that a Redis server may stay silent."},
            Field{"sharded", &Self::sharded, any(),
                  "Divide the keys among the workers of the running job, which then make every "
                  "call together."},
            Field{"device", &Self::device, any(),
                  "Where the rows are kept and changed: cpu, cuda for the current GPU, or one such "
                  "as cuda:1. By default cpu."},
            Field{"device_memory", &Self::device_memory, any(),
                  "The most that the table takes on its GPU, such as 20GiB. By default, all."},
        });
  }
};

}  // namespace headrace
