#include "features/workflow/tally.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "core/machine.h"
#include "core/random.h"
#include "data/recycling_pool.h"
#include "data/scan.h"
#include "features/workflow/key_index.h"

namespace headrace {
namespace {

constexpr size_t kKeysAtOnce = 4096;
// What a batch takes as numbers and as indexes, and the buffers of runs.
constexpr size_t kWorkingBytes = 2 * kMiB;
constexpr size_t kLeastCountingBytes = 6 * kMiB;

void put_words(std::span<const int64_t> words, std::string& out) {
  out.resize(10 * words.size());
  char* end = out.data();
  for (const int64_t word : words)
    end = put_varint(static_cast<uint64_t>(word) << 1 ^ (word >> 63), end);
  out.resize(end - out.data());
}

void take_words(std::string_view bytes, std::span<int64_t> words) {
  const char* in = bytes.data();
  for (int64_t& word : words) {
    if (in >= bytes.data() + bytes.size())
      fail<SnapshotError>("A stored count is not valid: it ends too soon.");
    const uint64_t bits = take_varint(in);
    word = static_cast<int64_t>(bits >> 1 ^ -(bits & 1));
  }
}

template <class T>
void merge_each(size_t count, int64_t* into, const int64_t* from) {
  for (size_t i = 0; i < count; ++i)
    reinterpret_cast<T*>(into)[i].merge(reinterpret_cast<const T*>(from)[i]);
}

// The keys of one tally that are in memory.
class Counts {
 public:
  explicit Counts(const Tally& tally) : tally_(&tally), words_(tally.words()) {}

  bool is_empty() const { return index_.size() == 0; }
  size_t bytes() const { return bytes_for(index_.capacity(), index_.long_capacity()); }
  // What it needs on top of that to take `keys`.
  size_t growth_for(const KeyBatch& keys) const {
    const auto [count, long_bytes] = capacity_for(keys);
    return count > index_.capacity()             ? bytes_for(count, long_bytes)
           : long_bytes > index_.long_capacity() ? long_bytes
                                                 : 0;
  }

  // `measures` start at the row of the first key, which has the number `first_row`.
  void add(const KeyBatch& keys, std::span<const double* const> measures, uint64_t first_row) {
    const Numbers numbers = insert(keys);
    for (size_t i = 0; i < keys.size(); ++i) ++*state(numbers[i]);
    const size_t folds = tally_->folds;
    for (size_t i = 0; !measures.empty() && i < keys.size(); ++i) {
      int64_t* const words = state(numbers[i]) + 1;
      const size_t fold = folds > 0 ? fold_of(first_row + i, folds, tally_->seed) : 0;
      for (size_t m = 0; m < measures.size(); ++m) {
        const double x = measures[m][i];
        if (std::isnan(x)) continue;
        folds > 0 ? reinterpret_cast<Total*>(words)[m * folds + fold].add(x)
                  : reinterpret_cast<Moments*>(words)[m].add(x);
      }
    }
  }

  // For a tally without measures.
  void add(const KeyBatch& keys, const int64_t* rows) {
    const Numbers numbers = insert(keys);
    for (size_t i = 0; i < keys.size(); ++i) *state(numbers[i]) += rows[i];
  }

  Blob flush(Context& context, size_t sorter_bytes) {
    Sorter sorter = context.make_sorter(sorter_bytes);
    std::string value;
    index_.for_each([&](std::string_view key, uint32_t number) {
      put_words({state(number), words_}, value);
      if (*state(number) > 0) sorter.add(key, value);
    });
    *this = Counts(*tally_);
    RecordWriter run(context.scratch_opener());
    sorter.drain([&](const KeyValue& record) { run.add(record.key, record.value); });
    return run.finish();
  }

 private:
  using Numbers = std::array<uint32_t, kKeysAtOnce>;

  Numbers insert(const KeyBatch& keys) {
    const auto [count, long_bytes] = capacity_for(keys);
    grow(count, long_bytes);
    Numbers numbers;
    index_.insert(keys, numbers);
    return numbers;
  }

  // Large arrays end in a huge page that may be mostly empty.
  size_t bytes_for(size_t keys, size_t long_bytes) const {
    const size_t bytes = KeyIndex::bytes_for(keys, long_bytes) + keys * words_ * sizeof(int64_t);
    return bytes + (bytes >= kHugePageBytes ? kHugePageBytes : 0);
  }

