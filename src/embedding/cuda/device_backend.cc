#include "embedding/cuda/device_backend.h"

#include <algorithm>
#include <cstring>

namespace headrace {
namespace {

namespace kernels = device_kernels;
using Kind = RecordBlock::Kind;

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

std::vector<int64_t> distinct_keys(const KeyGroups& groups) {
  std::vector<int64_t> keys(groups.size());
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = groups.keys.number(groups.groups[i].first);
  return keys;
}

}  // namespace

DeviceBackend::Staging::Staging(TableQueue& queue, size_t record_bytes)
    : capacity(std::min(kKeysAtOnce, RecordBlock::kMostBytes / (record_bytes + 20))),
      keys(queue.allocate<int64_t>(capacity, kToHoldTable)),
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
  Plan plan{.keys = queue_.workspace<DistinctKey>(count), .absent = absent};
  const auto tally = queue_.workspace<WriteTally>(1);
  queue_.fill(tally.span(), 0);
  queue_.run(count, kernels::Group{sorted.order.data(), count, plan.keys.data(), tally.data()});
  classify(plan, tally.data(), *rows_, &*candidates_);
  return plan;
}

DeviceBackend::Plan DeviceBackend::plan_for(const KeyGroups& groups, Absent absent,
                                            DeviceKeySet& set, DeviceKeySet* candidates) {
  std::vector<DistinctKey> keys;
  for (const int64_t key : distinct_keys(groups)) {
    keys.push_back({.key = key, .count = groups.groups[keys.size()].count});
  }
  Plan plan{.keys = queue_.upload<DistinctKey>(keys), .absent = absent};
  const WriteTally start{.distinct = static_cast<uint32_t>(keys.size())};
  classify(plan, queue_.upload<WriteTally>({&start, 1}).data(), set, candidates);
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

std::vector<DistinctKey> DeviceBackend::fetch_keys(const Plan& plan) const {
  std::vector<DistinctKey> keys(plan.tally.distinct);
  queue_.fetch(keys.data(), plan.keys.data(), keys.size());
  return keys;
}

void DeviceBackend::stage_ids(std::span<const DistinctKey> keys) const {
  std::vector<uint32_t> ids(keys.size());
  std::ranges::transform(keys, ids.begin(), &DistinctKey::id);
  queue_.send(staging_.ids.data(), ids.data(), ids.size());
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
  const Plan plan = plan_for(groups, absent, *rows_, &*candidates_);
  settle(plan);
  const std::vector<DistinctKey> keys = fetch_keys(plan);
  std::vector<std::byte> bytes(std::min(staging_.capacity, keys.size()) * record_bytes_);
  for (size_t done = 0; done < keys.size(); done += staging_.capacity) {
    const auto some =
        std::span(keys).subspan(done, std::min(staging_.capacity, keys.size() - done));
    stage_ids(some);
    fetch_records(some.size(), bytes.data());
    call.for_blocks(0, some.size(), [&](size_t first, size_t count) {
      std::array<std::byte*, kRecordsAtOnce> records;
      std::array<uint8_t, kRecordsAtOnce> is_new;
      for (size_t i = 0; i < count; ++i) {
        const DistinctKey& own = some[first + i];
        records[i] = own.id == kVacant ? nullptr : &bytes[(first + i) * record_bytes_];
        is_new[i] = own.fate == DistinctKey::Fate::kNewRow ? 1 : 0;
      }
      editor(done + first, std::span(records).first(count), std::span(is_new).first(count));
    });
    send_records(some.size(), bytes.data());
  }
}

void DeviceBackend::remove(Call& /*call*/, const KeyGroups& groups) {
  erase(queue_.upload<int64_t>(distinct_keys(groups)).span());
}

void DeviceBackend::restore(Call& /*call*/, const KeyGroups& groups, const RecordBlock& block) {
  const bool is_rows = block.kind == Kind::kRows || block.kind == Kind::kRemovedRows;
  DeviceKeySet& set = is_rows ? *rows_ : *candidates_;
  if (block.kind == Kind::kRemovedRows || block.kind == Kind::kRemovedCandidates) {
    const auto keys = queue_.upload<int64_t>(distinct_keys(groups));
    return set.erase(keys.size(), {.keys = keys.data()});
  }
  std::vector<Usage> usage(groups.size());
  for (size_t i = 0; i < usage.size() && !block.usage.empty(); ++i) {
    usage[i] = block.usage[groups.groups[i].last];
  }
  const auto stored = queue_.upload<Usage>(usage);
  const Plan plan = plan_for(groups, Absent::kInsert, set, nullptr);
  queue_.run(groups.size(), kernels::Settle{.rows = set.view(),
                                            .keys = plan.keys.data(),
                                            .stored = reinterpret_cast<uint32_t*>(stored.data())});
  set.note_inserted(plan.tally.new_rows);
  if (!is_rows) return;
  const std::vector<DistinctKey> keys = fetch_keys(plan);
  std::vector<std::byte> bytes(std::min(staging_.capacity, keys.size()) * record_bytes_);
  for (size_t done = 0; done < keys.size(); done += staging_.capacity) {
    const size_t count = std::min(staging_.capacity, keys.size() - done);
    for (size_t i = 0; i < count; ++i) {
      std::memcpy(&bytes[i * record_bytes_],
                  &block.records[groups.groups[done + i].last * record_bytes_], record_bytes_);
    }
    stage_ids(std::span(keys).subspan(done, count));
    send_records(count, bytes.data());
  }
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

void DeviceBackend::expect(uint64_t rows) { rows_->make_room(rows - std::min(rows, size())); }

void DeviceBackend::mark_saved(uint64_t token) {
  rows_->mark_saved();
  candidates_->mark_saved();
  token_ = token;
}

uint64_t DeviceBackend::saved_token() const {
  return rows_->knows_changes() && candidates_->knows_changes() ? token_ : 0;
}

}  // namespace headrace
