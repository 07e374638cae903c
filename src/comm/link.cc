#include "comm/link.h"

#include <poll.h>
#include <sodium.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "core/bytes.h"
#include "core/hash.h"

namespace headrace {
namespace {

constexpr std::string_view kMagic = "headrace hub 1\n";
constexpr size_t kGreetingBytes = kMagic.size() + 32;
// Whatever the peer, one pump returns soon.
constexpr int kMostReads = 64;

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

unsigned char* room_at(std::string& text, size_t offset) {
  return reinterpret_cast<unsigned char*>(text.data() + offset);
}

std::string random_bytes(size_t count) {
  HEADRACE_CHECK(sodium_init() >= 0);
  std::string bytes(count, '\0');
  randombytes_buf(bytes.data(), count);
  return bytes;
}

std::array<unsigned char, crypto_secretbox_NONCEBYTES> nonce_of(bool from_hub, uint64_t number) {
  std::array<unsigned char, crypto_secretbox_NONCEBYTES> nonce{};
  std::memcpy(nonce.data(), &number, sizeof number);
  nonce.back() = from_hub ? 1 : 0;
  return nonce;
}

Message decode(std::string_view plain) {
  ByteReader in(plain, "A message");
  return {in.get<Message::Kind>(), in.get<int>(), in.get_vector<int64_t>(),
          in.get_vector<std::string>()};
}

}  // namespace

std::string make_secret() {
  const std::string bytes = random_bytes(32);
  std::string secret;
  for (ByteReader in(bytes, ""); !in.at_end();) secret += to_hex(in.get<uint64_t>());
  return secret;
}

Link::Link(Descriptor socket, std::string secret, Side side)
    : socket_(std::move(socket)),
      secret_(std::move(secret)),
      side_(side),
      greeting_(std::string(kMagic) + random_bytes(kGreetingBytes - kMagic.size())),
      out_(greeting_) {
  write();
}

short Link::events() const { return out_.empty() ? POLLIN : POLLIN | POLLOUT; }

void Link::send(const Message& message) {
  ByteWriter out;
  out.put(message.kind);
  out.put(message.rank);
  out.put(message.numbers);
  out.put(message.texts);
  if (!key_) return unsealed_.push_back(out.bytes());
  seal(out.bytes());
  write();
}

void Link::seal(const std::string& plain) {
  const uint64_t size = plain.size() + crypto_secretbox_MACBYTES;
  out_.append(reinterpret_cast<const char*>(&size), sizeof size);
  out_.resize(out_.size() + size);
  crypto_secretbox_easy(room_at(out_, out_.size() - size), bytes_of(plain), plain.size(),
                        nonce_of(side_ == Side::kHub, sent_++).data(), key_->data());
}

void Link::unseal() {
  if (!key_ && in_.size() >= kGreetingBytes) {
    const std::string other = in_.substr(0, kGreetingBytes);
    in_.erase(0, kGreetingBytes);
    is_refused_ = !other.starts_with(kMagic);
    const std::string seed =
        (side_ == Side::kHub ? greeting_ + other : other + greeting_) + secret_;
    crypto_generichash(key_.emplace().data(), 32, bytes_of(seed), seed.size(), nullptr, 0);
    // An empty first frame proves the secret, so a stranger can never ask for much memory.
    seal("");
    for (const std::string& plain : std::exchange(unsealed_, {})) seal(plain);
  }
  for (uint64_t size = 0; key_ && !is_refused_ && in_.size() >= sizeof size;) {
    std::memcpy(&size, in_.data(), sizeof size);
    is_refused_ =
        is_trusted() ? size <= crypto_secretbox_MACBYTES : size != crypto_secretbox_MACBYTES;
    if (is_refused_ || in_.size() - sizeof size < size) break;
    std::string plain(size - crypto_secretbox_MACBYTES, '\0');
    is_refused_ = crypto_secretbox_open_easy(room_at(plain, 0), bytes_of(in_) + sizeof size, size,
                                             nonce_of(side_ != Side::kHub, received_).data(),
                                             key_->data()) != 0;
    if (is_refused_) break;
    in_.erase(0, sizeof size + size);
    try {
      if (received_++ > 0) arrived_.push_back(decode(plain));
    } catch (const Error&) {
      is_refused_ = true;
    }
  }
  has_ended_ = has_ended_ || is_refused_;
}

// A failed write ends nothing, since the peer's last words may still wait to be read.
void Link::write() {
  while (written_ < out_.size()) {
    const ssize_t count =
        ::send(socket_.number(), out_.data() + written_, out_.size() - written_, MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    written_ = count < 0 ? out_.size() : written_ + count;
  }
  out_.clear();
  written_ = 0;
}

bool Link::pump() {
  std::array<char, 65536> buffer;
  int reads = 0;
  for (; !has_ended_ && reads < kMostReads; ++reads) {
    const ssize_t count = recv(socket_.number(), buffer.data(), buffer.size(), 0);
    if (count <= 0) {
      has_ended_ = count == 0 || (errno != EAGAIN && errno != EINTR);
      break;
    }
    in_.append(buffer.data(), count);
    unseal();
  }
  write();
  return reads > 0;
}

std::optional<Message> Link::take() {
  if (arrived_.empty()) return std::nullopt;
  Message first = std::move(arrived_.front());
  arrived_.erase(arrived_.begin());
  return first;
}

}  // namespace headrace
