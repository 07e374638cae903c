#include "embedding/redis/redis_backend.h"

#include <charconv>
#include <cstring>
#include <mutex>
#include <nlohmann/json.hpp>
#include <random>

#include "core/text.h"
#include "embedding/options.h"
#include "embedding/redis/connection.h"

namespace headrace {
namespace {

constexpr int kVersion = 1;
// Redis serves one command at a time, so a long one would hold up every other client.
constexpr size_t kKeysInCommand = 512;
constexpr size_t kRoundBytes = kMiB;
// What a publisher that died has sent goes away by itself.
constexpr std::string_view kStagingSeconds = "3600";

struct Names {
  explicit Names(const RedisAddress& address)
      : meta(fmt::format("headrace:{{{}}}", address.name)),
        rows(meta + ":rows"),
        step(meta + ":step") {}

  std::string meta;
  std::string rows;
  std::string step;
};

std::string new_token() {
  std::random_device random;
  return to_hex(combine(random(), random()));
}

std::string encode_meta(EmbeddingOptions options) {
  options.min_count = 1;
  options.max_age = {};
  options.max_size = {};
  options.eviction = EmbeddingOptions().eviction;
  return to_text(
      {{"version", kVersion}, {"token", new_token()}, {"options", table_options_to_json(options)}});
}

// A field is a string's own bytes, or those of an int64.
class Fields {
 public:
  void add(Keys keys, size_t i) {
    keys.is_text() ? texts_.push_back(keys.text(i)) : numbers_.push_back(keys.number(i));
  }
  size_t size() const { return texts_.size() + numbers_.size(); }
  std::string_view operator[](size_t i) const {
    return texts_.empty() ? std::string_view(reinterpret_cast<const char*>(&numbers_[i]), 8)
                          : texts_[i];
  }

  /// Adds commands that together name every field, each followed by its record if there are any.
  void add_commands(std::string_view verb, std::string_view hash, std::vector<RedisCommand>& out,
                    std::span<const std::byte* const> records = {}, size_t record_bytes = 0) const {
    for (size_t i = 0, count = 0; i < size(); ++i) {
      if (!records.empty() && records[i] == nullptr) continue;
      if (count++ % kKeysInCommand == 0) out.push_back({verb, hash});
      out.back().push_back((*this)[i]);
      if (!records.empty())
        out.back().emplace_back(reinterpret_cast<const char*>(records[i]), record_bytes);
    }
  }

 private:
  std::vector<int64_t> numbers_;
  std::vector<std::string_view> texts_;
};

Fields fields_of(const KeyGroups& groups, size_t first, size_t count) {
  Fields fields;
  for (size_t i = first; i < first + count; ++i) fields.add(groups.keys, groups.groups[i].first);
  return fields;
}

class RedisBackend final : public Backend {
 public:
  RedisBackend(Context& context, const EmbeddingResources& resources,
               const std::optional<EmbeddingOptions>& options)
      : context_(context),
        connection_(RedisAddress(resources.backend), resources.timeout),
        names_(connection_.address()) {
    if (!options) return;
    if (tracks_usage(*options)) {
      fail<OptionError>(
          "min_count, max_age and max_size do not work in Redis. Train a table of this process "
          "with them, and publish it with copy_to.");
    }
    connection_.run({{"SET", names_.meta, encode_meta(*options), "NX"}});
    const std::string differs = differences(fetch_meta().second, *options);
    if (differs.empty()) return;
    fail<OptionError>(
        "{} holds a table with other options: {}. Join it with load, or name another.", shown(),
        differs);
  }

  bool is_shared() const override { return true; }

  std::optional<EmbeddingOptions> refresh() override {
    auto [meta, options] = fetch_meta();
    if (meta == meta_) return std::nullopt;
    if (format_ &&
        (options.dim != format_->options.dim || options.key_dtype != format_->options.key_dtype)) {
      fail<DataError>("{} now holds a table of dim {} with {} keys. Load it again.", shown(),
                      options.dim, options.key_dtype);
    }
    meta_ = std::move(meta);
    format_.emplace(options);
    return options;
  }

  uint64_t size() const override { return ask({{"HLEN", names_.rows}})[0].integer(); }
  Counters counters() const override {
    return {static_cast<uint64_t>(ask({{"GET", names_.step}})[0].integer())};
  }

  void read(Call& call, Keys keys, const Reader& reader) const override {
    for (size_t done = 0; done < keys.size(); done += keys_in_round()) {
      call.check_stop();
      const size_t count = std::min(keys_in_round(), keys.size() - done);
      Fields fields;
      for (size_t i = 0; i < count; ++i) fields.add(keys, done + i);
      Round round = fetch(fields);
      reader(done, count, [&](size_t first, std::span<const std::byte*> records) {
        std::copy_n(round.records.data() + (first - done), records.size(), records.begin());
      });
    }
  }

