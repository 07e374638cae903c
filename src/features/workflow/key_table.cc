#include "features/workflow/key_table.h"

#include <algorithm>

#include "core/hash.h"
#include "data/recycling_pool.h"
#include "features/workflow/key_index.h"

namespace headrace {
namespace {

constexpr size_t kLeastBytes = 64 * kKiB;
constexpr size_t kLeastBlockBytes = 512;
constexpr size_t kKeysAtOnce = 4096;

size_t bytes_for(uint64_t keys, uint64_t long_key_bytes, uint64_t value_bytes) {
  return KeyIndex::bytes_for(keys, long_key_bytes) + value_bytes + (value_bytes > 0 ? 8 * keys : 0);
}

// Records by the hash of their keys, in blocks of which only the first hashes are in memory.
class DiskIndex {
 public:
  // `sorter` has the hash and the key of each, with the rank and the value.
  void build(Context& context, Sorter& sorter, size_t block_bytes) {
    RecordWriter out(context.scratch_opener());
    uint64_t last = 0;
    sorter.drain([&](const KeyValue& record) {
      const uint64_t hash = get_ordered(record.key);
      if (starts_.empty() || (out.bytes() - starts_.back() >= block_bytes && hash != last)) {
        hashes_.push_back(hash);
        starts_.push_back(out.bytes());
      }
      last = hash;
      out.add(record.key.substr(8), record.value);
    });
    starts_.push_back(out.bytes());
    blob_ = out.finish();
    hashes_.shrink_to_fit();
    starts_.shrink_to_fit();
  }

  bool is_empty() const { return hashes_.empty(); }

  // The value lies in `block`.
  std::pair<int64_t, std::string_view> find(std::string_view key, std::string& block) const {
    const size_t after = std::ranges::upper_bound(hashes_, hash_bytes(key)) - hashes_.begin();
    if (after == 0) return {KeyTable::kNoRank, {}};
    block.resize(starts_[after] - starts_[after - 1]);
    blob_.file->read_at(blob_.offset + starts_[after - 1],
                        std::as_writable_bytes(std::span(block)));
    for (const char* in = block.data(); in < block.data() + block.size();) {
      const KeyValue record = take_record(in);
      if (record.key == key) return {get_ordered(record.value, 6), record.value.substr(6)};
    }
    return {KeyTable::kNoRank, {}};
  }

 private:
  std::vector<uint64_t> hashes_;
  std::vector<uint64_t> starts_;
  Blob blob_;
};

}  // namespace

void refuse_short_value() {
  fail<SnapshotError>(
      "A table of the saved workflow is not valid: a value ends too soon. Fit it again.");
}

class KeyTable::Lookup {
 public:
  Lookup(Context& context, const KeyTable& table, size_t bytes, size_t sorter_bytes)
      : bytes_(bytes), has_values_(table.header_.at("value_bytes") != 0) {
    const bool fits = bytes >= table.resident_bytes() && table.size() <= KeyIndex::kMostKeys;
    const uint64_t keys = reserve(table, fits ? bytes : bytes - bytes / 8, fits);
    RecordReader reader(table.records_);
    hold(context, reader, keys);
    if (keys == table.size()) return;
    Sorter sorter = context.make_sorter(sorter_bytes);
    std::string key;
    std::string value;
    uint64_t rank = keys;
    for (KeyValue record; reader.next(record); ++rank) {
      key.clear();
      value.clear();
      put_ordered(hash_bytes(record.key), key);
      put_ordered(rank, value, 6);
      sorter.add(key.append(record.key), value.append(has_values_ ? record.value : ""));
    }
    // A block takes 16 bytes, in vectors that double.
    const uint64_t most_blocks = bytes / 8 / 48 + 1;
    rest_.build(context, sorter,
                std::max(kLeastBlockBytes, (table.records_.size + 6 * rank) / most_blocks));
  }

  size_t bytes() const { return bytes_; }

  template <class Use>
  void find(const KeyBatch& keys, arrow::MemoryPool* pool, Use use) const {
    const Pooled<uint32_t> numbers(keys.size(), pool);
    index_.find(keys, numbers);
    std::string block;
    for (size_t i = 0; i < keys.size(); ++i) {
      if (numbers[i] != KeyIndex::kNotFound) {
        use(i, numbers[i], [&] { return value(numbers[i]); });
        continue;
      }
      const auto found =
          rest_.is_empty() ? std::pair(kNoRank, std::string_view()) : rest_.find(keys[i], block);
      use(i, found.first, [&] { return found.second; });
    }
  }

 private:
  // Makes room for as many of the first records as fit in `bytes`, and returns their number.
  uint64_t reserve(const KeyTable& table, size_t bytes, bool fits) {
    uint64_t keys = fits ? table.size() : 0;
    uint64_t long_bytes = fits ? table.header_.at("long_key_bytes").get<uint64_t>() : 0;
    uint64_t value_bytes = fits ? table.header_.at("value_bytes").get<uint64_t>() : 0;
    RecordReader reader(table.records_);
    for (KeyValue record; !fits && keys < KeyIndex::kMostKeys && reader.next(record); ++keys) {
      const uint64_t more_long = long_bytes + KeyIndex::long_bytes_of(record.key);
      const uint64_t more_values = value_bytes + (has_values_ ? record.value.size() : 0);
      if (bytes_for(keys + 1, more_long, more_values) > bytes) break;
      long_bytes = more_long;
      value_bytes = more_values;
    }
    index_.reserve(keys, long_bytes);
    long_room_ = long_bytes;
    if (has_values_) values_.reserve(value_bytes);
    if (has_values_) ends_.reserve(keys + 1);
    return keys;
  }

