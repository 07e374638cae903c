#include "forest/groups.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/hash.h"

namespace headrace {
namespace {

constexpr size_t kBlockRows = SparseBins::kBlockRows;
constexpr size_t kFewestGroupsToSplit = 100;
constexpr size_t kRoundBytes = 512 * kKiB;
constexpr std::string_view kPurpose = "sort the rows by group";

// A store of a table, shaped [planes, rows, width].
struct Plane {
  std::unique_ptr<BlockStore>* store;
  size_t index;
  size_t width;
};

std::vector<Plane> planes_of(LabelledRows& table, size_t vocabularies) {
  std::vector<Plane> planes;
  const auto add = [&](std::unique_ptr<BlockStore>& store, size_t count, size_t width) {
    for (size_t i = 0; store && i < count; ++i) planes.push_back({&store, i, width});
  };
  add(table.bins.store, table.bins.layout.groups, table.bins.layout.stride);
  add(table.codes, vocabularies, sizeof(CategoryCode));
  for (auto* store : {&table.targets, &table.weights, &table.base_scores})
    add(*store, 1, sizeof(float));
  add(table.held_out, 1, 1);
  return planes;
}

// A record's key is its group's hash and its row's number. Its value is the row of each plane, and
// then the cells of its sparse entries.
class Regrouper {
 public:
  Regrouper(Context& context, const Label& label, LabelledRows& table, size_t vocabularies)
      : context_(context), label_(label), table_(table), planes_(planes_of(table, vocabularies)) {
    for (const Plane& plane : planes_) row_bytes_ += plane.width;
    run_ = std::max(kBlockRows, kRoundBytes / (row_bytes_ + 32) / kBlockRows * kBlockRows);
    if (table.bins.sparse) run_ = kBlockRows;
  }

  size_t least_memory() const {
    const size_t sparse = table_.bins.sparse ? table_.bins.sparse->largest_block * 16 : 0;
    return (3 + context_.comm().size()) * (run_ * (row_bytes_ + 32) + sparse) +
           planes_.size() * 2 * kPageBytes + Sorter::kLeastBytes + SparseWriter::kLeastBytes;
  }

  void sort() {
    Budget& budget = context_.budget();
    const size_t least = least_memory() - SparseWriter::kLeastBytes;
    const size_t more = std::min((budget.available() - least_memory()) / 3, 64 * kMiB);
    const Reservation memory = budget.reserve(least + more, kPurpose);
    Sorter sorter = context_.make_sorter(Sorter::kLeastBytes + more);
    Communicator& comm = context_.comm();
    int64_t rows = 0;
    context_.progress().begin("Grouping", table_.rows(), "rows");
    for (uint64_t first = 0; comm.any(first < table_.rows()); first += run_) {
      context_.check_stop();
      std::vector<std::string> parts(comm.size());
      if (first < table_.rows())
        pack(first, std::min<uint64_t>(run_, table_.rows() - first), parts);
      for (const std::string& part : comm.alltoall(parts)) {
        for (const char* in = part.data(); in < part.data() + part.size(); ++rows) {
          const KeyValue record = take_record(in);
          sorter.add(record.key, record.value);
        }
      }
    }
    std::vector<int64_t> counts(comm.size());
    counts[comm.rank()] = rows;
    comm.allreduce(counts, Reduction::kSum);
    table_.first_row = 0;
    for (int rank = 0; rank < comm.rank(); ++rank) table_.first_row += counts[rank];
    replace_stores(rows);
    unpack(sorter);
    context_.progress().end();
  }

 private:
  void pack(uint64_t first, size_t rows, std::span<std::string> parts) {
    std::vector<std::string> values(rows);
    for (const Plane& plane : planes_) {
      const auto bytes =
          (*plane.store)
              ->read<char>((plane.index * table_.rows() + first) * plane.width, rows * plane.width);
      for (size_t row = 0; row < rows; ++row)
        values[row].append(bytes.get() + row * plane.width, plane.width);
    }
    const SparseBlock block = table_.bins.sparse ? table_.bins.sparse->read(first) : SparseBlock();
    for (const SparseEntry& entry : block.entries)
      values[SparseBins::row_of(entry)].append(reinterpret_cast<const char*>(&entry), sizeof entry);
    const auto groups = table_.groups->read<Key>(first, rows);
    std::string key;
    for (size_t row = 0; row < rows; ++row) {
      const uint64_t is_held_out = table_.held_out ? values[row][row_bytes_ - 1] & 1 : 0;
      const uint64_t hash = combine(groups.get()[row], is_held_out);
      key.clear();
      put_ordered(hash, key);
      put_ordered(table_.first_row + first + row, key);
      std::string& part = parts[static_cast<size_t>(__uint128_t{hash} * parts.size() >> 64)];
      const size_t before = part.size();
      part.resize(before + kMostRecordHead + key.size() + values[row].size());
      part.resize(put_record(key, values[row], &part[before]) - part.data());
    }
    context_.progress().advance(rows);
  }

