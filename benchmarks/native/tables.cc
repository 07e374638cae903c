// Times one table of rows and prints a line of JSON: headrace_table_bench NAME KEYS
#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <array>
#include <cmath>
#include <cstring>
#include <libcuckoo/cuckoohash_map.hh>
#include <random>

#include "core/budget.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/math.h"
#include "core/progress.h"
#include "core/thread_pool.h"
#include "headrace/embedding_table.h"

namespace {

using headrace::mix;
using Batch = std::span<const int64_t>;

constexpr size_t kDim = 32;
constexpr size_t kBatch = 65536;
constexpr size_t kThreads = 2;
constexpr size_t kAhead = 16;
constexpr size_t kLookupBatches = 100;
constexpr int kLookupTries = 3;

using Row = std::array<float, kDim>;

struct Hash {
  size_t operator()(int64_t key) const { return mix(key); }
};

void prefetch(const Row& row) {
  __builtin_prefetch(row.data());
  __builtin_prefetch(row.data() + kDim / 2);
}

// The peers' threads stay from call to call, and spin between them.
template <class Work>
void on_threads(Work work) {
  static headrace::ThreadPool pool(kThreads);
  pool.run(kThreads, kThreads, [&](size_t thread, int) { work(thread); });
}

template <class Work>
void on_halves(size_t count, Work work) {
  on_threads([&](size_t i) { work(count * i / kThreads, count * (i + 1) / kThreads); });
}

class Ours {
 public:
  explicit Ours(size_t /*keys*/) : table_({.dim = kDim}, resources()) {}
  void insert(Batch keys, const Row* rows) {
    table_.upsert(keys, {rows->data(), keys.size() * kDim});
  }
  void look_up(Batch keys, Row* rows) { table_.lookup(keys, {rows->data(), keys.size() * kDim}); }

 private:
  static headrace::EmbeddingResources resources() {
    headrace::EmbeddingResources resources;
    resources.threads = kThreads;
    return resources;
  }

  headrace::EmbeddingTable table_;
};

// As TFRA has it: rows inside the buckets, room for 8,192 at first, and a share of the batch for
// each thread.
class Cuckoo {
 public:
  explicit Cuckoo(size_t /*keys*/) {}

  void insert(Batch keys, const Row* rows) {
    on_halves(keys.size(), [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) map_.insert_or_assign(keys[i], rows[i]);
    });
  }

  void look_up(Batch keys, Row* rows) {
    on_halves(keys.size(), [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) map_.find(keys[i], rows[i]);
    });
  }

 private:
  libcuckoo::cuckoohash_map<int64_t, Row, Hash> map_{8192};
};

template <class T>
struct HugeAllocator {
  using value_type = T;

  HugeAllocator() = default;
  template <class U>
  explicit HugeAllocator(const HugeAllocator<U>& /*other*/) {}
  bool operator==(const HugeAllocator&) const = default;

  static T* allocate(size_t count) {
    const size_t bytes = headrace::round_up(count * sizeof(T), headrace::kHugePageBytes);
    void* data = std::aligned_alloc(headrace::kHugePageBytes, bytes);
    madvise(data, bytes, MADV_HUGEPAGE);
    return static_cast<T*>(data);
  }
  static void deallocate(T* data, size_t /*count*/) { std::free(data); }
};

// A map for each thread to insert into, with no locks, over rows that never move. Lookups prefetch
// the map and then the row.
class Abseil {
 public:
  explicit Abseil(size_t keys) : pages_(kThreads * keys * sizeof(Row)), room_(keys) {}

  void insert(Batch keys, const Row* rows) {
    on_threads([&](size_t own) {
      Map& map = maps_[own].map;
      for (size_t i = 0; i < keys.size(); ++i) {
        if (i + kAhead < keys.size() && owner(keys[i + kAhead]) == own)
          map.prefetch(keys[i + kAhead]);
        if (owner(keys[i]) != own) continue;
        row(map.try_emplace(keys[i], own * room_ + map.size()).first->second) = rows[i];
      }
    });
  }

  void look_up(Batch keys, Row* rows) {
    on_halves(keys.size(), [&](size_t begin, size_t end) {
      std::array<const Row*, 2 * kAhead> found{};
      for (size_t i = begin; i < end + 2 * kAhead; ++i) {
        if (i >= begin + 2 * kAhead) rows[i - 2 * kAhead] = *found[i % found.size()];
        if (i < end) maps_[owner(keys[i])].map.prefetch(keys[i]);
        if (const size_t j = i - kAhead; i >= begin + kAhead && j < end) {
          prefetch(
              *(found[j % found.size()] = &row(maps_[owner(keys[j])].map.find(keys[j])->second)));
        }
      }
    });
  }

