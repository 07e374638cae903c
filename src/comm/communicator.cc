// Every call opens with a frame from each rank to each other one, which says what the call is and
// holds its data if that is small. Larger data then goes straight to its place, in bounded pieces.
#include "comm/communicator.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <thread>

#include "comm/connection.h"
#include "comm/device_communicator.h"
#include "core/budget.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/math.h"
#include "core/progress.h"
#include "core/text.h"

namespace headrace {
namespace {

using Bytes = std::span<const std::byte>;
using Room = std::span<std::byte>;

// What an exchange moves to or from all peers together. It stays in a core's cache, and ends often
// enough to show progress.
constexpr size_t kExchangeBytes = kMiB;
constexpr size_t kLeastPiece = 32 * kKiB;
constexpr size_t kFramesBytes = 256 * kKiB;
constexpr size_t kLeastInline = 2 * kKiB;

struct alignas(64) FrameHead {
  uint64_t digest = 0;  // Of the call's words, which are cut short here.
  uint64_t size = 0;
  bool has_failed = false;  // Then the data says why.
  std::array<char, 175> words{};
};

Bytes bytes_of(const std::string& text) { return std::as_bytes(std::span(text)); }

template <class T>
std::span<T> piece_of(std::span<T> bytes, size_t offset, size_t most) {
  offset = std::min(offset, bytes.size());
  return bytes.subspan(offset, std::min(most, bytes.size() - offset));
}

void copy_bytes(Bytes from, std::byte* to) {
  if (!from.empty() && from.data() != to) std::memcpy(to, from.data(), from.size());
}

Communicator::Place place_in(std::vector<std::string>& texts) {
  return [&texts](std::span<const size_t> sizes) {
    texts.resize(sizes.size());
    std::vector<Room> rooms;
    for (size_t rank = 0; rank < sizes.size(); ++rank) {
      texts[rank].resize(sizes[rank]);
      rooms.push_back(std::as_writable_bytes(std::span(texts[rank])));
    }
    return rooms;
  };
}

}  // namespace

class Communicator::Call {
 public:
  Call(Communicator& comm, std::string words, bool is_progress = true)
      : comm_(comm),
        member_(comm.connection_->member()),
        words_(comm.purpose_.empty() ? std::move(words) : words + " " + comm.purpose_),
        ranks_(comm.size()),
        is_progress_(is_progress) {
    if (!comm.connection_->is_in_this_process()) {
      fail<OptionError>("This process was forked from a worker, and only that can make {}.",
                        words_);
    }
    comm.has_passed_on_ = false;
    member_.begin(comm.channel_, words_);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  ~Call() {
    if (std::uncaught_exceptions() == exceptions_ || comm_.has_passed_on_) {
      member_.end(comm_.channel_);
    } else {
      member_.fail(fmt::format("Rank {} has failed amid {}.", comm_.rank(), words_), comm_.rank());
    }
  }

  size_t inline_bytes() const { return std::max(kLeastInline, kFramesBytes / ranks_ / 256 * 64); }
  size_t piece_bytes() const { return std::max(kLeastPiece, kExchangeBytes / ranks_ / 64 * 64); }

  /// Exchanges the frames. `parts` has what goes to each rank, or is empty.
  void open(std::span<const Bytes> parts) {
    trade_frames(parts, false);
    for (size_t rank = 0; rank < ranks_; ++rank) {
      if (!head(rank).has_failed) continue;
      comm_.has_passed_on_ = true;
      const Bytes reason = inline_part(rank);
      throw WorkerError({reinterpret_cast<const char*>(reason.data()), reason.size()});
    }
    for (size_t rank = 1; rank < ranks_; ++rank) {
      if (head(rank).digest != head(0).digest) refuse_mismatch();
    }
  }

  void pass_on_failure(const std::string& reason) {
    trade_frames(std::vector(ranks_, piece_of(bytes_of(reason), 0, inline_bytes())), true);
  }

  const FrameHead& head(size_t rank) { return *reinterpret_cast<FrameHead*>(frame(rank).data()); }
  Bytes inline_part(size_t rank) { return frame(rank).subspan(sizeof(FrameHead), head(rank).size); }

  void alltoall(std::span<const Bytes> parts, const Place& place) {
    open(parts);
    std::vector<size_t> sizes(ranks_);
    for (size_t rank = 0; rank < ranks_; ++rank) sizes[rank] = head(rank).size;
    std::vector<Room> rooms = place(sizes);
    std::vector<Bytes> large(parts.begin(), parts.end());
    copy_bytes(parts[comm_.rank()], rooms[comm_.rank()].data());
    for_peers([&](int peer) {
      if (parts[peer].size() <= inline_bytes()) large[peer] = {};
      if (sizes[peer] > inline_bytes()) return;
      copy_bytes(inline_part(peer), std::exchange(rooms[peer], {}).data());
    });
    transfer(large, rooms);
  }

  /// Every rank knows the sizes.
  void transfer(std::span<const Bytes> parts, std::span<const Room> rooms) {
    const size_t piece = 4 * piece_bytes();
    for (size_t offset = 0;; offset += piece) {
      for_peers([&](int peer) {
        send(peer, piece_of(parts[peer], offset, piece));
        receive(peer, piece_of(rooms[peer], offset, piece));
      });
      if (!exchange()) return;
    }
  }

  /// Rank r combines `shares[r]` of every rank into its `own`. If `gathers`, each then goes back
  /// into all ranks' shares, a piece behind, while it is still in the cache.
  void reduce(std::span<const Room> shares, TensorType type, Reduction reduction, std::byte* own,
              bool gathers) {
    const size_t piece = piece_bytes();
    comm_.staging_.resize(ranks_ * piece);
    std::vector<const std::byte*> terms(ranks_);
    for (size_t offset = 0;; offset += piece) {
      const Room mine = piece_of(shares[comm_.rank()], offset, piece);
      terms[comm_.rank()] = mine.data();
      for_peers([&](int peer) {
        const Room staged(&comm_.staging_[peer * piece], mine.size());
        terms[peer] = staged.data();
        send(peer, piece_of(shares[peer], offset, piece));
        receive(peer, staged);
        if (!gathers || offset == 0) return;
        send(peer, piece_of(shares[comm_.rank()], offset - piece, piece));
        receive(peer, piece_of(shares[peer], offset - piece, piece));
      });
      if (!exchange()) return;
      if (mine.empty()) continue;
      reduce_terms(type, reduction, terms, mine.size() / size_of(type), own + offset);
    }
  }

 private:
  // Each rank starts with another peer, so that they do not all write to the same one at once.
  template <class Visit>
  void for_peers(Visit visit) {
    for (int step = 1; step < comm_.size(); ++step) visit((comm_.rank() + step) % comm_.size());
  }

  // Those that have come, by rank, and then those that go.
  Room frame(size_t index) {
    const size_t bytes = sizeof(FrameHead) + inline_bytes();
    comm_.frames_.resize(2 * ranks_ * bytes + alignof(FrameHead));
    const auto address = reinterpret_cast<uintptr_t>(comm_.frames_.data());
    return {&comm_.frames_[round_up(address, alignof(FrameHead)) - address + index * bytes], bytes};
  }

  void trade_frames(std::span<const Bytes> parts, bool has_failed) {
    FrameHead own{.digest = hash_bytes(words_), .has_failed = has_failed};
    words_.copy(own.words.data(), own.words.size() - 1);
    const auto fill = [&](Room room, int peer) {
      const Bytes part = parts.empty() ? Bytes() : parts[peer];
      own.size = part.size();
      std::memcpy(room.data(), &own, sizeof own);
      if (part.size() > inline_bytes()) return room.first(sizeof own);
      copy_bytes(part, room.data() + sizeof own);
      return room.first(sizeof own + part.size());
    };
    fill(frame(comm_.rank()), comm_.rank());
    for_peers([&](int peer) {
      send(peer, fill(frame(ranks_ + peer), peer));
      receive(peer, frame(peer));
    });
    exchange();
  }

  void refuse_mismatch() {
    std::vector<std::string> calls(ranks_);
    for (size_t rank = 0; rank < ranks_; ++rank) {
      const auto& words = head(rank).words;
      calls[rank] = "called " + std::string(words.data(), strnlen(words.data(), words.size()));
    }
    member_.fail(fmt::format("The calls differ: {}. Every rank must make the same calls in the "
                             "same order.",
                             describe_ranks(calls)),
                 -1);
    member_.check(comm_.channel_);
  }

  void send(int peer, Bytes bytes) {
    if (!bytes.empty()) outgoing_.push_back({peer, bytes});
    comm_.bytes_sent_ += bytes.size();
  }

  void receive(int peer, Room room) {
    if (!room.empty()) incoming_.push_back({peer, room});
  }

  // Returns false if there was nothing to move.
  bool exchange() {
    if (outgoing_.empty() && incoming_.empty()) return false;
    comm_.connection_->exchange(comm_.channel_, outgoing_, incoming_);
    outgoing_.clear();
    incoming_.clear();
    if (is_progress_) member_.pulse();
    return true;
  }

  Communicator& comm_;
  Member& member_;
  const std::string words_;
  const size_t ranks_;
  const bool is_progress_;
  const int exceptions_ = std::uncaught_exceptions();
  std::vector<Outgoing> outgoing_;
  std::vector<Incoming> incoming_;
};

Communicator::Communicator() = default;
Communicator::Communicator(std::shared_ptr<Connection> connection, Channel channel,
                           const Topology& topology)
    : connection_(std::move(connection)), channel_(channel), topology_(topology) {}

Communicator::~Communicator() {
  // A forked child must leave NCCL alone.
  if (connection_ && !connection_->is_in_this_process()) std::ignore = on_device_.release();
}

void Communicator::allreduce(Elements values, Reduction reduction) {
  if (size() == 1) return;
  Call call(*this, fmt::format("allreduce ({} of {} {})", name_of(reduction), values.count,
                               name_of(values.type)));
  if (values.bytes().size() <= call.inline_bytes()) {
    call.open(std::vector<Bytes>(size(), values.bytes()));
    std::vector<const std::byte*> terms(size());
    for (int other = 0; other < size(); ++other) terms[other] = call.inline_part(other).data();
    return reduce_terms(values.type, reduction, terms, values.count, values.data);
  }
  call.open({});
  std::vector<Room> shares(size());
  const auto start = [&](int owner) {
    return values.data + share_start(values.count, size(), owner) * size_of(values.type);
  };
  for (int owner = 0; owner < size(); ++owner) shares[owner] = {start(owner), start(owner + 1)};
  call.reduce(shares, values.type, reduction, start(rank()), true);
}

void Communicator::allreduce(std::span<int64_t> values, Reduction reduction) {
  allreduce({reinterpret_cast<std::byte*>(values.data()), values.size(), TensorType::kInt64},
            reduction);
}

void Communicator::reducescatter(Elements values, std::span<const size_t> counts,
                                 Reduction reduction, std::byte* own) {
  if (size() == 1) return copy_bytes(values.bytes(), own);
  const uint64_t cut =
      hash_bytes({reinterpret_cast<const char*>(counts.data()), counts.size_bytes()});
  Call call(*this, fmt::format("reducescatter ({} of {} {}, cut {})", name_of(reduction),
                               values.count, name_of(values.type), to_hex(cut)));
  call.open({});
  std::vector<Room> shares;
  for (std::byte* next = values.data; const size_t count : counts) {
    next += shares.emplace_back(next, count * size_of(values.type)).size();
  }
  call.reduce(shares, values.type, reduction, own, false);
}

void Communicator::broadcast(std::span<std::byte> bytes, int root) {
  if (size() == 1) return;
  Call call(*this, fmt::format("broadcast ({} bytes from rank {})", bytes.size(), root));
  const bool is_root = rank() == root;
  if (bytes.size() <= call.inline_bytes()) {
    call.open(std::vector<Bytes>(size(), is_root ? bytes : Room()));
    return copy_bytes(call.inline_part(root), bytes.data());
  }
  call.open({});
  // Each other rank gets a share and passes it on, so the root sends everything only once.
  const auto share = [&](int owner) {
    const auto start = [&](size_t i) {
      return &bytes[0] + share_start(bytes.size(), size() - 1, i);
    };
    const size_t index = owner - (owner > root ? 1 : 0);
    return owner == root ? Room() : Room(start(index), start(index + 1));
  };
  for (const bool from_root : {true, false}) {
    std::vector<Bytes> parts(size());
    std::vector<Room> rooms(size());
    for (int peer = 0; peer < size(); ++peer) {
      if (from_root && is_root) parts[peer] = share(peer);
      if (from_root && peer == root) rooms[peer] = share(rank());
      if (from_root || is_root || peer == root) continue;
      parts[peer] = share(rank());
      rooms[peer] = share(peer);
    }
    call.transfer(parts, rooms);
  }
}

std::string Communicator::broadcast(std::string bytes, int root) {
  uint64_t length = bytes.size();
  broadcast(std::as_writable_bytes(std::span(&length, 1)), root);
  bytes.resize(length);
  broadcast(std::as_writable_bytes(std::span(bytes)), root);
  return bytes;
}

void Communicator::alltoall(std::span<const std::span<const std::byte>> parts, const Place& place) {
  if (size() == 1) return copy_bytes(parts[0], place(std::array{parts[0].size()})[0].data());
  Call(*this, "alltoall").alltoall(parts, place);
}

std::vector<Room> Communicator::alltoall(std::span<const Bytes> parts,
                                         std::vector<std::byte>& room) {
  std::vector<Room> rooms;
  alltoall(parts, [&](std::span<const size_t> sizes) {
    room.resize(std::max(room.size(), std::reduce(sizes.begin(), sizes.end())));
    for (std::byte* next = room.data(); const size_t size : sizes) {
      next += rooms.emplace_back(next, size).size();
    }
    return rooms;
  });
  return rooms;
}

std::vector<std::string> Communicator::alltoall(std::span<const std::string> parts) {
  std::vector<Bytes> views(parts.size());
  std::ranges::transform(parts, views.begin(), bytes_of);
  std::vector<std::string> received;
  alltoall(views, place_in(received));
  return received;
}

std::vector<std::string> Communicator::gather(const std::string& bytes, bool is_progress) {
  if (size() == 1) return {bytes};
  std::vector<std::string> received;
  Call(*this, "allgather", is_progress)
      .alltoall(std::vector(size(), bytes_of(bytes)), place_in(received));
  return received;
}

std::vector<std::string> Communicator::allgather(const std::string& bytes) {
  return gather(bytes, true);
}

std::vector<std::string> Communicator::poll(const std::string& bytes) {
  return gather(bytes, false);
}

bool Communicator::any(bool condition) {
  int64_t value = condition ? 1 : 0;
  allreduce({&value, 1}, Reduction::kMax);
  return value != 0;
}

void Communicator::barrier() {
  if (size() > 1) Call(*this, "barrier").open({});
}

DeviceCommunicator& Communicator::on_device(Device& device) {
  if (!on_device_) on_device_ = std::make_unique<DeviceCommunicator>(*this, device);
  if (&on_device_->device() == &device) return *on_device_;
  fail<OptionError>(
      "This worker shares tables on GPU {}, so none can be on GPU {}. Start a worker "
      "for each GPU.",
      on_device_->device().index(), device.index());
}

void Communicator::await(const std::string& words, bool is_start,
                         const std::function<bool()>& is_done) {
  Call call(*this, words, false);
  Member& member = connection_->member();
  // NCCL may deadlock unless all GPUs run the two channels' kernels in one order. So the tensors'
  // channel goes only when it has the turn on every rank, and otherwise gives it back.
  std::unique_lock turn(connection_->turn_on_gpu(), std::defer_lock);
  if (channel_ == Channel::kEngine) call.open({});
  poll_until([&] {
    member.check(channel_);
    const bool has_turn = turn.try_lock();
    if (channel_ == Channel::kEngine) return has_turn;
    call.open(std::vector<Bytes>(size(), std::as_bytes(std::span(&has_turn, 1))));
    for (int other = 0; other < size() && turn; ++other) {
      if (call.inline_part(other)[0] == std::byte{0}) turn.unlock();
    }
    return turn.owns_lock();
  });
  member.pulse();
  const Stopwatch clock;
  poll_until([&] {
    member.check(channel_);
    if (is_start && clock.seconds() < member.options().start_timeout) member.pulse();
    try {
      return is_done();
    } catch (const std::runtime_error& error) {
      member.fail_for_want_of_a_verdict(fmt::format("Rank {} has failed: {}", rank(), error.what()),
                                        rank());
      return false;
    }
  });
}

void poll_until(const std::function<bool()>& is_done) {
  for (const Stopwatch clock; !is_done();) {
    // So it is at most an eighth late.
    const std::chrono::duration<double> pause(std::min(clock.seconds() / 8, 0.005));
    pause.count() < 50e-6 ? std::this_thread::yield() : std::this_thread::sleep_for(pause);
  }
}

void Communicator::together(const std::string& purpose, const std::function<void()>& work) {
  if (size() == 1) return work();
  const std::scoped_lock turn(turn_);
  if (!purpose_.empty()) return work();
  const auto forget = [](Communicator* self) {
    self->purpose_.clear();
    self->has_passed_on_ = false;
  };
  const std::unique_ptr<Communicator, decltype(forget)> scope(this, forget);
  purpose_ = purpose;
  try {
    work();
  } catch (const std::exception& error) {
    if (has_passed_on_ || !connection_->is_in_this_process()) throw;
    const std::exception_ptr own = std::current_exception();
    const std::string reason = fmt::format("Rank {} has failed: {}", rank(), error.what());
    try {
      connection_->member().fail_unless_heard(channel_, reason);
      Call(*this, "the report of an error").pass_on_failure(reason);
    } catch (const WorkerError&) {
      std::rethrow_exception(own);
    }
    throw;
  }
}

void Communicator::check() const {
  if (!connection_) return;
  connection_->member().pulse();
  connection_->member().check(channel_);
}

}  // namespace headrace
