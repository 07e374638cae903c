#include "embedding/redis/connection.h"

#include <fcntl.h>
#include <hiredis/hiredis.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "core/error.h"
#include "core/pipe_signal.h"
#include "core/text.h"

namespace headrace {
namespace {

// The URI is left out, since it may hold a password.
[[noreturn]] void refuse_uri(std::string_view problem) {
  fail<OptionError>("A Redis URI {}. Write it as redis://[[user]:password@]host[:port][/db]/name.",
                    problem);
}

int number_in(std::string_view text, int most, std::string_view problem) {
  int number = -1;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  if (result.ptr != text.data() + text.size() || number < 0 || number > most) refuse_uri(problem);
  return number;
}

const redisReply* find_error(const redisReply* reply) {
  if (reply->type == REDIS_REPLY_ERROR) return reply;
  for (size_t i = 0; reply->type == REDIS_REPLY_ARRAY && i < reply->elements; ++i) {
    if (reply->element[i]->type == REDIS_REPLY_ERROR) return reply->element[i];
  }
  return nullptr;
}

void expect(bool condition) {
  if (condition) return;
  fail<IoError>(
      "Redis gave an answer of the wrong shape. Is another program using the table's keys?");
}

}  // namespace

RedisAddress::RedisAddress(std::string_view uri) {
  constexpr std::string_view kScheme = "redis://";
  if (uri.starts_with("rediss://")) refuse_uri("asks for TLS, which is not supported");
  if (!uri.starts_with(kScheme)) refuse_uri("is needed for backend");
  uri.remove_prefix(kScheme.size());
  if (const size_t at = uri.rfind('@'); at != std::string_view::npos) {
    const size_t colon = uri.find(':');
    if (colon > at) refuse_uri("has no colon before its password");
    user = percent_decoded(uri.substr(0, colon));
    password = percent_decoded(uri.substr(colon + 1, at - colon - 1));
    uri.remove_prefix(at + 1);
  } else if (const char* variable = std::getenv("HEADRACE_REDIS_PASSWORD")) {
    password = variable;
  }
  const std::vector<std::string> parts = split(uri, '/');
  if (parts.size() < 2 || parts.size() > 3 || parts.back().empty()) refuse_uri("names no table");
  name = parts.back();
  if (name.find_first_of("?#{}") != std::string::npos) refuse_uri("holds ?, # or a brace");
  if (parts.size() == 3) database = number_in(parts[1], 1 << 30, "has no number for its database");
  host = parts[0];
  if (const size_t colon = host.rfind(':'); colon != std::string::npos && !host.ends_with(']')) {
    port = number_in(std::string_view(host).substr(colon + 1), 65535, "has a wrong port");
    host.erase(colon);
  }
  if (host.empty()) refuse_uri("names no host");
}

std::string RedisAddress::shown() const {
  return quote(fmt::format("redis://{}:{}/{}{}", host, port,
                           database == 0 ? "" : fmt::format("{}/", database), name));
}

bool RedisValue::is_nil() const { return reply_->type == REDIS_REPLY_NIL; }

int64_t RedisValue::integer() const {
  if (reply_->type == REDIS_REPLY_INTEGER || is_nil()) return reply_->integer;
  int64_t number = 0;
  expect(std::from_chars(text().data(), text().data() + text().size(), number).ec == std::errc());
  return number;
}

std::string_view RedisValue::text() const {
  expect(reply_->type == REDIS_REPLY_STRING);
  return {reply_->str, reply_->len};
}

size_t RedisValue::size() const {
  expect(reply_->type == REDIS_REPLY_ARRAY);
  return reply_->elements;
}

RedisValue RedisValue::operator[](size_t i) const {
  expect(i < size());
  return RedisValue(reply_->element[i]);
}

// Between calls the server has nothing to say, unless it is that it has hung up.
bool RedisConnection::is_open() const {
  if (!context_ || owner_ != getpid()) return false;
  pollfd socket{.fd = context_->fd, .events = POLLIN};
  return poll(&socket, 1, 0) <= 0;
}

void RedisConnection::connect() {
  const auto microseconds = std::llround(timeout_ * 1e6);
  const timeval limit{microseconds / 1'000'000, microseconds % 1'000'000};
  const std::string& host = address_.host;
  const std::string bare = host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
  context_.reset(redisConnectWithTimeout(bare.c_str(), address_.port, limit), redisFree);
  owner_ = getpid();
  if (!context_) throw std::bad_alloc();
  if (context_->err != 0 || redisSetTimeout(context_.get(), limit) != REDIS_OK) {
    give_up(fmt::format("{}. Check that the server runs, and its host and port", context_->errstr));
  }
  fcntl(context_->fd, F_SETFD, FD_CLOEXEC);
  const std::string database = std::to_string(address_.database);
  std::vector<RedisCommand> commands;
  if (!address_.password.empty()) {
    commands.push_back({"AUTH", address_.password});
    if (!address_.user.empty()) commands[0].insert(commands[0].begin() + 1, address_.user);
  }
  if (address_.database != 0) commands.push_back({"SELECT", database});
  exchange(commands);
}

RedisReplies RedisConnection::run(std::span<const RedisCommand> commands) {
  const PipeSignalGuard guard;
  if (!is_open()) connect();
  return exchange(commands);
}

RedisReplies RedisConnection::exchange(std::span<const RedisCommand> commands) {
  std::vector<const char*> starts;
  std::vector<size_t> sizes;
  for (const RedisCommand& command : commands) {
    starts.clear();
    sizes.clear();
    for (const std::string_view word : command) {
      starts.push_back(word.empty() ? "" : word.data());
      sizes.push_back(word.size());
    }
    if (redisAppendCommandArgv(context_.get(), static_cast<int>(command.size()), starts.data(),
                               sizes.data()) != REDIS_OK) {
      give_up(context_->errstr);
    }
  }
  RedisReplies replies;
  for (size_t i = 0; i < commands.size(); ++i) {
    void* reply = nullptr;
    if (redisGetReply(context_.get(), &reply) != REDIS_OK) {
      const bool is_late = errno == EAGAIN && context_->err != REDIS_ERR_EOF;
      give_up(is_late
                  ? fmt::format("it gave no answer for {} s. Check the server, or raise timeout",
                                timeout_)
                  : fmt::format("{}. Check the server, and call again", context_->errstr));
    }
    const auto& kept =
        replies.replies_.emplace_back(static_cast<redisReply*>(reply), freeReplyObject);
    if (const redisReply* error = find_error(kept.get())) {
      std::string text(error->str, error->len);
      while (text.ends_with('.')) text.pop_back();
      const bool is_login = text.starts_with("NOAUTH") || text.starts_with("WRONGPASS");
      give_up(text +
              (is_login ? ". Give the password in the URI or in HEADRACE_REDIS_PASSWORD" : ""));
    }
  }
  return replies;
}

// Replies may still be on their way, so the connection cannot be used again.
void RedisConnection::give_up(const std::string& reason) {
  context_.reset();
  fail<IoError>("Cannot use {}: {}.", address_.shown(), printable(reason));
}

}  // namespace headrace
