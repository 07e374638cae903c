// A table's records in a GPU's memory. Saves, loads and TFRA's files see it as any other back end.
// Calls on rows do not: their arithmetic runs on the GPU too, in device_calls.
#pragma once

#include <optional>

#include "embedding/backend.h"
#include "embedding/cuda/device_key_set.h"
#include "runtime/context.h"

namespace headrace {

class DeviceBackend final : public Backend {
 public:
  /// Takes at most `limit` bytes of the GPU's. `context` must outlive it.
  DeviceBackend(Context& context, const RecordFormat& format, Device& device, size_t limit);

  TableQueue& queue() const { return queue_; }
  const RowLayout& layout() const { return layout_; }
  const KeySetView& rows() const { return rows_->view(); }

  /// A write that has all the room it needs, and has changed nothing yet.
  struct Plan {
    DeviceBuffer<DistinctKey> memory;  ///< Of `keys`, unless they are staged.
    std::span<DistinctKey> keys;
    WriteTally tally{};
    Absent absent = Absent::kInsert;
  };
  Plan plan(const TableQueue::Sorted& sorted, Absent absent);
  /// Inserts its keys, whose records are then the caller's to fill, and notes their use.
  void settle(const Plan& plan);
  /// `keys` are on the GPU.
  void erase(std::span<const int64_t> keys);

  uint64_t size() const override { return rows_->size(); }
  void read(Call& call, Keys keys, const Reader& reader) const override;
  void scan(Call& call, Scan& scan, RecordBlock& block) const override;
  Counters counters() const override { return counters_; }
  void write(Call& call, const KeyGroups& groups, Absent absent, const Editor& editor) override;
  void remove(Call& call, const KeyGroups& groups) override;
  void clear() override;
  void restore(Call& call, const KeyGroups& groups, const RecordBlock& block) override;
  void set_counters(Counters counters) override { counters_ = counters; }
  uint64_t begin_step() override { return counters_.step + 1; }
  void end_write(Call& call, bool was_step) override;
  Reservation reserve(size_t bytes, std::string_view purpose) override;
  void expect(uint64_t rows) override;
  void mark_saved(uint64_t token) override;
  uint64_t saved_token() const override;

 private:
  /// What a save and a load need, so that a table that fills its budget can do both.
  struct Staging {
    Staging(TableQueue& queue, size_t record_bytes);

    size_t capacity;
    DeviceBuffer<int64_t> keys;
    DeviceBuffer<DistinctKey> distinct;
    DeviceBuffer<uint32_t> ids;
    DeviceBuffer<uint32_t> usage;
    DeviceBuffer<std::byte> records;
    DeviceBuffer<uint32_t> counts;
  };

  void classify(Plan& plan, WriteTally* tally, DeviceKeySet& set, DeviceKeySet* candidates);
  void in_turns(const KeyGroups& groups, const std::function<void(size_t, size_t)>& work) const;
  Plan stage(const KeyGroups& groups, size_t first, size_t count, Absent absent, DeviceKeySet& set,
             DeviceKeySet* candidates);
  std::vector<DistinctKey> stage_ids(const Plan& plan);
  void erase(const KeyGroups& groups, DeviceKeySet& set);
  void fetch_records(size_t count, std::byte* records) const;
  void send_records(size_t count, const std::byte* records) const;

  Context& context_;
  EmbeddingOptions options_;
  size_t record_bytes_;
  RowLayout layout_;
  Reservation pinned_;
  mutable TableQueue queue_;
  mutable std::mutex scan_mutex_;
  Staging staging_;
  std::optional<DeviceKeySet> rows_;
  std::optional<DeviceKeySet> candidates_;
  Counters counters_;
  uint64_t token_ = 0;
};

}  // namespace headrace
