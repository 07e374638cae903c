#include "embedding/local/local_backend.h"

#include <cstring>
#include <mutex>
#include <optional>

#include "core/text.h"
#include "embedding/local/eviction.h"
#include "embedding/local/key_set.h"
#include "embedding/local/record_store.h"

namespace headrace {
namespace {

using Kind = RecordBlock::Kind;

class LocalBackend final : public Backend {
 public:
  LocalBackend(Context& context, const RecordFormat& format)
      : context_(context), options_(format.options), format_(format) {
    clear();
  }

  uint64_t size() const override { return rows_->size(); }
  Counters counters() const override { return counters_; }
  void set_counters(Counters counters) override { counters_ = counters; }
  uint64_t begin_step() override { return counters_.step + 1; }

  void read(Call& call, Keys keys, const Reader& reader) const override {
    if (records_->has_spilled()) return read_through_cache(call, keys, reader);
    reader(0, keys.size(), [&](size_t first, std::span<const std::byte*> records) {
      std::array<uint32_t, kRecordsAtOnce> ids;
      rows_->find(keys.slice(first, records.size()), ids);
      for (size_t i = 0; i < records.size(); ++i) {
        records[i] = ids[i] == kNoId ? nullptr : records_->at(ids[i]);
      }
    });
  }

  void scan(Call& call, Scan& scan, RecordBlock& block) const override {
    block.kind = scan.kind;
    block.keys.clear();
    block.usage.clear();
    std::vector<uint32_t> ids;
    if (scan.kind == Kind::kRows) ids = rows_->scan(scan, format_.bytes, block);
    if (scan.kind == Kind::kCandidates) candidates_->scan(scan, 0, block);
    if (scan.kind == Kind::kRemovedRows) rows_->scan_removed(scan, block);
    if (scan.kind == Kind::kRemovedCandidates) candidates_->scan_removed(scan, block);
    block.records.resize(ids.size() * format_.bytes);
    const std::scoped_lock lock(cache_mutex_);
    records_->copy(call, ids, block.records.data());
  }

  void write(Call& call, const KeyGroups& groups, Absent absent, const Editor& editor) override {
    Found rows = find(call, *rows_, groups, absent != Absent::kSkip);
    if (options_.min_count > 1 && absent != Absent::kSkip) {
      admit(call, groups, absent == Absent::kAdmit ? options_.min_count : 0, rows);
    } else {
      make_room(groups, rows);
      rows_->insert(call, groups, rows.is_new, rows.ids);
    }
    edit(call, rows, [&](size_t first, auto records, auto is_new) {
      for (const uint32_t id : std::span(rows.ids).subspan(first, records.size())) {
        if (id != kNoId) rows_->prefetch_touch(id);
      }
      editor(first, records, is_new);
      for (size_t i = first; i < first + records.size(); ++i) {
        Usage* usage = rows.ids[i] == kNoId ? nullptr : rows_->touch(rows.ids[i]);
        if (usage != nullptr && absent != Absent::kSkip) *usage = used(*usage, groups, i);
      }
    });
  }

  void remove(Call& call, const KeyGroups& groups) override {
    for (KeySet* keys : {&*rows_, &*candidates_}) {
      keys->erase(find(call, *keys, groups, false).ids, reserve_);
    }
  }

  void clear() override {
    const bool has_text = format_.key_type == KeyType::kString;
    rows_.emplace(has_text, tracks_usage(options_));
    candidates_.emplace(has_text, true);
    // An index cannot spill, so rows leave room for those of the tables that share the budget.
    Budget& budget = context_.budget();
    records_.emplace(budget, context_.shares_budget() ? budget.limit() / 8 : 0, format_.bytes,
                     [this] { return context_.scratch_file(); });
  }

  void restore(Call& call, const KeyGroups& groups, const RecordBlock& block) override {
    const bool is_rows = block.kind == Kind::kRows || block.kind == Kind::kRemovedRows;
    KeySet& keys = is_rows ? *rows_ : *candidates_;
    Found found = find(call, keys, groups, true);
    if (block.kind == Kind::kRemovedRows || block.kind == Kind::kRemovedCandidates) {
      return keys.erase(found.ids, reserve_);
    }
    const size_t limit = keys.make_room(groups, found.is_new, reserve_);
    if (is_rows) records_->grow(limit, reserve_);
    keys.insert(call, groups, found.is_new, found.ids);
    for (size_t i = 0; i < groups.size(); ++i) {
      if (Usage* usage = keys.touch(found.ids[i])) *usage = block.usage[groups.groups[i].last];
    }
    if (!is_rows) return;
    edit(call, found, [&](size_t first, auto records, auto) {
      for (size_t i = 0; i < records.size(); ++i) {
        const size_t place = groups.groups[first + i].last;
        std::memcpy(records[i], &block.records[place * format_.bytes], format_.bytes);
      }
    });
  }

  void end_write(Call& call, bool was_step) override {
    counters_ = {counters_.step + (was_step ? 1 : 0), counters_.clock + 1};
    for (KeySet* keys : {&*rows_, &*candidates_}) {
      evict(call, options_, saturated(counters_.clock), *keys, reserve_);
    }
  }

  Reservation reserve(size_t bytes, std::string_view purpose) override {
    records_->give_way(bytes);
    Reservation reservation = context_.budget().reserve(bytes, purpose);
    records_->raise_headroom(bytes);
    return reservation;
  }

