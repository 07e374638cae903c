#include "embedding/shards.h"

#include <atomic>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "embedding/bags.h"
#include "embedding/options.h"
#include "embedding/row_kernels.h"

namespace headrace {
namespace {

// Of rows on their way, in a round of a lookup. The budget's overhead covers that much.
constexpr size_t kBytesAtOnce = 4 * kMiB;

// A message is a run of arrays. Each has its length in bytes before it, and is padded to 8.
template <class T>
T* add_array(std::string& message, size_t count) {
  const uint64_t bytes = count * sizeof(T);
  const size_t start = message.append(reinterpret_cast<const char*>(&bytes), sizeof bytes).size();
  message.resize(start + round_up(bytes, 8));
  return reinterpret_cast<T*>(message.data() + start);
}

template <class Items>
void put_array(std::string& message, const Items& items) {
  std::ranges::copy(items, add_array<typename Items::value_type>(message, items.size()));
}

void expect(bool condition) {
  if (!condition) fail<WorkerError>("A table's message from another worker is not valid.");
}

template <class T>
std::span<const T> take_array(std::string_view& message) {
  uint64_t bytes = 0;
  expect(message.size() >= sizeof bytes);
  std::memcpy(&bytes, message.data(), sizeof bytes);
  expect(bytes <= (message.size() - sizeof bytes) / 8 * 8);
  const std::span items(reinterpret_cast<const T*>(message.data() + sizeof bytes),
                        bytes / sizeof(T));
  message.remove_prefix(sizeof bytes + round_up(bytes, 8));
  return items;
}

void put_keys(std::string& message, const KeyColumn& keys) {
  put_array(message, keys.numbers);
  put_array(message, keys.lengths);
  put_array(message, keys.text);
}

// They point into the message, and into `texts`.
Keys take_keys(std::string_view& message, std::vector<std::string_view>& texts) {
  const auto numbers = take_array<int64_t>(message);
  const auto lengths = take_array<uint16_t>(message);
  std::span<const char> text = take_array<char>(message);
  texts.clear();
  for (const size_t length : lengths) {
    expect(length <= text.size());
    texts.emplace_back(text.data(), length);
    text = text.subspan(length);
  }
  return lengths.empty() ? Keys(numbers) : Keys(texts);
}

// A flag for each key, and then room for each one's row.
std::string answer(Call& call, const RecordFormat& format, const Backend& own, Keys keys) {
  const size_t rows_start = round_up(keys.size(), 8);
  std::string message(rows_start + keys.size() * format.row_bytes, '\0');
  own.read(call, keys, [&](size_t begin, size_t size, const Backend::Find& find) {
    call.for_blocks(begin, size, [&](size_t first, size_t count) {
      std::array<const std::byte*, kRecordsAtOnce> records;
      find(first, std::span(records).first(count));
      for (size_t i = 0; i < count; ++i) {
        if (i + kFetchAhead < count) prefetch(records[i + kFetchAhead], format.row_bytes);
        if (records[i] == nullptr) continue;
        message[first + i] = 1;
        std::memcpy(&message[rows_start + (first + i) * format.row_bytes], records[i],
                    format.row_bytes);
      }
    });
  });
  return message;
}

}  // namespace

Shards::Shards(std::shared_ptr<Communicator> comm, const RecordFormat& format, Device* device)
    : comm_(std::move(comm)) {
  comm_->together("for making a sharded table", [&] {
    const std::string own = to_text(table_options_to_json(format.options));
    const std::vector<std::string> all = comm_->allgather(own);
    const auto options_of = [&](int rank) {
      return table_options_from_json(Json::parse(all[rank]));
    };
    for (int rank = 1; rank < comm_->size(); ++rank) {
      const std::string differs = differences(options_of(rank), options_of(0));
      if (differs.empty()) continue;
      fail<OptionError>(
          "A sharded table has other options on rank {} than on rank 0: {}. Every "
          "rank must make the same tables in the same order.",
          rank, differs);
    }
    const bool is_on_gpus = comm_->any(device != nullptr);
    if (comm_->any(is_on_gpus && device == nullptr)) {
      fail<OptionError>(
          "A sharded table is on a GPU on only some ranks. Set device on all or none.");
    }
    if (is_on_gpus) comm_->on_device(*device);
    // So that calls on two tables of one shape cannot be taken for each other.
    static std::atomic<int> made = 0;
    const std::string number = comm_->broadcast(std::to_string(++made));
    name_ = fmt::format("sharded table {} (dim {})", number, format.dim);
  });
}

void Shards::together(std::string_view action, const std::function<void()>& work) const {
  comm_->together(fmt::format("for {} in {}", action, name_), work);
}

void Shards::count(const Backend& own) {
  auto rows = static_cast<int64_t>(own.size());
  comm_->allreduce({&rows, 1}, Reduction::kSum);
  size_ = rows;
}

void Shards::read(Call& call, const RecordFormat& format, const Backend& own, Keys keys,
                  const Backend::Reader& reader) const {
  const int ranks = comm_->size();
  const size_t at_once = std::min(kKeysAtOnce, kBytesAtOnce / format.row_bytes);
  KeyGroups groups;
  std::vector<std::string_view> texts;
  std::vector<const std::byte*> records;
  bool has_more = true;
  for (size_t begin = 0; has_more; begin = std::min(begin + at_once, keys.size())) {
    groups.fill(call, keys.slice(begin, std::min(at_once, keys.size() - begin)));
    std::vector<KeyColumn> wanted(ranks);
    for (size_t i = 0; i < groups.size(); ++i) {
      wanted[shard_of(groups.codes[i], ranks)].add(groups.keys, groups.groups[i].first);
    }
    std::vector<std::string> messages(ranks);
    for (int owner = 0; owner < ranks; ++owner) {
      put_keys(messages[owner], wanted[owner]);
      if (begin + at_once < keys.size()) messages[owner] += "more";
    }
    messages = comm_->alltoall(messages);
    has_more = false;
    for (std::string& message : messages) {
      std::string_view rest = message;
      const Keys asked = take_keys(rest, texts);
      has_more = has_more || !rest.empty();
      message = answer(call, format, own, asked);
    }
    messages = comm_->alltoall(messages);

    records.resize(groups.keys.size());
    std::vector<size_t> taken(ranks);
    for (size_t i = 0; i < groups.size(); ++i) {
      const int owner = shard_of(groups.codes[i], ranks);
      const size_t index = taken[owner]++;
      const size_t start = round_up(wanted[owner].size(), 8) + index * format.row_bytes;
      expect(start + format.row_bytes <= messages[owner].size());
      const auto* row = reinterpret_cast<const std::byte*>(&messages[owner][start]);
      for (uint32_t at = groups.groups[i].first; at != KeyGroups::kEnd; at = groups.next[at]) {
        records[at] = messages[owner][index] != 0 ? row : nullptr;
      }
    }
    reader(begin, records.size(), [&](size_t first, std::span<const std::byte*> found) {
      std::copy_n(records.data() + (first - begin), found.size(), found.data());
    });
  }
}

OwnedRows Shards::route(Backend& own, std::span<const LookupGradients> lookups,
                        size_t width) const {
  const int ranks = comm_->size();
  // A frequent key sends all of its rows to one owner, so each asks what it has to expect.
  std::vector<int64_t> bytes(ranks);
  std::vector<int> all_owners;
  for (const LookupGradients& lookup : lookups) {
    for (size_t i = 0; i < lookup.keys.size(); ++i) {
      const size_t key_bytes = lookup.keys.is_text() ? 18 + lookup.keys.text(i).size() : 8;
      bytes[all_owners.emplace_back(shard_of(code_of(lookup.keys, i), ranks))] +=
          static_cast<int64_t>(key_bytes + 4 * width);
    }
  }
  std::vector<int64_t> coming = bytes;
  comm_->allreduce(coming, Reduction::kSum);
  const size_t held = std::reduce(bytes.begin(), bytes.end()) + coming[comm_->rank()];
  OwnedRows owned{.reservation = own.reserve(held - std::min(held, kBytesAtOnce),
                                             "send that many rows to their shards")};
  std::vector<std::string> messages(ranks);
  for (int owner = 0; owner < ranks; ++owner)
    messages[owner].reserve(bytes[owner] + 48 * lookups.size());
  for (size_t first = 0; const LookupGradients& lookup : lookups) {
    const auto owners = std::span(all_owners).subspan(first, lookup.keys.size());
    first += owners.size();
    std::vector<KeyColumn> keys(ranks);
    for (size_t i = 0; i < owners.size(); ++i) keys[owners[i]].add(lookup.keys, i);
    std::vector<float*> next(ranks);
    for (int owner = 0; owner < ranks; ++owner) {
      put_keys(messages[owner], keys[owner]);
      next[owner] = add_array<float>(messages[owner], keys[owner].size() * width);
    }
    std::optional<BagCursor> cursor;
    if (lookup.bags) cursor.emplace(*lookup.bags, 0);
    for (size_t i = 0; i < owners.size(); ++i) {
      const float factor = cursor ? cursor->next() : 1;
      const auto row = lookup.values.subspan((cursor ? cursor->bag() : i) * width, width);
      float*& out = next[owners[i]];
      // As a step adds it to a sum that starts at 0.
      out = factor == 1
                ? std::ranges::copy(row, out).out
                : std::ranges::transform(row, out, [&](float x) { return 0 + factor * x; }).out;
    }
  }
  owned.messages = comm_->alltoall(messages);

  // Lookup by lookup, and within each rank by rank, as one process would have them.
  std::vector<std::string_view> rests(owned.messages.begin(), owned.messages.end());
  while (!std::ranges::all_of(rests, &std::string_view::empty)) {
    for (std::string_view& rest : rests) {
      if (rest.empty()) continue;
      const Keys keys = take_keys(rest, owned.texts.emplace_back());
      const auto values = take_array<float>(rest);
      if (keys.size() > 0) owned.runs.push_back({keys, values});
    }
  }
  return owned;
}

}  // namespace headrace
