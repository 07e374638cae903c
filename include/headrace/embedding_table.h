// Maps ids to trainable rows, with no vocabulary fixed in advance.
//
// Hot rows stay in memory and the rest spill to disk with their optimizer state, so the budget
// changes how long a call takes and never what it computes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/embedding_options.h"

namespace headrace {

class Table;

/// A view of the caller's keys.
class Keys {
 public:
  Keys() = default;
  // NOLINTBEGIN(*-explicit-*)
  Keys(std::span<const int64_t> keys) : size_(keys.size()), numbers_(keys.data()) {}
  Keys(std::span<const int32_t> keys) : size_(keys.size()), narrow_(keys.data()) {}
  Keys(std::span<const std::string_view> keys) : size_(keys.size()), texts_(keys.data()) {}
  template <class T>
  Keys(const std::vector<T>& keys) : Keys(std::span(keys)) {}
  // NOLINTEND(*-explicit-*)

  size_t size() const { return size_; }
  bool is_text() const { return texts_ != nullptr; }
  int64_t number(size_t i) const { return numbers_ != nullptr ? numbers_[i] : narrow_[i]; }
  std::string_view text(size_t i) const { return texts_[i]; }

  Keys slice(size_t first, size_t count) const {
    if (is_text()) return std::span(texts_ + first, count);
    if (narrow_ != nullptr) return std::span(narrow_ + first, count);
    return std::span(numbers_ + first, count);
  }

 private:
  size_t size_ = 0;
  const int64_t* numbers_ = nullptr;
  const int32_t* narrow_ = nullptr;
  const std::string_view* texts_ = nullptr;
};

/// `kMean` divides by the sum of the weights, and `kSqrtN` by the root of the sum of their squares.
enum class Combiner : uint8_t { kSum, kMean, kSqrtN };

/// Bag i holds keys `[offsets[i], offsets[i + 1])`. An empty one gives zeros.
struct Bags {
  std::span<const int64_t> offsets;
  std::span<const float> weights = {};  ///< One for each key, or none.
  Combiner combiner = Combiner::kSum;
};

/// The gradient of what one lookup gave: a row for each key, or for each bag.
struct LookupGradients {
  Keys keys;
  std::span<const float> values;
  std::optional<Bags> bags = {};
};

/// One batch of an export, and the place of the next.
struct ExportedRows {
  std::vector<int64_t> numbers;
  std::vector<std::string> texts;  ///< In place of `numbers`, for string keys.
  std::vector<float> rows;

  uint64_t cursor = 0;
  uint64_t edition = 0;
  bool has_ended = false;
};

/// Which table of a snapshot to load, and how much of it.
struct TableChoice {
  std::string name = {};                    ///< Needed if there are several.
  std::optional<uint64_t> generation = {};  ///< By default, the newest that is intact.
  int shard = 0;                            ///< Only the keys for which `shard_of` gives this.
  int num_shards = 1;
};

/// A TFRA variable in a folder of FileSystemSaver's files.
struct TfraNames {
  std::string name = {};  ///< An import finds it, if the folder has only one.
  /// The variable of each slot of the optimizer, where that is not found or named by default.
  std::map<std::string, std::string> slots = {};
};

/// As LookupGradients, with all arrays in a GPU's memory.
struct DeviceGradients {
  std::span<const int64_t> keys;
  std::span<const float> values;
  std::optional<Bags> bags = {};
};

/// The calls of an EmbeddingTable on a GPU, for arrays that are in that GPU's memory. Each comes
/// after the work that its stream has, and before what the stream gets next. It may return sooner.
class DeviceTable {
 public:
  void lookup(std::span<const int64_t> keys, std::span<float> rows) const;
  void lookup_pooled(std::span<const int64_t> keys, const Bags& bags, std::span<float> rows) const;
  void contains(std::span<const int64_t> keys, std::span<bool> found) const;
  void upsert(std::span<const int64_t> keys, std::span<const float> rows);
  void accum(std::span<const int64_t> keys, std::span<const float> deltas);
  void apply_gradients(std::span<const DeviceGradients> lookups);
  void remove(std::span<const int64_t> keys);

 private:
  friend class EmbeddingTable;
  DeviceTable(std::shared_ptr<Table> table, void* stream);