  void scan(Call& /*call*/, Scan& scan, RecordBlock& block) const override {
    block.kind = scan.kind;
    block.keys.clear();
    block.records.clear();
    scan.has_ended = scan.kind != RecordBlock::Kind::kRows;
    if (scan.has_ended) return;
    const uint64_t edition = hash_bytes(meta_);
    if (std::exchange(scan.edition, edition) != edition && scan.cursor != 0) {
      fail<IoError>("Another table was published at {} while it was read. Start again.", shown());
    }
    const std::string cursor = std::to_string(scan.cursor);
    const std::string count =
        std::to_string(std::min({scan.most_keys, 4 * kKeysInCommand, keys_in_round()}));
    const RedisReplies replies = ask({{"HSCAN", names_.rows, cursor, "COUNT", count}});
    const RedisValue pairs = replies[0][1];
    for (size_t i = 0; i < pairs.size(); i += 2) {
      add_key(pairs[i].text(), block.keys);
      const auto record = std::as_bytes(std::span(record_in(pairs[i + 1])));
      block.records.insert(block.records.end(), record.begin(), record.end());
    }
    scan.cursor = replies[0][0].integer();
    scan.has_ended = scan.cursor == 0;
  }

  void write(Call& call, const KeyGroups& groups, Absent absent, const Editor& editor) override {
    for (size_t done = 0; done < groups.size(); done += keys_in_round()) {
      const size_t count = std::min(keys_in_round(), groups.size() - done);
      const Fields fields = fields_of(groups, done, count);
      Round round = fetch(fields, true);
      std::vector<uint8_t> is_new(count);
      for (size_t i = 0; i < count && absent != Absent::kSkip; ++i) {
        is_new[i] = round.records[i] == nullptr;
        round.records[i] = &round.bytes[i * format_->bytes];
      }
      call.for_blocks(0, count, [&](size_t first, size_t size) {
        editor(done + first, std::span(round.records).subspan(first, size),
               std::span(is_new).subspan(first, size));
      });
      std::vector<RedisCommand> commands = {{"MULTI"}};
      fields.add_commands("HSET", names_.rows, commands, round.records, format_->bytes);
      commands.push_back({"EXEC"});
      // Records of this format must not reach a table that was published meanwhile.
      if (connection_.run(commands).back().is_nil()) refuse_as_republished();
    }
  }

  void remove(Call& /*call*/, const KeyGroups& groups) override {
    const Fields fields = fields_of(groups, 0, groups.size());
    std::vector<RedisCommand> commands;
    fields.add_commands("HDEL", names_.rows, commands);
    ask(std::move(commands));
  }

  void clear() override { ask({{"UNLINK", names_.rows}}); }
  void restore(Call& /*call*/, const KeyGroups& /*groups*/, const RecordBlock& /*block*/) override {
    HEADRACE_CHECK(!is_shared());
  }
  void set_counters(Counters counters) override {
    ask({{"SET", names_.step, std::to_string(counters.step)}});
  }
  uint64_t begin_step() override { return ask({{"INCR", names_.step}})[0].integer(); }
  void end_write(Call& /*call*/, bool /*was_step*/) override {}

  Reservation reserve(size_t bytes, std::string_view purpose) override {
    return context_.budget().reserve(bytes, purpose);
  }

 private:
  // Copied out of the replies, in which they need not be aligned.
  struct Round {
    std::vector<std::byte> bytes;
    std::vector<std::byte*> records;
  };

  std::string shown() const { return connection_.address().shown(); }
  size_t keys_in_round() const {
    return std::clamp<size_t>(kRoundBytes / format_->bytes, 1, 16384);
  }

  [[noreturn]] void refuse_as_republished() const {
    fail<Republished>("Another table was published at {} during the call. Call again.", shown());
  }

  std::pair<std::string, EmbeddingOptions> fetch_meta() {
    const RedisReplies replies = connection_.run({{"GET", names_.meta}});
    if (replies[0].is_nil()) {
      fail<IoError>(
          "There is no table at {}. Publish one with copy_to or a model's publish_tables, or make "
          "one with backend.",
          shown());
    }
    const Json meta = Json::parse(replies[0].text(), nullptr, false);
    if (!meta.is_object() || meta.value("version", Json()) != kVersion ||
        !meta.value("options", Json()).is_object()) {
      fail<SnapshotError>("{} is no table, or one from a newer Headrace. Upgrade it.", shown());
    }
    return {std::string(replies[0].text()), table_options_from_json(meta["options"])};
  }

  // Every publication has a token of its own. So if the last reply shows the one that is known,
  // all before it were of that table.
  RedisReplies ask(std::vector<RedisCommand> commands) const {
    commands.push_back({"GET", names_.meta});
    const std::scoped_lock lock(mutex_);
    RedisReplies replies = connection_.run(commands);
    if (replies.back().is_nil() || replies.back().text() != meta_) refuse_as_republished();
    return replies;
  }

