#include "embedding/local/eviction.h"

#include <algorithm>
#include <mutex>
#include <vector>

namespace headrace {
namespace {

// Lower ranks go first: by the policy, then by the other measure, and last by the code.
using Rank = __uint128_t;

class Ranking {
 public:
  Ranking(const KeySet& keys, bool by_count) : keys_(keys), by_count_(by_count) {}

  uint64_t score(size_t id) const {
    const Usage usage = keys_.usage(id);
    return by_count_ ? uint64_t{usage.count} << 32 | usage.last
                     : uint64_t{usage.last} << 32 | usage.count;
  }

  Rank rank(size_t id) const { return Rank{score(id)} << 64 | keys_.code(id); }

  /// The rank that `count` keys are at or below. Each pass narrows it down by a histogram, so it
  /// takes no memory for each key.
  Rank limit_of(Call& call, size_t count) const {
    Range range{0, ~Rank{0}, keys_.size()};
    while (range.count > count && range.low < range.high) {
      for (const Range& bin : histogram(call, range)) {
        range = bin;
        if (bin.count >= count) break;
        count -= bin.count;
      }
    }
    return range.high;
  }

 private:
  static constexpr size_t kBins = 1024;
  static constexpr size_t kIdsAtOnce = size_t{1} << 18;

  struct Range {
    Rank low = ~Rank{0};
    Rank high = 0;
    size_t count = 0;

    void add(const Range& other) {
      *this = {std::min(low, other.low), std::max(high, other.high), count + other.count};
    }
  };

  std::vector<Range> histogram(Call& call, const Range& range) const {
    unsigned shift = 0;
    while ((range.high - range.low) >> shift >= kBins) ++shift;
    std::vector<Range> all(kBins);
    std::mutex mutex;
    call.for_each(divide_up(keys_.id_limit(), kIdsAtOnce), [&](size_t task) {
      std::vector<Range> bins(kBins);
      const size_t end = std::min(keys_.id_limit(), (task + 1) * kIdsAtOnce);
      for (size_t id = task * kIdsAtOnce; id < end; ++id) {
        if (!keys_.is_live(id) || score(id) < range.low >> 64 || score(id) > range.high >> 64) {
          continue;
        }
        const Rank own = rank(id);
        if (own >= range.low && own <= range.high) {
          bins[(own - range.low) >> shift].add({own, own, 1});
        }
      }
      const std::scoped_lock lock(mutex);
      for (size_t i = 0; i < kBins; ++i) all[i].add(bins[i]);
    });
    return all;
  }

  const KeySet& keys_;
  bool by_count_;
};

template <class Chosen>
void erase_where(KeySet& keys, const Reserve& reserve, Chosen chosen) {
  for (uint32_t id = 0; id < keys.id_limit(); ++id) {
    if (keys.is_live(id) && chosen(id)) keys.erase({&id, 1}, reserve);
  }
}

}  // namespace

// Both rules take a pass over all keys, so both leave some slack that makes passes rare.
void evict(Call& call, const EmbeddingOptions& options, uint64_t clock, KeySet& keys,
           const Reserve& reserve) {
  if (options.max_age && clock % divide_up(*options.max_age, 8) == 0) {
    erase_where(keys, reserve, [&](size_t id) {
      return keys.usage(id).last + uint64_t{0} + *options.max_age <= clock;
    });
  }
  if (options.max_size && std::cmp_greater(keys.size(), *options.max_size)) {
    const Ranking ranking(keys, options.eviction == "lfu");
    const size_t kept = *options.max_size - *options.max_size / 10;
    const Rank limit = ranking.limit_of(call, keys.size() - kept);
    erase_where(keys, reserve, [&](size_t id) {
      return ranking.score(id) <= limit >> 64 && ranking.rank(id) <= limit;
    });
  }
}

}  // namespace headrace