  std::shared_ptr<Table> table_;
  void* stream_;
};

/// Copies share one table. Every call is thread-safe: lookups run side by side, also during a save,
/// and each call that writes has the table alone. Rows are float32, shaped [keys, dim].
///
/// If it is `sharded`, every worker makes each call that takes keys or a path, and `clear`, in the
/// same order. `size` counts all shards, and `export_next` gives this worker's.
class EmbeddingTable {
 public:
  /// With a `backend` that has a table of that name, joins it. The options must then be its own.
  explicit EmbeddingTable(const EmbeddingOptions& options,
                          const EmbeddingResources& resources = {});
  /// Reads a snapshot, or joins the table at a redis:// URI.
  static EmbeddingTable load(const std::string& path, const EmbeddingResources& resources = {},
                             const TableChoice& choice = {});

  EmbeddingOptions options() const;
  uint64_t size() const;
  /// The calls of `apply_gradients` so far.
  uint64_t step() const;
  void set_step(uint64_t step);
  void set_learning_rate(double rate);

  /// The number of its GPU, if it is on one. The calls below take the host's arrays even then.
  std::optional<int> device() const;
  /// `stream` is a cudaStream_t of that GPU. Throws an OptionError if there is no GPU.
  DeviceTable on_stream(void* stream) const { return {table_, stream}; }

  /// Never inserts. The row of an unseen key is a pure function of the seed and the key.
  void lookup(Keys keys, std::span<float> rows) const;
  /// Fills a row for each bag.
  void lookup_pooled(Keys keys, const Bags& bags, std::span<float> rows) const;
  void contains(Keys keys, std::span<bool> found) const;

  /// Of a repeated key the last row counts. The optimizer's state stays.
  void upsert(Keys keys, std::span<const float> rows);
  /// Adds to the rows, in order.
  void accum(Keys keys, std::span<const float> deltas);
  /// One step of the optimizer for each distinct key, with its gradients summed in order.
  void apply_gradients(Keys keys, std::span<const float> gradients);
  /// One step for several lookups.
  void apply_gradients(std::span<const LookupGradients> lookups);
  /// Passes over keys that are absent.
  void remove(Keys keys);
  void clear();

  /// Replaces the rows of `batch` with about `most` more, and returns false at the end. A key that
  /// is in the table throughout comes once, in no particular order.
  bool export_next(size_t most, ExportedRows& batch) const;

  /// To a folder or URI. A crash or an error leaves the last save or this one. If the folder holds
  /// this table's last save or load, and `incremental` is set, writes only what has changed.
  /// Refuses the folder of a TableCheckpoint, or of a table with other options.
  void save(const std::string& path, bool incremental = true) const;
  /// Publishes the table at a redis:// URI. Its readers switch at once and whole.
  void copy_to(const std::string& uri) const;

  /// TFRA's PATH.keys and PATH.values. At most `buffer_size` keys are held at a time.
  void save_to_file(const std::string& path, size_t buffer_size = size_t{1} << 22) const;
  /// Adds to the table, like `import_tfra`.
  void load_from_file(const std::string& path, size_t buffer_size = size_t{1} << 22);
  void export_tfra(const std::string& folder, const TfraNames& names) const;
  void import_tfra(const std::string& folder, const TfraNames& names = {});

  /// Fills `shards` with the one that each key belongs to. It depends on nothing else.
  static void shard_of(Keys keys, int num_shards, std::span<int32_t> shards);

  /// For the engine.
  explicit EmbeddingTable(std::shared_ptr<Table> table) : table_(std::move(table)) {}
  Table& table() const { return *table_; }

 private:
  std::shared_ptr<Table> table_;
};

/// All of a model's tables in one folder, saved in one commit. One thread at a time may use it.
class TableCheckpoint {
 public:
  /// What else belongs to a save, such as a framework's own bytes for the dense weights.
  using Extras = std::map<std::string, std::string>;

  /// The newest `keep` saves stay. From its first save on, it is the folder's one writer.
  TableCheckpoint(std::string path, std::map<std::string, EmbeddingTable> tables, int keep = 2);
  TableCheckpoint(TableCheckpoint&& other) noexcept;
  TableCheckpoint& operator=(TableCheckpoint&& other) noexcept;
  ~TableCheckpoint();

  /// Returns the new generation.
  uint64_t save(const Extras& extras = {}, bool incremental = true);
  /// Makes the tables what they were, by default at the newest intact save. Nothing, if there has
  /// been no save. Other tables or options are a SnapshotError, and damage changes no table.
  std::optional<Extras> restore(std::optional<uint64_t> generation = {});
  /// The saves that are kept, oldest first.
  std::vector<uint64_t> generations() const;

 private:
  friend class EmbeddingTable;
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace headrace