  Round fetch(const Fields& fields, bool will_write = false) const {
    std::vector<RedisCommand> commands;
    if (will_write) commands = {{"UNWATCH"}, {"WATCH", names_.meta}};
    const size_t first = commands.size();
    fields.add_commands("HMGET", names_.rows, commands);
    const RedisReplies replies = ask(std::move(commands));
    Round round{std::vector<std::byte>(fields.size() * format_->bytes), {}};
    round.records.resize(fields.size());
    for (size_t i = 0; i < fields.size(); ++i) {
      const RedisValue value = replies[first + i / kKeysInCommand][i % kKeysInCommand];
      if (value.is_nil()) continue;
      round.records[i] = &round.bytes[i * format_->bytes];
      std::memcpy(round.records[i], record_in(value).data(), format_->bytes);
    }
    return round;
  }

  std::string_view record_in(RedisValue value) const {
    check_size("row", value.text().size(), value.text().size() == format_->bytes);
    return value.text();
  }

  void add_key(std::string_view field, KeyColumn& keys) const {
    const bool is_text = format_->key_type == KeyType::kString;
    check_size("key", field.size(), is_text ? field.size() <= kLongestKey : field.size() == 8);
    if (is_text) return keys.add(field);
    std::memcpy(&keys.numbers.emplace_back(), field.data(), field.size());
  }

  void check_size(std::string_view what, size_t size, bool is_right) const {
    if (is_right) return;
    fail<DataError>("{} holds a {} of {} bytes, which Headrace did not write. Publish it again.",
                    shown(), what, size);
  }

  Context& context_;
  mutable std::mutex mutex_;
  mutable RedisConnection connection_;
  Names names_;
  std::string meta_;
  std::optional<RecordFormat> format_;
};

// Returns how many of the rows were new.
int64_t stage(RedisConnection& connection, const std::string& staging, const RecordBlock& block) {
  std::vector<std::string_view> texts;
  const Keys keys = block.keys.view(texts);
  const size_t record_bytes = block.records.size() / keys.size();
  Fields fields;
  std::vector<const std::byte*> records(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    fields.add(keys, i);
    records[i] = &block.records[i * record_bytes];
  }
  std::vector<RedisCommand> commands = {{"MULTI"}};
  fields.add_commands("HSET", staging, commands, records, record_bytes);
  commands.push_back({"EXPIRE", staging, kStagingSeconds});
  commands.push_back({"EXEC"});
  const RedisReplies replies = connection.run(commands);
  int64_t added = 0;
  for (size_t i = 0; i + 1 < replies.back().size(); ++i) added += replies.back()[i].integer();
  return added;
}

void swap_in(RedisConnection& connection, const std::string& staging, int64_t rows,
             const std::string& meta, const std::string& step) {
  const Names names(connection.address());
  std::vector<RedisCommand> swap = {{"MULTI"}, {"UNLINK", names.rows}};
  if (rows > 0) swap.insert(swap.end(), {{"RENAME", staging, names.rows}, {"PERSIST", names.rows}});
  swap.insert(swap.end(), {{"SET", names.step, step}, {"SET", names.meta, meta}, {"EXEC"}});
  // A server that is short of memory may evict what has an expiry, and one that restarts forgets.
  if (connection.run({{"WATCH", staging}, {"HLEN", staging}})[1].integer() != rows ||
      connection.run(swap).back().is_nil()) {
    fail<IoError>(
        "{} lost rows while they were sent, and still has the table that it had. Give "
        "the server more memory, and call again.",
        connection.address().shown());
  }
}

}  // namespace

std::unique_ptr<Backend> make_redis_backend(Context& context, const EmbeddingResources& resources,
                                            const std::optional<EmbeddingOptions>& options) {
  return std::make_unique<RedisBackend>(context, resources, options);
}

void publish_in_redis(const std::string& uri, double timeout, const RecordFormat& format,
                      uint64_t step, const std::function<void(const TakeBlock&)>& scan) {
  RedisConnection connection(RedisAddress(uri), timeout);
  const Names names(connection.address());
  const std::string staging = fmt::format("{}:staging:{}", names.meta, new_token());
  int64_t added = 0;
  try {
    scan([&](const RecordBlock& block) { added += stage(connection, staging, block); });
    swap_in(connection, staging, added, encode_meta(format.options), std::to_string(step));
  } catch (const Error&) {
    try {
      // Briefly, since the server may be what failed.
      RedisConnection(connection.address(), timeout / 10).run({{"UNLINK", staging}});
    } catch (const IoError&) {  // NOLINT(bugprone-empty-catch): the rows expire.
    }
    throw;
  }
}

}  // namespace headrace
