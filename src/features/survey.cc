#include "features/survey.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>

#include "core/bytes.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/random.h"

namespace headrace {
namespace {

constexpr size_t kSampleRows = size_t{1} << 17;
constexpr size_t kSampleRoom = kSampleRows + 8192;  // More than 20 standard deviations.
constexpr size_t kDistinctBytes = 96;
constexpr std::string_view kPurpose = "sample the columns";

struct Workspace {
  std::array<uint32_t, kMaxBatchRows> draws;
  std::array<uint32_t, kMaxBatchRows> sampled_rows;
  std::array<double, kMaxBatchRows> numbers;
  std::array<Key, kMaxBatchRows> keys;
  std::array<Key, 4096> seen;  // An open hash set.
};

// What has been gathered of one column.
class Collector {
 public:
  void start(const SurveyRequest& request, std::span<Key> room) {
    request_ = request;
    room_ = room;
    too_many_ = request.distinct_limit == 0;
  }

  void add(const Batch& batch, size_t column, size_t sampled, Workspace& space) {
    const bool is_text = request_.column.reading == Reading::kText;
    const auto rows = std::span(space.sampled_rows).first(sampled);
    if (!too_many_ || request_.finds_largest) {
      read_keys(batch, column, request_.column.reading, request_.seed, space.numbers, space.keys);
      if (!too_many_) add_distinct(batch, column, space);
      if (request_.finds_largest) {
        note_largest(std::ranges::max(std::span(space.keys).first(batch.rows())));
      }
      for (size_t i = 0; i < sampled; ++i) space.keys[i] = space.keys[rows[i]];
    } else if (is_text) {
      const TextColumn text = batch.text(column);
      for (size_t i = 0; i < sampled; ++i) {
        space.keys[i] =
            text.is_missing(rows[i]) ? kMissingKey : key_of(text[rows[i]], request_.seed);
      }
    } else {
      batch.numbers(column, space.numbers);
      for (size_t i = 0; i < sampled; ++i) space.keys[i] = key_of(space.numbers[rows[i]]);
    }
    const auto end = std::remove(space.keys.begin(), space.keys.begin() + sampled, kMissingKey);
    add_sample({space.keys.begin(), end});
    sampled_rows_ += sampled;
  }

  bool is_for(int rank) const { return request_.owner.value_or(rank) == rank; }

  void merge_ranks(Communicator& comm, std::vector<std::byte>& room) {
    if (comm.size() == 1) return;
    ByteWriter out;
    out.put(std::vector<Key>(room_.data(), room_.data() + size_));
    out.put(sampled_rows_.exchange(0));
    out.put(largest_);
    out.put<uint8_t>(too_many_ ? 1 : 0);
    for (const auto& [key, text] : distinct_) {
      out.put(key);
      out.put(text);
    }
    size_ = 0;
    std::vector<std::span<const std::byte>> parts(comm.size());
    for (int rank = 0; rank < comm.size(); ++rank) {
      if (is_for(rank)) parts[rank] = std::as_bytes(std::span(out.bytes()));
    }
    for (const auto bytes : comm.alltoall(parts, room)) {
      if (bytes.empty()) continue;
      ByteReader in({reinterpret_cast<const char*>(bytes.data()), bytes.size()},
                    "A worker's sample");
      add_sample(in.get_vector<Key>());
      sampled_rows_ += in.get<uint64_t>();
      note_largest(in.get<Key>());
      if (in.get<uint8_t>() != 0) too_many_ = true;
      while (!in.at_end()) {
        const auto key = in.get<Key>();
        note_distinct(key, in.get<std::string>());
      }
    }
  }

  ColumnSummary finish() {
    hwy::Sorter()(room_.data(), size_, hwy::SortAscending());
    ColumnSummary summary{
        .sample = room_.first(size_), .sampled_rows = sampled_rows_, .largest = largest_};
    if (!too_many_) summary.distinct = std::move(distinct_);
    return summary;
  }

 private:
  void add_sample(std::span<const Key> keys) {
    const size_t at = size_.fetch_add(keys.size());
    HEADRACE_CHECK(at + keys.size() <= room_.size());
    std::ranges::copy(keys, room_.data() + at);
  }

  void note_largest(Key key) {
    const std::scoped_lock lock(mutex_);
    largest_ = std::max(largest_, key);
  }

  void note_distinct(Key key, std::string_view text) {
    const std::scoped_lock lock(mutex_);
    distinct_.try_emplace(key, text.substr(0, kLongestDistinct));
    if (distinct_.size() > request_.distinct_limit) too_many_ = true;
  }

  // The batch's own set spares the shared one all but the first sight of each value.
  void add_distinct(const Batch& batch, size_t column, Workspace& space) {
    space.seen.fill(kMissingKey);
    for (size_t row = 0, rows = batch.rows(); row < rows; ++row) {
      const Key key = space.keys[row];
      size_t slot = ((key ^ key >> 32) * 0x9E3779B97F4A7C15) >> 52;
      while (space.seen[slot] != key && space.seen[slot] != kMissingKey) slot = (slot + 1) % 4096;
      if (space.seen[slot] == key) continue;  // A missing key always ends here.
      space.seen[slot] = key;
      note_distinct(key, request_.keeps_text ? batch.text(column)[row] : "");
      if (too_many_) return;
    }
  }

