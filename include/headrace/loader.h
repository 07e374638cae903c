// Batches of plain arrays for a training loop, prepared in the background within a memory budget.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "headrace/dataset.h"
#include "headrace/field.h"
#include "headrace/resources.h"

namespace headrace {

struct LoaderOptions {
  int64_t batch_size = 1024;
  std::vector<std::string> label;
  std::vector<std::string> features;
  std::vector<std::string> ignore;
  bool shuffle = false;
  int64_t seed = 0;
  bool drop_last = false;
  std::vector<std::string> dtypes;
  std::string float_dtype;
  std::optional<std::vector<std::string>> masks;
  std::optional<double> fill_value;
  std::vector<std::string> fill_values;
  std::vector<std::string> pad;
  double pad_value = 0;
  std::vector<std::string> sparse;
  std::vector<std::string> stack;
  std::string row_number;
  int64_t shuffle_buffer = int64_t{1} << 18;
  int64_t shuffle_pool = int64_t{1} << 26;
  int shuffle_lanes = 16;

  static constexpr auto fields() {
    using namespace detail;
    using Self = LoaderOptions;
    return std::tuple{
        Field{"batch_size", &Self::batch_size, between(1, 1e9), "Rows of a batch on each rank."},
        Field{"label", &Self::label, any(), "Columns or stacks to give apart from the features."},
        Field{"features", &Self::features, any(),
              "Columns to load, as names or patterns with * and ?. By default, all others."},
        Field{"ignore", &Self::ignore, any(), "Columns to leave out, as names or patterns."},
        Field{"shuffle", &Self::shuffle, any(), "Give the rows in a new order each epoch."},
        Field{"seed", &Self::seed, at_least(0), "Decides that order. The same on every rank."},
        Field{"drop_last", &Self::drop_last, any(), "Leave out rows that fill no whole batch."},
        Field{"dtypes", &Self::dtypes, any(),
              "Types for columns or stacks, each as name:type. The name may be a pattern, and the "
              "type bool, int8 to int64, uint8, uint64, float32, float64 or, for text, bytes."},
        Field{"float_dtype", &Self::float_dtype, one_of("float32|float64"),
              "Type for the columns of floats that dtypes does not name. By default, as stored."},
        Field{"masks", &Self::masks, any(),
              "Columns that get a name__mask, true where a value is present. By default, the "
              "features that may hold nulls."},
        Field{"fill_value", &Self::fill_value, any(),
              "Stands in for a missing value. By default NaN for floats, and otherwise 0."},
        Field{"fill_values", &Self::fill_values, any(),
              "The same for some columns, each as name:number."},
        Field{"pad", &Self::pad, any(),
              "Lists to give as a matrix, each as name:length. Longer ones lose their end or, if "
              "the length is negative, their start."},
        Field{"pad_value", &Self::pad_value, any(), "Fills the end of a shorter list."},
        Field{"sparse", &Self::sparse, any(),
              "Spark vectors to give as values, indices and offsets, in place of a matrix."},
        Field{"stack", &Self::stack, any(),
              "Columns to join into one matrix, each as matrix:column. That may be a pattern."},
        Field{"row_number", &Self::row_number, any(),
              "Name for one more feature: each row's number in the table, from 0."},
        Field{"shuffle_buffer", &Self::shuffle_buffer, between(1, 1e9),
              "Rows that are mixed one by one, over all ranks. A table that is no larger is "
              "shuffled perfectly."},
        Field{"shuffle_pool", &Self::shuffle_pool, at_least(1),
              "Rows that are decoded at a time to draw from, over all ranks. It bounds the scratch "
              "and the wait for the first batch."},
        Field{"shuffle_lanes", &Self::shuffle_lanes, between(1, 65536),
              "Parts of the table that are shuffled apart. If the number of workers divides it, "
              "and it the global batch, each rank decodes only its share."},
    };
  }
};

struct LoaderResources : Resources {
  std::optional<int> rank;
  std::optional<int> workers;
  std::string device;
  std::string device_memory;

  static constexpr auto fields() {
    using namespace detail;
    using Self = LoaderResources;
    return std::tuple_cat(
        Resources::fields(),
        std::tuple{
            Field{"rank", &Self::rank, at_least(0),
                  "Which share of each batch to give. By default, that of the running job."},
            Field{"workers", &Self::workers, between(1, 1e6),
                  "The number of ranks. By default, that of the running job, or 1."},
            Field{"device", &Self::device, any(),
                  "Where the batches are: cpu, cuda for the current GPU, or one such as cuda:1. By "
                  "default cpu."},
            Field{"device_memory", &Self::device_memory, any(),
                  "The most that batches take on the GPU, with those that are still in use."},
        });
  }
};

enum class ElementType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint64,
  kFloat32,
  kFloat64,
};

/// NumPy's name, such as "int64".
std::string_view to_string(ElementType type);

/// The caller's to keep and to change. It may outlive its loader.
struct Tensor {
  std::string name;
  ElementType type = ElementType::kFloat32;
  size_t rows = 0;
  /// For a matrix, which is stored row after row. 0 if the tensor has one dimension.
  size_t columns = 0;
  std::shared_ptr<void> data;  ///< Aligned to 64 bytes.
  /// The number of the GPU that `data` is on. It is complete, whichever stream reads it.
  std::optional<int> device = {};
};

/// For each cudaStream_t that may still be using a GPU's tensor when that is dropped. Its memory is
/// then not used again too soon. The stream must outlive the batch.
void use_on_stream(const Tensor& tensor, void* stream);

struct LoaderBatch {
  std::vector<Tensor> features;
  std::vector<Tensor> labels;
  size_t rows = 0;
  uint64_t global_rows = 0;  ///< Of this step, over all ranks.
};

struct LoaderPosition {
  uint64_t epoch = 0;
  uint64_t rows = 0;  ///< Those of the epoch that all ranks together have had.
};

/// Every rank takes the same number of steps, and together they have each row once an epoch. The
/// order depends only on the options and the number of rows. One thread at a time may use a
/// loader, and a forked child may go on with it after calling `start`.
class Loader {
 public:
  /// Reads footers, or counts the rows where only a pass can. Keeps `resources` for its life.
  Loader(Dataset data, LoaderOptions options, LoaderResources resources = {});
  Loader(Loader&& other) noexcept;
  Loader& operator=(Loader&& other) noexcept;
  ~Loader();

  /// The batches of a whole epoch.
  uint64_t size() const;
  int rank() const;
  int workers() const;

  /// Begins the next epoch, or goes on from where `seek` or `restore` said. A lone look at the
  /// first batch does not use an epoch up. Of the batches, gives number `part` and then every
  /// `parts`-th, so that several processes can serve one rank.
  void start(size_t part = 0, size_t parts = 1);
  /// Nothing once the epoch has ended, or before `start`.
  std::optional<LoaderBatch> next();
  /// Waits at most `time` for `next` to have its answer, and tells whether it has.
  bool wait(std::chrono::milliseconds time);
  /// Ends the work in the background. The position stays.
  void stop();

  /// Of the batch that `next` would give, the same on every rank.
  LoaderPosition position() const;
  void seek(LoaderPosition position);

  /// The position, and what it is a position in, as a small JSON object.
  std::string state() const;
  /// Throws an OptionError or a DataError that names what differs. The ranks and the batch size
  /// may.
  void restore(const std::string& state);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace headrace