  void replace_stores(uint64_t rows) {
    table_.bins.rows = rows;
    // A store's last plane comes last, and gives its size.
    for (const Plane& plane : planes_)
      *plane.store = context_.make_store((plane.index + 1) * rows * plane.width);
    table_.groups = context_.make_store(rows);
    if (SparseBins* sparse = table_.bins.sparse.get()) {
      sparse->starts.reset();
      sparse->entries.reset();
    }
    context_.share_memory((context_.budget().available() - SparseWriter::kLeastBytes) / 2,
                          table_.stores());
  }

  void unpack(Sorter& sorter) {
    std::optional<SparseWriter> sparse;
    if (table_.bins.sparse) sparse.emplace(context_, *table_.bins.sparse, table_.rows());
    std::vector<std::string> held(planes_.size());
    std::string starts;
    std::vector<SparseEntry> entries;
    uint64_t written = 0;
    const auto flush = [&] {
      for (size_t i = 0; i < planes_.size(); ++i) {
        const Plane& plane = planes_[i];
        (*plane.store)
            ->write((plane.index * table_.rows() + written) * plane.width, held[i].size(),
                    held[i].data());
        held[i].clear();
      }
      table_.groups->write(written, starts.size(), starts.data());
      if (sparse) sparse->add(written, std::exchange(entries, {}));
      written += std::exchange(starts, {}).size();
    };
    uint64_t group = 0;
    size_t size = 0;
    sorter.drain([&](const KeyValue& record) {
      const uint64_t hash = get_ordered(record.key);
      size = size > 0 && hash == group ? size + 1 : 1;
      group = hash;
      if (size > kMostGroupRows) refuse_large_group(label_, get_ordered(record.key.substr(8)));
      size_t at = 0;
      for (size_t i = 0; i < planes_.size(); at += planes_[i++].width)
        held[i] += record.value.substr(at, planes_[i].width);
      for (SparseEntry entry = 0; at < record.value.size(); at += sizeof entry) {
        std::memcpy(&entry, record.value.data() + at, sizeof entry);
        entries.push_back(SparseBins::cell_of(entry) * kBlockRows + starts.size());
      }
      starts.push_back(size == 1 ? 1 : 0);
      if (starts.size() == run_) flush();
    });
    flush();
    if (sparse)
      sparse->finish(
          [&](const std::string&, uint64_t bytes) { return context_.make_store(bytes); });
  }

  Context& context_;
  const Label& label_;
  LabelledRows& table_;
  std::vector<Plane> planes_;
  size_t row_bytes_ = 0;
  size_t run_ = 0;  // Rows that are moved at once.
};

}  // namespace

std::optional<std::vector<Key>> distinct_if_few(Context& context, uint64_t rows, size_t many,
                                                const ReadRowKeys& read) {
  std::set<Key> seen;
  const auto see = [&](std::span<const Key> keys) {
    for (size_t i = 0; i < keys.size() && seen.size() < many; ++i) seen.insert(keys[i]);
  };
  std::vector<Key> keys;
  for (uint64_t first = 0; first < rows && seen.size() < many; first += keys.size()) {
    context.check_stop();
    keys.resize(std::min<uint64_t>(kMaxBatchRows, rows - first));
    read(first, keys);
    see(keys);
  }
  ByteWriter out;
  out.put(std::vector(seen.begin(), seen.end()));
  for (const std::string& bytes : context.comm().allgather(out.bytes())) {
    see(ByteReader(bytes, "A worker's groups").get_vector<Key>());
  }
  if (seen.size() == many) return std::nullopt;
  return std::vector(seen.begin(), seen.end());
}

bool has_few_groups(Context& context, const TrainingData& data) {
  const LabelledRows& table = data.tables[0];
  const auto read = [&](uint64_t first, std::span<Key> keys) {
    std::copy_n(table.groups->read<Key>(first, keys.size()).get(), keys.size(), keys.begin());
  };
  return distinct_if_few(context, table.rows(), kFewestGroupsToSplit, read).has_value();
}

void sort_by_group(Context& context, TrainingData& data) {
  for (LabelledRows& table : data.tables) {
    if (!table.groups) continue;
    Regrouper regrouper(context, data.label, table, data.vocabularies.size());
    data.make_room(context, regrouper.least_memory());
    context.budget().require(regrouper.least_memory(), kPurpose);
    regrouper.sort();
  }
}

TileGroups::TileGroups(const LabelledRows& table, const BlockStore& scores, const Tile& tile)
    : reach_{tile.first, std::min<uint64_t>(tile.rows + kMostGroupRows, table.rows() - tile.first)},
      starts_(table.groups->read<uint8_t>(reach_.first, reach_.rows)),
      open_(table.read(reach_, scores, 1)) {
  const uint8_t* starts = starts_.get();
  end_ = std::find(starts + tile.rows, starts + reach_.rows, 1) - starts;
  begin_ = std::find(starts, starts + end_, 1) - starts;
}

void TileGroups::for_each(const std::function<void(const ScoredRows&, size_t, bool)>& visit) {
  const uint8_t* starts = starts_.get();
  for (size_t first = begin_, next = 0; first < end_; first = next) {
    next = std::find(starts + first + 1, starts + end_, 1) - starts;
    visit(open_.rows(first, next - first), first,
          open_.held_out() != nullptr && open_.held_out()[first] != 0);
  }
}

}  // namespace headrace
