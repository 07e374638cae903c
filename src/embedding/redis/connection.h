// Pipelined commands to one Redis server.
#pragma once

#include <sys/types.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct redisContext;  // NOLINT(readability-identifier-naming)
struct redisReply;    // NOLINT(readability-identifier-naming)

namespace headrace {

/// redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]/NAME
struct RedisAddress {
  /// Throws an OptionError. Without a password, takes that in HEADRACE_REDIS_PASSWORD.
  explicit RedisAddress(std::string_view uri);

  /// Without the user and the password, for messages.
  std::string shown() const;

  std::string user;
  std::string password;
  std::string host;
  int port = 6379;
  int database = 0;
  std::string name;
};

/// A part of a reply, which must outlive it. A shape that is not expected is an IoError.
class RedisValue {
 public:
  explicit RedisValue(const redisReply* reply) : reply_(reply) {}

  bool is_nil() const;
  int64_t integer() const;
  std::string_view text() const;
  size_t size() const;
  RedisValue operator[](size_t i) const;

 private:
  const redisReply* reply_;
};

class RedisReplies {
 public:
  size_t size() const { return replies_.size(); }
  RedisValue operator[](size_t i) const { return RedisValue(replies_.at(i).get()); }
  RedisValue back() const { return (*this)[size() - 1]; }

 private:
  friend class RedisConnection;
  std::vector<std::shared_ptr<redisReply>> replies_;
};

using RedisCommand = std::vector<std::string_view>;

/// One thread at a time. It connects when it is used: also after an error, or in a forked child.
class RedisConnection {
 public:
  RedisConnection(RedisAddress address, double timeout)
      : address_(std::move(address)), timeout_(timeout) {}

  const RedisAddress& address() const { return address_; }

  /// Sends all, and then reads their replies. Throws an IoError if one is an error, or if the
  /// server is silent for longer than the timeout.
  RedisReplies run(std::span<const RedisCommand> commands);
  RedisReplies run(const std::initializer_list<RedisCommand>& commands) {
    return run(std::span(commands.begin(), commands.size()));
  }

 private:
  bool is_open() const;
  void connect();
  RedisReplies exchange(std::span<const RedisCommand> commands);
  [[noreturn]] void give_up(const std::string& reason);

  RedisAddress address_;
  double timeout_;
  std::shared_ptr<redisContext> context_;
  pid_t owner_ = 0;
};

}  // namespace headrace