  std::pair<size_t, size_t> capacity_for(const KeyBatch& keys) const {
    const auto grown = [](size_t needed, size_t held) {
      return needed <= held ? held : std::max(needed, 2 * held);
    };
    return {grown(index_.size() + keys.size(), index_.capacity()),
            grown(index_.long_bytes() + keys.bytes() + 4 * keys.size(), index_.long_capacity())};
  }

  void grow(size_t keys, size_t long_bytes) {
    if (keys > index_.capacity()) {
      const Pages old = std::exchange(states_, Pages(keys * words_ * sizeof(int64_t)));
      if (!is_empty())
        std::memcpy(states_.data(), old.data(), index_.size() * words_ * sizeof(int64_t));
    }
    index_.reserve(keys, long_bytes);
  }

  int64_t* state(uint32_t number) const {
    return reinterpret_cast<int64_t*>(states_.data()) + number * words_;
  }

  const Tally* tally_;
  size_t words_;
  KeyIndex index_;
  Pages states_;
};

// Counts for the tallies of one bundle, on one thread.
class Counter {
 public:
  using KeepRun = std::function<void(size_t tally, const Blob& run)>;

  Counter(Context& context, const Source& source, std::vector<const Tally*> tallies, size_t bytes,
          KeepRun keep)
      : context_(context),
        source_(source),
        tallies_(std::move(tallies)),
        keep_(std::move(keep)),
        sorter_bytes_(std::clamp(bytes / 3, Sorter::kLeastBytes, Sorter::kMostBytes)),
        // This bound also keeps an index below its most keys.
        room_(std::min(bytes - sorter_bytes_, 8 * KeyIndex::kMostKeys)) {
    for (const Tally* tally : tallies_) {
      counts_.emplace_back(*tally);
      totals_.emplace_back(tally->keys.empty() ? tally->words() : 0);
    }
  }

  void add(const Batch& batch, arrow::MemoryPool* pool) {
    size_t column = 0;
    for (size_t t = 0; t < tallies_.size(); ++t) {
      const Tally& tally = *tallies_[t];
      const Arrays keys = columns_of(batch, column, tally.keys.size());
      column += keys.size();
      std::vector<Pooled<double>> measures;
      measures.reserve(tally.measures.size());
      for (const ColumnRequest& measure : tally.measures) {
        measures.push_back(
            measures_of(column_of(batch, column++), source_, measure.index, batch.first_row, pool));
      }
      for (size_t k = 0; k < keys.size(); ++k) {
        const CodedColumn coded(*keys[k]);
        coded.entries ? add_coded(t, k, coded)
                      : add_keyed(t, items_of(keys[k], pool), measures, batch.first_row);
      }
      if (!keys.empty()) continue;
      totals_[t][0] += static_cast<int64_t>(batch.rows());
      for (size_t m = 0; m < measures.size(); ++m)
        reinterpret_cast<Moments*>(&totals_[t][1])[m].add_all(measures[m]);
    }
  }

  void finish() {
    for (auto& [place, uses] : uses_) add_entries(place.first, uses);
    for (size_t t = 0; t < tallies_.size(); ++t) {
      if (!counts_[t].is_empty()) keep_(t, counts_[t].flush(context_, sorter_bytes_));
      if (totals_[t].empty()) continue;
      RecordWriter run(context_.scratch_opener());
      std::string value;
      put_words(totals_[t], value);
      run.add("", value);
      keep_(t, run.finish());
    }
  }

 private:
  // How many rows have had each entry of a dictionary.
  struct Uses {
    std::shared_ptr<arrow::ArrayData> entries;
    std::vector<int64_t> rows;
  };

  void add_coded(size_t t, size_t key, const CodedColumn& coded) {
    Uses& uses = uses_[{t, key}];
    if (!coded.has(uses.entries)) {
      add_entries(t, uses);
      uses.entries = coded.entries;
      uses.rows.assign(coded.entries->length, 0);
    }
    for (const int32_t code : coded.codes) ++uses.rows[code];
  }

  void add_entries(size_t t, const Uses& uses) {
    for (size_t begin = 0; begin < uses.rows.size(); begin += kKeysAtOnce) {
      const KeyBatch keys(
          arrow::MakeArray(uses.entries)->Slice(static_cast<int64_t>(begin), kKeysAtOnce));
      make_room(t, keys);
      counts_[t].add(keys, &uses.rows[begin]);
    }
  }