  void hold(Context& context, RecordReader& reader, uint64_t keys) {
    const auto pool = RecyclingPool::make(256 * kKiB);
    std::vector<uint32_t> numbers(kKeysAtOnce);
    while (keys > 0) {
      context.check_stop();
      TextWriter some(kKeysAtOnce, 8 * kKeysAtOnce, pool.get());
      for (KeyValue record; keys > 0 && some.rows() < kKeysAtOnce; --keys) {
        if (!reader.next(record))
          fail<SnapshotError>("A stored table is not valid: it ends too soon.");
        const uint64_t long_bytes = KeyIndex::long_bytes_of(record.key);
        if (long_bytes > long_room_)
          fail<SnapshotError>("A stored table is not valid: its keys are longer than it says.");
        long_room_ -= long_bytes;
        some.add(record.key);
        if (has_values_) ends_.push_back(values_.append(record.value).size());
      }
      index_.insert(KeyBatch(some.finish(arrow::binary())), numbers);
    }
  }

  std::string_view value(uint32_t number) const {
    return {values_.data() + ends_[number], values_.data() + ends_[number + 1]};
  }

  size_t bytes_;
  bool has_values_;
  KeyIndex index_;
  uint64_t long_room_ = 0;  // What the index has left for long keys.
  std::string values_;
  std::vector<uint64_t> ends_ = {0};
  DiskIndex rest_;
};

KeyTable::KeyTable(Json note) : header_({{"note", std::move(note)}, {"keys", 0}, {"bytes", 0}}) {}

size_t KeyTable::resident_bytes() const {
  return size() == 0 ? 0
                     : bytes_for(size(), header_.at("long_key_bytes"), header_.at("value_bytes"));
}

void KeyTable::load(Context& context, size_t bytes, size_t sorter_bytes) const {
  const std::scoped_lock lock(loading_);
  const auto old = lookup_.load();
  // Loading again for a little more would take longer than it saves.
  if (size() == 0 || (old && 2 * old->bytes() > bytes)) return;
  lookup_ = std::make_shared<Lookup>(context, *this, bytes, sorter_bytes);
}

void KeyTable::find_ranks(const KeyBatch& keys, std::span<int64_t> ranks,
                          arrow::MemoryPool* pool) const {
  if (size() == 0) return std::fill(ranks.begin(), ranks.end(), kNoRank);
  const auto lookup = lookup_.load();
  HEADRACE_CHECK(lookup);
  lookup->find(keys, pool, [&](size_t i, int64_t rank, const auto&) { ranks[i] = rank; });
}

void KeyTable::find_values(const KeyBatch& keys, arrow::MemoryPool* pool,
                           const std::function<void(size_t, std::string_view)>& use) const {
  if (size() == 0) {
    for (size_t i = 0; i < keys.size(); ++i) use(i, {});
    return;
  }
  const auto lookup = lookup_.load();
  HEADRACE_CHECK(lookup);
  lookup->find(keys, pool, [&](size_t i, int64_t, const auto& value) { use(i, value()); });
}

void KeyTableWriter::add(std::string_view key, std::string_view value) {
  writer_.add(key, value);
  ++keys_;
  long_key_bytes_ += KeyIndex::long_bytes_of(key);
  if (use_ == Use::kValues) value_bytes_ += value.size();
}

TablePointer KeyTableWriter::finish(Json note) {
  Blob records = writer_.finish();
  Hasher hasher;
  records.read([&](std::string_view part) { hasher.add(std::as_bytes(std::span(part))); });
  Json header = {{"note", std::move(note)},     {"keys", keys_},
                 {"bytes", records.size},       {"long_key_bytes", long_key_bytes_},
                 {"value_bytes", value_bytes_}, {"xxh3", to_hex(hasher.digest())}};
  return std::make_shared<KeyTable>(std::move(header), std::move(records));
}

Reservation load_tables(Context& context, std::vector<TablePointer> tables) {
  std::erase_if(tables, [](const TablePointer& table) { return table->size() == 0; });
  std::ranges::sort(tables, {}, [](const TablePointer& table) {
    return std::pair(table->resident_bytes(), table.get());
  });
  tables.erase(std::ranges::unique(tables).begin(), tables.end());
  if (tables.empty()) return {};
  // The small tables get all they need, and the large ones share the rest alike.
  size_t left = context.budget().available() / 5 * 2;
  std::vector<size_t> shares;
  size_t total = 0;
  for (const TablePointer& table : tables) {
    const size_t fair = std::max(left / (tables.size() - shares.size()), kLeastBytes);
    total += shares.emplace_back(std::min(table->resident_bytes(), fair));
    left -= std::min(left, shares.back());
  }
  Reservation held = context.budget().reserve(total, "hold the workflow's tables");
  // Threads would take longer to start than small tables do to load.
  const int workers =
      total < kMiB ? 1 : context.workers_within(context.budget().available(), 16 * kMiB);
  const Reservation sorting = context.reserve_for_sorting(workers);
  context.parallel_for(tables.size(), workers, [&](size_t task, int) {
    const size_t i = tables.size() - 1 - task;
    tables[i]->load(context, shares[i], sorting.bytes() / workers);
  });
  return held;
}

}  // namespace headrace
