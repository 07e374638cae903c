#include "comm/socket.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <memory>
#include <system_error>

#include "core/error.h"
#include "core/progress.h"
#include "core/text.h"

namespace headrace {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve(const Endpoint& endpoint) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status =
      getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &hints, &found);
  if (status != 0) fail<IoError>("{}", gai_strerror(status));
  return {found, freeaddrinfo};
}

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.number(), level, name, &value, sizeof value);
}

Descriptor open_socket(const addrinfo& address) {
  Descriptor made(socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (made) set_option(made, IPPROTO_TCP, TCP_NODELAY, 1);
  return made;
}

Descriptor try_to_listen(const Endpoint& endpoint) {
  const Addresses found = resolve(endpoint);
  Descriptor listener = open_socket(*found);
  if (listener) {
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  }
  if (!listener || bind(listener.number(), found->ai_addr, found->ai_addrlen) != 0 ||
      listen(listener.number(), SOMAXCONN) != 0) {
    fail<IoError>("{}", last_system_error());
  }
  return listener;
}

Endpoint to_endpoint(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{'0'};
  getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
              host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  std::string text = host.data();
  // How a socket for both families shows an IPv4 address.
  if (text.starts_with("::ffff:") && text.find('.') != std::string::npos) text.erase(0, 7);
  return {text, std::stoi(port.data())};
}

}  // namespace

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  const Descriptor old(std::exchange(number_, std::exchange(other.number_, -1)));
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

bool Descriptor::wait(short events, double seconds) const {
  pollfd watched{.fd = number_, .events = events};
  const Stopwatch clock;
  int ready = 0;
  do {
    const double left = std::max(seconds - clock.seconds(), 0.0);
    ready = poll(&watched, 1, static_cast<int>(left * 1000));
  } while (ready < 0 && errno == EINTR);
  return ready > 0;
}

std::optional<Endpoint> Endpoint::parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0) return std::nullopt;
  Endpoint endpoint{text.substr(0, colon)};
  const char* end = text.data() + text.size();
  const auto read = std::from_chars(text.data() + colon + 1, end, endpoint.port);
  if (read.ptr != end || endpoint.port < 1 || endpoint.port > 65535) return std::nullopt;
  if (endpoint.host.starts_with('[') && endpoint.host.ends_with(']')) {
    endpoint.host = endpoint.host.substr(1, endpoint.host.size() - 2);
  }
  return endpoint;
}

std::string Endpoint::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

Descriptor listen_on(const Endpoint& endpoint) {
  const bool is_any = endpoint.host.empty();
  try {
    return try_to_listen({is_any ? "::" : endpoint.host, endpoint.port});
  } catch (const IoError& error) {
    if (is_any) return listen_on({"0.0.0.0", endpoint.port});
    fail<IoError>("Cannot listen on {}: {}.", quote(endpoint.text()), error.what());
  }
}

Descriptor accept_from(const Descriptor& listener) {
  return Descriptor(accept4(listener.number(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

Descriptor connect_to(const Endpoint& endpoint, double seconds) {
  const Addresses found = resolve(endpoint);
  int error = 0;
  for (const addrinfo* address = found.get(); address != nullptr; address = address->ai_next) {
    Descriptor made = open_socket(*address);
    error = made && connect(made.number(), address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
      error = ETIMEDOUT;
      socklen_t size = sizeof error;
      if (made.wait(POLLOUT, seconds)) {
        getsockopt(made.number(), SOL_SOCKET, SO_ERROR, &error, &size);
      }
    }
    if (error == 0) return made;
  }
  fail<IoError>("{}", std::generic_category().message(error));
}

Endpoint own_end(const Descriptor& socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  getsockname(socket.number(), reinterpret_cast<sockaddr*>(&address), &size);
  return to_endpoint(reinterpret_cast<sockaddr*>(&address));
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

std::string address_of_interface(const std::string& name) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0)
    fail<IoError>("Cannot list the interfaces: {}.", last_system_error());
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<std::string> names;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
      if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != family) continue;
      if (each->ifa_name == name) return to_endpoint(each->ifa_addr).host;
      if (std::ranges::count(names, each->ifa_name) == 0) names.emplace_back(each->ifa_name);
    }
  }
  fail<OptionError>("network_interface is {}, but those of {} that have an address are {}.",
                    quote(name), host_name(), quote_list(names));
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string last_system_error() { return std::generic_category().message(errno); }

}  // namespace headrace