  void add_keyed(size_t t, const ArrayPointer& array, std::span<const Pooled<double>> measures,
                 uint64_t first_row) {
    // Few keys at a time if each has many words, so that a small budget holds them.
    const size_t step = std::clamp<size_t>(kMiB / 8 / tallies_[t]->words(), 1, kKeysAtOnce);
    std::vector<const double*> starts(measures.size());
    for (size_t begin = 0; std::cmp_less(begin, array->length()); begin += step) {
      const KeyBatch keys(array->Slice(static_cast<int64_t>(begin), static_cast<int64_t>(step)));
      make_room(t, keys);
      for (size_t m = 0; m < measures.size(); ++m) starts[m] = &measures[m][begin];
      counts_[t].add(keys, starts, first_row + begin);
    }
  }

  void make_room(size_t t, const KeyBatch& keys) {
    while (const size_t growth = counts_[t].growth_for(keys)) {
      size_t held = 0;
      for (const Counts& counts : counts_) held += counts.bytes();
      const auto largest = std::ranges::max_element(counts_, {}, &Counts::bytes);
      if (held + growth <= room_ || largest->is_empty()) return;
      keep_(largest - counts_.begin(), largest->flush(context_, sorter_bytes_));
    }
  }

  Context& context_;
  const Source& source_;
  std::vector<const Tally*> tallies_;
  KeepRun keep_;
  size_t sorter_bytes_;
  size_t room_;
  std::vector<Counts> counts_;
  std::map<std::pair<size_t, size_t>, Uses> uses_;  // By tally and column of keys.
  std::vector<std::vector<int64_t>> totals_;        // For those without keys.
};

std::vector<std::vector<ColumnRequest>> requests_of(std::span<const Tally> tallies,
                                                    std::span<const std::vector<size_t>> bundles) {
  std::vector<std::vector<ColumnRequest>> requests(bundles.size());
  for (size_t b = 0; b < bundles.size(); ++b) {
    for (const size_t t : bundles[b])
      std::ranges::copy(tallies[t].columns(), std::back_inserter(requests[b]));
  }
  return requests;
}

}  // namespace

size_t Tally::words() const {
  return 1 +
         measures.size() * (folds > 0 ? folds * sizeof(Total) : sizeof(Moments)) / sizeof(int64_t);
}

std::vector<ColumnRequest> Tally::columns() const {
  std::vector<ColumnRequest> all = keys;
  all.insert(all.end(), measures.begin(), measures.end());
  return all;
}

void Tally::for_each(const Blob& run,
                     const std::function<void(std::string_view, const Tallied&)>& visit) const {
  std::vector<int64_t> state(words());
  RecordReader reader(run);
  for (KeyValue record; reader.next(record);) {
    take_words(record.value, state);
    visit(record.key, Tallied(state.data(), folds));
  }
}

Pooled<double> measures_of(const ArrayPointer& array, const Source& source, size_t column,
                           uint64_t first_row, arrow::MemoryPool* pool) {
  Pooled<double> numbers = numbers_of(items_of(array, pool), pool);
  if (arrow::is_integer(array->type_id())) return numbers;
  const auto found =
      std::ranges::find_if(numbers, [](double x) { return std::abs(x) > kLargestMeasure; });
  if (found == numbers.end()) return numbers;
  const std::string place = is_list(*array->type())
                                ? source.description()
                                : source.locate(first_row + (found - numbers.begin()));
  fail<DataError>(
      "{}: column {} holds {}, which is too large for a statistic. Put a Clip or a Filter before "
      "the operator.",
      place, quote(source.schema()[column].name), *found);
}

size_t fold_of(uint64_t row, size_t folds, uint64_t seed) {
  return random_below(random_key(seed, Purpose::kFold), row, folds);
}

uint64_t cut_rows(const Source& source, Piece rows, size_t parts, size_t index) {
  const uint64_t end = rows.first_row + rows.rows;
  const uint64_t row = rows.first_row + share_start(rows.rows, parts, index);
  if (index == 0 || row == end) return row;
  const Piece piece = source.pieces()[source.piece_of(row)];
  const bool is_early = row - piece.first_row <= piece.rows / 2;
  return std::clamp(piece.first_row + (is_early ? 0 : piece.rows), rows.first_row, end);
}

Blob merge_runs(Context& context, const Tally& tally, std::vector<Blob> runs, size_t sorter_bytes) {
  std::erase_if(runs, [](const Blob& run) { return run.size == 0; });
  if (runs.size() <= 1) return runs.empty() ? Blob() : runs[0];
  Sorter sorter = context.make_sorter(sorter_bytes);
  for (Blob& run : runs) sorter.add_run(std::move(run));
  RecordWriter out(context.scratch_opener());
  std::optional<std::string> key;
  std::string value;
  std::vector<int64_t> sum(tally.words());
  std::vector<int64_t> next(tally.words());
  sorter.drain([&](const KeyValue& record) {
    if (key != record.key) {
      if (key) out.add(*key, value);
      key = record.key;
      value = record.value;
      return;
    }
    take_words(value, sum);
    take_words(record.value, next);
    sum[0] += next[0];
    const size_t measures = tally.measures.size();
    tally.folds > 0 ? merge_each<Total>(measures * tally.folds, sum.data() + 1, next.data() + 1)
                    : merge_each<Moments>(measures, sum.data() + 1, next.data() + 1);
    put_words(sum, value);
  });
  out.add(*key, value);
  return out.finish();
}

size_t least_counting_bytes(const Source& source, std::span<const Tally> tallies,
                            std::span<const std::vector<size_t>> bundles) {
  size_t bytes = 0;
  for (const auto& requests : requests_of(tallies, bundles))
    bytes = std::max(bytes, source.reader_bytes(requests));
  return bytes + kWorkingBytes + kLeastCountingBytes;
}

std::vector<Blob> count_rows(Context& context, const Source& source, Piece rows,
                             std::span<const Tally> tallies,
                             std::span<const std::vector<size_t>> bundles) {
  const auto requests = requests_of(tallies, bundles);
  const size_t reader_bytes = least_counting_bytes(source, tallies, bundles) - kLeastCountingBytes;
  // With enough bundles each is one task, and no key is counted in two places.
  const size_t parts =
      context.threads() == 1 ? 1 : divide_up(2 * context.threads(), bundles.size());
  const size_t tasks = bundles.size() * parts;
  const Reservation all = context.budget().reserve(context.budget().available() / 16 * 15, "fit");
  const auto workers = std::min<size_t>(
      context.workers_within(all.bytes(), reader_bytes + 3 * kLeastCountingBytes), tasks);
  const size_t bytes =
      std::max(all.bytes() / workers, reader_bytes + kLeastCountingBytes) - reader_bytes;

  const auto file = std::make_shared<SpillFile>(context.scratch_opener());
  std::vector<std::vector<Blob>> runs(tallies.size());
  std::mutex mutex;
  context.parallel_for(tasks, static_cast<int>(workers), [&](size_t task, int) {
    const size_t b = task / parts;
    std::vector<const Tally*> own;
    for (const size_t t : bundles[b]) own.push_back(&tallies[t]);
    Counter counter(context, source, std::move(own), bytes, [&](size_t t, const Blob& run) {
      const Blob kept = file->append(run);
      const std::scoped_lock lock(mutex);
      runs[bundles[b][t]].push_back(kept);
    });
    const auto pool = RecyclingPool::make(reader_bytes / 4 * 3);
    RangeReader cursor(source,
                       [&](size_t piece) { return source.read_using(piece, requests[b], pool); });
    const uint64_t end = cut_rows(source, rows, parts, task % parts + 1);
    for (uint64_t row = cut_rows(source, rows, parts, task % parts); row < end;) {
      context.check_stop();
      const Batch batch = cursor.read(row, end);
      counter.add(batch, pool.get());
      const uint64_t before = std::exchange(row, row + batch.rows());
      context.progress().advance((row + b) / bundles.size() - (before + b) / bundles.size());
    }
    counter.finish();
  });
  source.drop_caches();

  std::vector<Blob> merged(tallies.size());
  const auto merged_file = std::make_shared<SpillFile>(context.scratch_opener());
  context.parallel_for(tallies.size(), static_cast<int>(workers), [&](size_t t, int) {
    merged[t] = merge_runs(context, tallies[t], runs[t], std::min(bytes, Sorter::kMostBytes));
    if (runs[t].size() > 1) merged[t] = merged_file->append(merged[t]);
  });
  if (rows.rows > kMaxBatchRows) trim_heap();
  return merged;
}

}  // namespace headrace
