// What the engine asks of a GPU's table. Each struct is the arguments of a kernel, whose comment
// says what one item is. Every pointer is to the GPU's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <variant>

#include "device/device.h"
#include "embedding/optimizer_kernels.h"
#include "embedding/record_format.h"

namespace headrace {

/// In place of an id. An index that is filled with 0xFF is empty.
constexpr uint32_t kVacant = UINT32_MAX;
constexpr uint32_t kErased = UINT32_MAX - 1;

/// Probing is linear. The id tells whether a slot is taken, so no key is reserved.
struct alignas(16) IndexSlot {
  int64_t key;
  uint32_t id;
};

/// What is known of an id.
struct IdEntry {
  static constexpr uint32_t kLive = 1;
  static constexpr uint32_t kChanged = 2;  ///< Since the last save.

  int64_t key;
  uint32_t count;  ///< As in Usage.
  uint32_t last;
  uint32_t flags;
  /// Unrelated to this id: together these are the stack of free ids, which so never has to grow.
  uint32_t stacked_id;
};

struct KeySetView {
  IndexSlot* slots;
  uint64_t slot_count;
  /// Each has the entries of 2^slab_bits ids, and then their records.
  std::byte* const* slabs;
  uint32_t slab_bits;
  uint32_t record_bytes;
  uint32_t size;
  uint32_t id_limit;
};

/// A RecordFormat.
struct RowLayout {
  /// An item that works on a row has this many of its columns.
  static constexpr uint32_t kPieceWidth = 4;

  uint32_t dim;
  uint32_t pieces;
  ValueType type;
  uint32_t slots_offset;
  uint32_t slot_floats;
  /// Those of the first slot, and what they start at. The others start at 0.
  uint32_t first_slot_floats;
  float first_slot_start;
  RecordFormat::Draw draw;
  float draw_scale;
  uint64_t draw_key;
};

/// A key's share of a row of its call's values.
struct RowTerm {
  const float* row;
  float factor;
};

/// A distinct key of a write.
struct DistinctKey {
  enum class Fate : uint8_t { kPassedOver, kOldRow, kNewRow, kOldCandidate, kNewCandidate };

