// TCP sockets that never block, and are not inherited by other programs.
#pragma once

#include <optional>
#include <string>
#include <utility>

namespace headrace {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int number() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

  /// Waits at most that long for any of poll's `events`, or for an error.
  bool wait(short events, double seconds) const;

 private:
  int number_;
};

struct Endpoint {
  std::string host;
  int port = 0;

  /// Reads host:port or [address]:port.
  static std::optional<Endpoint> parse(const std::string& text);
  std::string text() const;
};

constexpr const char* kLoopback = "127.0.0.1";

/// An empty host means every interface, and port 0 any that is free. Throws IoError.
Descriptor listen_on(const Endpoint& endpoint);
/// Nothing, if no connection waits.
Descriptor accept_from(const Descriptor& listener);
/// Throws IoError with the bare reason.
Descriptor connect_to(const Endpoint& endpoint, double seconds);

/// This side of a socket, as a numeric address.
Endpoint own_end(const Descriptor& socket);

bool is_loopback(const std::string& address);
/// Throws an OptionError if there is no such interface.
std::string address_of_interface(const std::string& name);
std::string host_name();

/// The words for `errno`.
std::string last_system_error();

}  // namespace headrace