 private:
  using Map = absl::flat_hash_map<int64_t, uint32_t, Hash, std::equal_to<>,
                                  HugeAllocator<std::pair<const int64_t, uint32_t>>>;
  struct alignas(64) Shard {
    Map map;
  };

  static size_t owner(int64_t key) { return mix(key) >> 63; }
  Row& row(size_t i) { return reinterpret_cast<Row*>(pages_.data())[i]; }

  std::array<Shard, kThreads> maps_;
  headrace::Pages pages_;
  size_t room_;
};

// No table: the keys are the numbers of their rows.
class Gather {
 public:
  explicit Gather(size_t keys) : pages_(keys * sizeof(Row)) {}

  void insert(Batch keys, const Row* rows) {
    on_halves(keys.size(), [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) row(keys[i]) = rows[i];
    });
  }

  void look_up(Batch keys, Row* rows) {
    on_halves(keys.size(), [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) {
        if (i + 2 * kAhead < end) prefetch(row(keys[i + 2 * kAhead]));
        rows[i] = row(keys[i]);
      }
    });
  }

 private:
  Row& row(size_t i) { return reinterpret_cast<Row*>(pages_.data())[i]; }

  headrace::Pages pages_;
};

// A Zipf draw has about the chance 1 / rank. The popular rows lie all over the table.
std::vector<size_t> draw_rows(size_t count, bool is_zipf) {
  std::mt19937_64 random(1);
  std::vector<size_t> rows(kLookupBatches * kBatch);
  for (size_t& row : rows) {
    const double share = static_cast<double>(random() >> 11) * 0x1p-53;
    row = (is_zipf ? mix(static_cast<uint64_t>(std::pow(count, share))) : random()) % count;
  }
  return rows;
}

template <class Table>
void run(size_t count) {
  const auto key_of = [](size_t row) {
    return static_cast<int64_t>(std::is_same_v<Table, Gather> ? row : headrace::combine(row, 1));
  };
  const headrace::Pages buffer(kBatch * sizeof(Row));
  auto* rows = reinterpret_cast<Row*>(buffer.data());
  Table table(count);
  std::vector<int64_t> keys;
  double seconds = 0;
  for (size_t first = 0; first < count; first += kBatch) {
    keys.resize(std::min(kBatch, count - first));
    for (size_t i = 0; i < keys.size(); ++i) {
      keys[i] = key_of(first + i);
      rows[i].fill(static_cast<float>((first + i) % 1000));
    }
    const headrace::Stopwatch clock;
    table.insert(keys, rows);
    seconds += clock.seconds();
  }
  fmt::print(R"({{"insert": {})", static_cast<double>(count) / seconds);

  for (const bool is_zipf : {false, true}) {
    const std::vector<size_t> drawn = draw_rows(count, is_zipf);
    keys.resize(drawn.size());
    std::ranges::transform(drawn, keys.begin(), key_of);
    seconds = INFINITY;
    for (int attempt = 0; attempt < kLookupTries; ++attempt) {
      const headrace::Stopwatch clock;
      for (size_t i = 0; i < keys.size(); i += kBatch)
        table.look_up(Batch(keys).subspan(i, kBatch), rows);
      seconds = std::min(seconds, clock.seconds());
    }
    for (size_t i = 0; i < kBatch; ++i) {
      HEADRACE_CHECK(rows[i].back() == static_cast<float>(drawn[drawn.size() - kBatch + i] % 1000));
    }
    fmt::print(R"(, "{}": {})", is_zipf ? "zipf" : "uniform",
               static_cast<double>(keys.size()) / seconds);
  }
  fmt::print("}}\n");
}

}  // namespace

int main(int count, char** words) {
  const std::string name = count == 3 ? words[1] : "";
  const auto chosen = name == "headrace"    ? run<Ours>
                      : name == "libcuckoo" ? run<Cuckoo>
                      : name == "absl"      ? run<Abseil>
                      : name == "gather"    ? run<Gather>
                                            : nullptr;
  if (chosen == nullptr) {
    fmt::print(stderr, "Usage: headrace_table_bench headrace|libcuckoo|absl|gather KEYS\n");
    return 2;
  }
  chosen(std::stoul(words[2]));
}