  int64_t key;
  uint32_t start;  ///< Among the sorted places.
  uint32_t count;
  uint32_t id;       ///< Until a new key has one, its number among the new.
  uint32_t earlier;  ///< Its count before this write.
  Fate fate;
  bool is_promoted;  ///< It was a candidate, and gets a row.
};

struct WriteTally {
  uint32_t distinct;
  uint32_t new_rows;
  uint32_t new_candidates;
  uint32_t promoted;
};

/// Where the row of the key at each place is: `ids` number those of `set` or, if there are any, the
/// float32 rows that were `fetched` from other workers.
struct RowSource {
  RowLayout layout;
  KeySetView set;
  const int64_t* keys;
  const uint32_t* ids;
  const float* fetched;
};

/// The terms of each distinct key of a write, in their order.
struct KeyTerms {
  const DistinctKey* keys;
  const uint32_t* places;
  const RowTerm* terms;
};

namespace device_kernels {

// The index.

/// A key. Either result may be null.
struct Find {
  KeySetView set;
  const int64_t* keys;
  uint32_t* ids;
  bool* found;
};

/// An id, into an empty index.
struct Reindex {
  KeySetView set;
};

/// A place of sorted keys.
struct Group {
  const uint64_t* sorted;
  uint32_t count;
  DistinctKey* keys;
  WriteTally* tally;
};

/// A distinct key, of which `tally` has the number. It changes no set.
struct Classify {
  KeySetView rows;
  KeySetView candidates;
  DistinctKey* keys;
  WriteTally* tally;
  bool adds;
  uint32_t least;  ///< The count that earns a row.
};

/// A distinct key. Inserts it if need be, and notes its use: that at `clock`, none if that is 0, or
/// the pair of count and clock in `stored`.
struct Settle {
  KeySetView rows;
  KeySetView candidates;
  DistinctKey* keys;
  uint32_t clock;
  const uint32_t* stored;
};

/// A key, or else a distinct one if it is promoted. Keys may repeat.
struct Erase {
  KeySetView set;
  const int64_t* keys;
  const DistinctKey* promoted;
  uint32_t* erased;
};

/// Lower ones are evicted first: by the policy, then by the other measure, and last by the code.
using EvictionRank = __uint128_t;

/// An id. Of those whose rank starts like `prefix`, counts each value of the byte at `shift`.
struct CountRanks {
  KeySetView set;
  bool by_count;
  EvictionRank prefix;
  uint32_t shift;
  uint32_t* counts;
};

/// An id, which goes if its rank is at most `limit`.
struct Evict {
  KeySetView set;
  bool by_count;
  EvictionRank limit;
  uint32_t* erased;
};

/// An id.
struct MarkSaved {
  KeySetView set;
};

/// An id from `first` on. Lists those with `flag`, and for each a pair of count and clock.
struct List {
  KeySetView set;
  uint32_t first;
  uint32_t flag;
  int64_t* keys;
  uint32_t* ids;
  uint32_t* usage;
  uint32_t* listed;
};

/// Four bytes of a record. Passes over ids that are kVacant.
struct MoveRecords {
  KeySetView set;
  const uint32_t* ids;
  uint32_t* outside;
  bool into_set;
};

// The arguments of a call.

/// An offset.
struct CheckOffsets {
  const int64_t* offsets;
  size_t bags;
  int64_t keys;
  uint32_t* faults;
};

/// A bag or, without offsets, a key.
struct MakeTerms {
  const int64_t* offsets;
  const float* weights;
  Combiner combiner;
  const float* values;
  uint32_t dim;
  RowTerm* terms;
};

/// A place. Readies it for sorting by its key or, with `num_shards`, by the key's shard.
struct Number {
  const int64_t* keys;
  int num_shards;
  uint64_t* order;
  uint32_t* places;
};

// Rows.

/// A piece of a key's row.
struct Gather {
  RowSource source;
  float* out;
};

/// A piece of a bag's row.
struct Pool {
  RowSource source;
  const int64_t* offsets;
  const RowTerm* terms;
  float* out;
};

/// A piece of a distinct key's record, if that is new.
struct Initialize {
  RowLayout layout;
  KeySetView rows;
  const DistinctKey* keys;
};

/// A piece of a distinct key's row, which becomes its last term or, if it `adds`, gets each.
struct Write {
  RowLayout layout;
  KeySetView rows;
  KeyTerms from;
  bool adds;
};

/// A piece of a distinct key's gradient.
struct SumTerms {
  RowLayout layout;
  KeyTerms from;
  float* sums;
};

/// A distinct key. Adds to its one accumulator, for RowwiseAdagrad.
struct Accumulate {
  RowLayout layout;
  KeySetView rows;
  const DistinctKey* keys;
  const float* sums;
};

/// A piece of a distinct key's record. It sums the terms itself, unless it is given `sums`.
struct Descend {
  RowLayout layout;
  KeySetView rows;
  KeyTerms from;
  const float* sums;
  OptimizerStep step;
  uint64_t rounding;
};

// Shards.

/// A shard, or the end of the last.
struct FindStarts {
  const uint64_t* sorted;
  uint32_t count;
  uint32_t* starts;
};

/// A piece of what goes out for a sorted place. Null results are left out.
struct Pack {
  RowLayout layout;
  const uint32_t* places;
  const int64_t* keys;
  const RowTerm* terms;
  const int64_t* lookups;  ///< Where each lookup's keys start.
  uint32_t lookup_count;
  int64_t* sent_keys;
  int64_t* sent_lookups;
  float* sent_values;
  uint32_t* sent_places;  ///< For each place, where it went.
};

/// A key that has come, at `places` if there are any. Its term is its row of `values`.
struct Unpack {
  const uint32_t* places;
  const int64_t* received;
  const float* values;
  uint32_t dim;
  int64_t* keys;
  RowTerm* terms;
};

/// An answer.
struct PickAnswers {
  const uint32_t* places;
  const bool* answers;
  bool* found;
};

}  // namespace device_kernels

using TableKernel =
    std::variant<device_kernels::Find, device_kernels::Reindex, device_kernels::Group,
                 device_kernels::Classify, device_kernels::Settle, device_kernels::Erase,
                 device_kernels::CountRanks, device_kernels::Evict, device_kernels::MarkSaved,
                 device_kernels::List, device_kernels::MoveRecords, device_kernels::CheckOffsets,
                 device_kernels::MakeTerms, device_kernels::Number, device_kernels::Gather,
                 device_kernels::Pool, device_kernels::Initialize, device_kernels::Write,
                 device_kernels::SumTerms, device_kernels::Accumulate, device_kernels::Descend,
                 device_kernels::FindStarts, device_kernels::Pack, device_kernels::Unpack,
                 device_kernels::PickAnswers>;

/// What the plug-in's `kTableKernelsSymbol` returns. Both only queue their work.
struct TableKernels {
  /// Gives memory that lasts, in the stream's order, until the sort is done.
  using Allocate = std::function<void*(size_t bytes)>;

  void (*run)(Device& device, StreamHandle stream, size_t items, const TableKernel& kernel);
  /// Stable.
  void (*sort)(Device& device, StreamHandle stream, uint64_t* order, uint32_t* places, size_t count,
               const Allocate& allocate);
};

constexpr const char* kTableKernelsSymbol = "headrace_table_kernels";

}  // namespace headrace