  void expect(uint64_t rows) override { rows_->expect(rows, reserve_); }

  void mark_saved(uint64_t token) override {
    rows_->mark_saved();
    candidates_->mark_saved();
    token_ = token;
  }

  uint64_t saved_token() const override {
    return rows_->knows_changes() && candidates_->knows_changes() ? token_ : 0;
  }

 private:
  // For each group.
  struct Found {
    std::vector<uint32_t> ids;
    std::vector<uint8_t> is_new;
  };

  static Found find(Call& call, const KeySet& keys, const KeyGroups& groups, bool adds) {
    Found found{std::vector<uint32_t>(groups.size()), std::vector<uint8_t>(groups.size())};
    keys.find(call, groups, found.ids);
    for (size_t i = 0; adds && i < groups.size(); ++i) found.is_new[i] = found.ids[i] == kNoId;
    return found;
  }

  Usage used(Usage before, const KeyGroups& groups, size_t i) const {
    return {saturated(uint64_t{before.count} + groups.groups[i].count),
            saturated(counters_.clock + 1)};
  }

  void make_room(const KeyGroups& groups, const Found& rows) {
    records_->grow(rows_->make_room(groups, rows.is_new, reserve_), reserve_);
  }

  // Inserts the absent keys whose count reaches `least`, and counts the others as candidates.
  void admit(Call& call, const KeyGroups& groups, uint32_t least, Found& rows) {
    Found waiting = find(call, *candidates_, groups, false);
    const auto before = [&](size_t i) {
      return waiting.ids[i] == kNoId ? Usage() : candidates_->usage(waiting.ids[i]);
    };
    for (size_t i = 0; i < groups.size(); ++i) {
      if (rows.is_new[i] == 0 || used(before(i), groups, i).count >= least) continue;
      rows.is_new[i] = 0;
      waiting.is_new[i] = waiting.ids[i] == kNoId;
    }
    candidates_->make_room(groups, waiting.is_new, reserve_);
    make_room(groups, rows);
    candidates_->insert(call, groups, waiting.is_new, waiting.ids);
    rows_->insert(call, groups, rows.is_new, rows.ids);
    for (size_t i = 0; i < groups.size(); ++i) {
      if (waiting.ids[i] == kNoId) continue;
      if (rows.is_new[i] != 0) {
        *rows_->touch(rows.ids[i]) = before(i);
      } else {
        const Usage usage = used(before(i), groups, i);
        *candidates_->touch(std::exchange(waiting.ids[i], kNoId)) = usage;
      }
    }
    candidates_->erase(waiting.ids, reserve_);
  }

  void edit(Call& call, const Found& found, const Editor& editor) {
    const std::span ids(found.ids);
    const std::span is_new(found.is_new);
    if (!records_->has_spilled()) {
      return call.for_blocks(0, ids.size(), [&](size_t first, size_t count) {
        std::array<std::byte*, kRecordsAtOnce> records;
        for (size_t i = 0; i < count; ++i) {
          records[i] = ids[first + i] == kNoId ? nullptr : records_->at(ids[first + i]);
        }
        editor(first, std::span(records).first(count), is_new.subspan(first, count));
      });
    }
    std::vector<std::byte*> records;
    for (size_t done = 0; done < ids.size(); done += records.size()) {
      records.resize(std::min(ids.size() - done, records_->most_at_once()));
      records_->fetch(call, ids.subspan(done, records.size()), is_new.subspan(done, records.size()),
                      records);
      call.for_blocks(done, records.size(), [&](size_t first, size_t count) {
        editor(first, std::span(records).subspan(first - done, count),
               is_new.subspan(first, count));
      });
    }
  }

  void read_through_cache(Call& call, Keys keys, const Reader& reader) const {
    const std::scoped_lock lock(cache_mutex_);
    std::vector<uint32_t> ids;
    std::vector<std::byte*> records;
    for (size_t done = 0; done < keys.size(); done += ids.size()) {
      ids.resize(std::min(keys.size() - done, records_->most_at_once()));
      records.resize(ids.size());
      call.for_blocks(0, ids.size(), [&](size_t first, size_t count) {
        rows_->find(keys.slice(done + first, count), std::span(ids).subspan(first, count));
      });
      records_->fetch(call, ids, {}, records);
      reader(done, ids.size(), [&](size_t first, std::span<const std::byte*> out) {
        std::copy_n(records.data() + (first - done), out.size(), out.begin());
      });
    }
  }

  Context& context_;
  EmbeddingOptions options_;
  RecordFormat format_;
  Counters counters_;
  uint64_t token_ = 0;
  std::optional<KeySet> rows_;
  std::optional<KeySet> candidates_;
  // Once it has spilled, reading changes its cache.
  mutable std::mutex cache_mutex_;
  mutable std::optional<RecordStore> records_;
  Reserve reserve_ = [this](size_t bytes) {
    records_->give_way(bytes);
    const size_t keys = rows_->size() + candidates_->size();
    return context_.budget().reserve(
        bytes, fmt::format("index more than {} keys, which stay in memory", format_count(keys)));
  };
};

}  // namespace

std::unique_ptr<Backend> make_local_backend(Context& context, const RecordFormat& format) {
  return std::make_unique<LocalBackend>(context, format);
}

}  // namespace headrace
