#include "embedding/cuda/device_backend.h"

#include <algorithm>
#include <cstring>

namespace headrace {
namespace {

namespace kernels = device_kernels;
using Kind = RecordBlock::Kind;

constexpr size_t kStagedBytesForKey = sizeof(int64_t) + sizeof(DistinctKey) + 4 + sizeof(Usage);
constexpr std::string_view kToHoldTable = "hold a table";

RowLayout layout_of(const RecordFormat& format) {
  const size_t slots_offset = round_up(format.row_bytes, 4);
  const Slot first = format.slots.empty() ? Slot() : format.slots[0];
  return {.dim = static_cast<uint32_t>(format.dim),
          .pieces = static_cast<uint32_t>(divide_up(format.dim, RowLayout::kPieceWidth)),
          .type = format.value_type,
          .slots_offset = static_cast<uint32_t>(slots_offset),
          .slot_floats = static_cast<uint32_t>((format.bytes - slots_offset) / sizeof(float)),
          .first_slot_floats = static_cast<uint32_t>(first.count),
          .first_slot_start = first.initial,
          .draw = format.draw,
          .draw_scale = static_cast<float>(format.options.init_scale),
          .draw_key = format.draw_key};
}

}  // namespace

DeviceBackend::Staging::Staging(TableQueue& queue, size_t record_bytes)
    : capacity(RecordBlock::kMostBytes / (record_bytes + kStagedBytesForKey)),
      keys(queue.allocate<int64_t>(capacity, kToHoldTable)),
      distinct(queue.allocate<DistinctKey>(capacity, kToHoldTable)),
      ids(queue.allocate<uint32_t>(capacity, kToHoldTable)),
      usage(queue.allocate<uint32_t>(2 * capacity, kToHoldTable)),
      records(queue.allocate<std::byte>(capacity * record_bytes, kToHoldTable)),
      counts(queue.allocate<uint32_t>(256, kToHoldTable)) {}

DeviceBackend::DeviceBackend(Context& context, const RecordFormat& format, Device& device,
                             size_t limit)
    : context_(context),
      options_(format.options),
      record_bytes_(format.bytes),
      layout_(layout_of(format)),
      pinned_(context.budget().reserve(TableQueue::kPinnedBytes, kToHoldTable)),
      queue_(device, limit),
      staging_(queue_, format.bytes) {
  clear();
}

void DeviceBackend::clear() {
  rows_.emplace(queue_, record_bytes_, staging_.counts.data());
  candidates_.emplace(queue_, 0, staging_.counts.data());
}

void DeviceBackend::classify(Plan& plan, WriteTally* tally, DeviceKeySet& set,
                             DeviceKeySet* candidates) {
  const uint32_t least = plan.absent == Absent::kAdmit ? options_.min_count : 0;
  queue_.run(
      plan.keys.size(),
      kernels::Classify{set.view(), candidates != nullptr ? candidates->view() : KeySetView(),
                        plan.keys.data(), tally, plan.absent != Absent::kSkip, least});
  plan.tally = queue_.fetch(tally);
  if (candidates != nullptr) candidates->make_room(plan.tally.new_candidates);
  set.make_room(plan.tally.new_rows);
}

DeviceBackend::Plan DeviceBackend::plan(const TableQueue::Sorted& sorted, Absent absent) {
  const auto count = static_cast<uint32_t>(sorted.order.size());
  Plan plan{.memory = queue_.workspace<DistinctKey>(count), .absent = absent};
  plan.keys = plan.memory.span();
  const auto tally = queue_.workspace<WriteTally>(1);
  queue_.fill(tally.span(), 0);
  queue_.run(count, kernels::Group{sorted.order.data(), count, plan.keys.data(), tally.data()});
  classify(plan, tally.data(), *rows_, &*candidates_);
  return plan;
}

// Gives `work` the first and the count of as many groups at a time as can be staged.
void DeviceBackend::in_turns(const KeyGroups& groups,
                             const std::function<void(size_t, size_t)>& work) const {
  for (size_t first = 0; first < groups.size(); first += staging_.capacity) {
    work(first, std::min(staging_.capacity, groups.size() - first));
  }
}

DeviceBackend::Plan DeviceBackend::stage(const KeyGroups& groups, size_t first, size_t count,
                                         Absent absent, DeviceKeySet& set,
                                         DeviceKeySet* candidates) {
  std::vector<DistinctKey> keys;
  for (const KeyGroups::Group& group : std::span(groups.groups).subspan(first, count)) {
    keys.push_back({.key = groups.keys.number(group.first), .count = group.count});
  }
  Plan plan{.keys = staging_.distinct.span().first(count), .absent = absent};
  queue_.send(plan.keys.data(), keys.data(), count);
  const WriteTally start{.distinct = static_cast<uint32_t>(count)};
  auto* tally = reinterpret_cast<WriteTally*>(staging_.counts.data());
  queue_.send(tally, &start, 1);
  classify(plan, tally, set, candidates);
  return plan;
}

void DeviceBackend::settle(const Plan& plan) {
  const uint32_t clock = plan.absent == Absent::kSkip ? 0 : saturated(counters_.clock + 1);
  queue_.run(plan.tally.distinct,
             kernels::Settle{rows_->view(), candidates_->view(), plan.keys.data(), clock, nullptr});
  rows_->note_inserted(plan.tally.new_rows);
  candidates_->note_inserted(plan.tally.new_candidates);
  if (plan.tally.promoted > 0) {
    candidates_->erase(plan.tally.distinct, {.promoted = plan.keys.data()});
  }
}

void DeviceBackend::erase(std::span<const int64_t> keys) {
  rows_->erase(keys.size(), {.keys = keys.data()});
  candidates_->erase(keys.size(), {.keys = keys.data()});
}

void DeviceBackend::erase(const KeyGroups& groups, DeviceKeySet& set) {
  in_turns(groups, [&](size_t first, size_t count) {
    std::vector<int64_t> keys(count);
    for (size_t i = 0; i < count; ++i) keys[i] = groups.keys.number(groups.groups[first + i].first);
    queue_.send(staging_.keys.data(), keys.data(), count);
    set.erase(count, {.keys = staging_.keys.data()});
  });
}

// Of a plan that is settled. Returns its keys.
std::vector<DistinctKey> DeviceBackend::stage_ids(const Plan& plan) {
  std::vector<DistinctKey> keys(plan.keys.size());
  queue_.fetch(keys.data(), plan.keys.data(), keys.size());
  std::vector<uint32_t> ids(keys.size());
  std::ranges::transform(keys, ids.begin(), &DistinctKey::id);
  queue_.send(staging_.ids.data(), ids.data(), ids.size());
  return keys;
}

// These two move the records of the staged ids.
void DeviceBackend::fetch_records(size_t count, std::byte* records) const {
  auto* words = reinterpret_cast<uint32_t*>(staging_.records.data());
  queue_.run(count * record_bytes_ / 4,
             kernels::MoveRecords{rows(), staging_.ids.data(), words, false});
  queue_.fetch(records, staging_.records.data(), count * record_bytes_);
}

void DeviceBackend::send_records(size_t count, const std::byte* records) const {
  auto* words = reinterpret_cast<uint32_t*>(staging_.records.data());
  queue_.send(staging_.records.data(), records, count * record_bytes_);
  queue_.run(count * record_bytes_ / 4,
             kernels::MoveRecords{rows(), staging_.ids.data(), words, true});
}

void DeviceBackend::read(Call& /*call*/, Keys /*keys*/, const Reader& /*reader*/) const {
  abort_on_bug("every lookup of a GPU's table runs in its kernels", __FILE__, __LINE__);
}

void DeviceBackend::scan(Call& /*call*/, Scan& scan, RecordBlock& block) const {
  block = {.kind = scan.kind};
  // A removal makes the next save a whole one, so none is ever listed.
  scan.has_ended = scan.kind != Kind::kRows && scan.kind != Kind::kCandidates;
  if (scan.has_ended) return;
  const KeySetView& set = scan.kind == Kind::kRows ? rows() : candidates_->view();
  const auto first = static_cast<uint32_t>(std::min<uint64_t>(scan.cursor, set.id_limit));
  const size_t ids = std::min({staging_.capacity, scan.most_keys, size_t{set.id_limit} - first});
  scan.cursor = first + ids;
  scan.has_ended = scan.cursor == set.id_limit;

  const std::scoped_lock lock(scan_mutex_);
  queue_.fill(staging_.counts.span().first(1), 0);
  queue_.run(ids, kernels::List{set, first, scan.only_changes ? IdEntry::kChanged : IdEntry::kLive,
                                staging_.keys.data(), staging_.ids.data(), staging_.usage.data(),
                                staging_.counts.data()});
  const size_t count = queue_.fetch(staging_.counts.data());
  block.keys.numbers.resize(count);
  queue_.fetch(block.keys.numbers.data(), staging_.keys.data(), count);
  if (tracks_usage(options_)) {
    block.usage.resize(count);
    queue_.fetch(block.usage.data(), reinterpret_cast<const Usage*>(staging_.usage.data()), count);
  }
  if (scan.kind != Kind::kRows) return;
  block.records.resize(count * record_bytes_);
  fetch_records(count, block.records.data());
}

void DeviceBackend::write(Call& call, const KeyGroups& groups, Absent absent,
                          const Editor& editor) {
  in_turns(groups, [&](size_t start, size_t size) {
    const Plan plan = stage(groups, start, size, absent, *rows_, &*candidates_);
    settle(plan);
    const std::vector<DistinctKey> keys = stage_ids(plan);
    std::vector<std::byte> bytes(size * record_bytes_);
    fetch_records(size, bytes.data());
    call.for_blocks(0, size, [&](size_t first, size_t count) {
      std::array<std::byte*, kRecordsAtOnce> records;
      std::array<uint8_t, kRecordsAtOnce> is_new;
      for (size_t i = 0; i < count; ++i) {
        const DistinctKey& own = keys[first + i];
        records[i] = own.id == kVacant ? nullptr : &bytes[(first + i) * record_bytes_];
        is_new[i] = own.fate == DistinctKey::Fate::kNewRow ? 1 : 0;
      }
      editor(start + first, std::span(records).first(count), std::span(is_new).first(count));
    });
    send_records(size, bytes.data());
  });
}

void DeviceBackend::remove(Call& /*call*/, const KeyGroups& groups) {
  erase(groups, *rows_);
  erase(groups, *candidates_);
}

void DeviceBackend::restore(Call& /*call*/, const KeyGroups& groups, const RecordBlock& block) {
  const bool is_rows = block.kind == Kind::kRows || block.kind == Kind::kRemovedRows;
  DeviceKeySet& set = is_rows ? *rows_ : *candidates_;
  if (block.kind == Kind::kRemovedRows || block.kind == Kind::kRemovedCandidates) {
    return erase(groups, set);
  }
  in_turns(groups, [&](size_t first, size_t count) {
    std::vector<Usage> usage(count);
    std::vector<std::byte> bytes(is_rows ? count * record_bytes_ : 0);
    for (size_t i = 0; i < count; ++i) {
      const size_t place = groups.groups[first + i].last;
      if (!block.usage.empty()) usage[i] = block.usage[place];
      if (!is_rows) continue;
      std::memcpy(&bytes[i * record_bytes_], &block.records[place * record_bytes_], record_bytes_);
    }
    queue_.send(reinterpret_cast<Usage*>(staging_.usage.data()), usage.data(), count);
    const Plan plan = stage(groups, first, count, Absent::kInsert, set, nullptr);
    queue_.run(count,
               kernels::Settle{
                   .rows = set.view(), .keys = plan.keys.data(), .stored = staging_.usage.data()});
    set.note_inserted(plan.tally.new_rows);
    if (!is_rows) return;
    stage_ids(plan);
    send_records(count, bytes.data());
  });
}

void DeviceBackend::end_write(Call& /*call*/, bool was_step) {
  counters_ = {counters_.step + (was_step ? 1 : 0), counters_.clock + 1};
  for (DeviceKeySet* set : {&*rows_, &*candidates_}) {
    set->evict(options_, saturated(counters_.clock));
  }
}

Reservation DeviceBackend::reserve(size_t bytes, std::string_view purpose) {
  return context_.budget().reserve(bytes, purpose);
}

void DeviceBackend::expect(uint64_t rows) { rows_->expect(rows); }

void DeviceBackend::mark_saved(uint64_t token) {
  rows_->mark_saved();
  candidates_->mark_saved();
  token_ = token;
}

uint64_t DeviceBackend::saved_token() const {
  return rows_->knows_changes() && candidates_->knows_changes() ? token_ : 0;
}

}  // namespace headrace