  SurveyRequest request_;
  std::span<Key> room_;
  std::atomic<size_t> size_ = 0;
  std::atomic<uint64_t> sampled_rows_ = 0;
  std::mutex mutex_;
  std::map<Key, std::string> distinct_;
  Key largest_ = kMissingKey;
  std::atomic<bool> too_many_ = false;
};

size_t choose_rows(const Batch& batch, uint32_t limit, Workspace& space) {
  const auto rows = static_cast<uint32_t>(batch.rows());
  random_bits(random_key(0, Purpose::kValueSample), batch.first_row,
              std::span(space.draws).first(rows));
  size_t sampled = 0;
  for (uint32_t row = 0; row < rows; ++row) {
    space.sampled_rows[sampled] = row;
    sampled += space.draws[row] <= limit ? 1 : 0;
  }
  return sampled;
}

void collect(Context& context, const Source& source, PieceRange pieces,
             std::span<const SurveyRequest> requests, std::span<Collector> collectors) {
  std::vector<ColumnRequest> columns;
  for (const SurveyRequest& request : requests) columns.push_back(request.column);
  const uint32_t limit = random_limit(
      std::min(1.0, static_cast<double>(kSampleRows) / static_cast<double>(source.num_rows())));
  const Pages spaces(context.threads() * sizeof(Workspace));
  scan(context, source, pieces, columns, 0, sizeof(Workspace), [&](const Batch& batch, int worker) {
    Workspace& space = reinterpret_cast<Workspace*>(spaces.data())[worker];
    const size_t sampled = choose_rows(batch, limit, space);
    for (size_t column = 0; column < batch.columns(); ++column) {
      collectors[batch.first_column + column].add(batch, column, sampled, space);
    }
  });
}

}  // namespace

Key key_of(std::string_view text, uint64_t seed) {
  return std::max<Key>(hash_bytes(text, seed), kMissingKey + 1);
}

void read_keys(const Batch& batch, size_t column, Reading reading, uint64_t seed,
               std::span<double> numbers, std::span<Key> keys) {
  const size_t rows = batch.rows();
  if (reading == Reading::kText) {
    const TextColumn text = batch.text(column);
    for (size_t row = 0; row < rows; ++row) {
      keys[row] = text.is_missing(row) ? kMissingKey : key_of(text[row], seed);
    }
  } else {
    batch.numbers(column, numbers);
    for (size_t row = 0; row < rows; ++row) keys[row] = key_of(numbers[row]);
  }
}

PieceRange own_pieces(Context& context, const Source& source) {
  return pieces_of_rank(source, context.comm().rank(), context.comm().size());
}

Piece rows_of(const Source& source, PieceRange pieces) {
  if (pieces.begin == pieces.end) return {};
  const uint64_t first = source.pieces()[pieces.begin].first_row;
  const Piece& last = source.pieces()[pieces.end - 1];
  return {first, last.first_row + last.rows - first};
}

size_t survey_least_memory() {
  return 4 * (kSampleRoom * sizeof(Key) + kMostDistinct * kDistinctBytes) + sizeof(Workspace);
}

void survey(Context& context, Source& source, PieceRange pieces,
            std::span<const SurveyRequest> requests,
            const std::function<void(size_t, const ColumnSummary&)>& use) {
  Budget& budget = context.budget();
  const size_t for_reading = source.least_memory() + sizeof(Workspace);
  budget.require(source.least_memory() + survey_least_memory(), kPurpose);
  const size_t room = std::min<uint64_t>(kSampleRoom, source.num_rows());
  const size_t distinct_bytes = std::min(room, kMostDistinct) * kDistinctBytes;
  // Another pass costs a columnar source nothing, so there most of the memory goes to readers.
  const size_t spare = budget.available() - for_reading;
  const size_t for_samples = source.is_columnar() ? std::min(spare / 3, 72 * kMiB) : spare / 4 * 3;
  int64_t fitting = std::max<int64_t>(
      1, static_cast<int64_t>(for_samples / (room * sizeof(Key) + distinct_bytes + 1)));
  context.comm().allreduce({&fitting, 1}, Reduction::kMin);
  const size_t step = std::min<size_t>(fitting, requests.size());

  const size_t passes = divide_up(requests.size(), step);
  const Buffer<Key> samples(budget, step * room, kPurpose);
  const Reservation distinct = budget.reserve(step * distinct_bytes, kPurpose);
  for (size_t first = 0; first < requests.size(); first += step) {
    context.progress().begin(
        passes == 1 ? "Sampling" : fmt::format("Sampling, pass {} of {}", first / step + 1, passes),
        rows_of(source, pieces).rows, "rows");
    const auto some = requests.subspan(first, std::min(step, requests.size() - first));
    std::vector<Collector> collectors(some.size());
    for (size_t i = 0; i < some.size(); ++i) {
      HEADRACE_CHECK(some[i].distinct_limit <= kMostDistinct);
      collectors[i].start(some[i], samples.span().subspan(i * room, room));
    }
    collect(context, source, pieces, some, collectors);
    std::vector<std::byte> received;
    for (Collector& collector : collectors) collector.merge_ranks(context.comm(), received);
    context.parallel_for(some.size(), [&](size_t i, int) {
      if (collectors[i].is_for(context.comm().rank())) use(first + i, collectors[i].finish());
    });
  }
  context.progress().end();
}

}  // namespace headrace
