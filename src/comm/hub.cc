#include "comm/hub.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>

#include "core/error.h"

namespace headrace {
namespace {

using Kind = Message::Kind;

constexpr double kSecondsForStrangers = 10;
constexpr size_t kMostStrangers = 256;
// The launcher can say how a process ended, so it gets this long to speak first.
constexpr double kSecondsForLauncher = 0.2;
constexpr std::string_view kAlone =
    "For a learner or a loader that only some ranks use, set workers to 1.";

Message failure_message(int rank, std::string reason) {
  return {.kind = Kind::kFailure, .rank = rank, .texts = {std::move(reason)}};
}

}  // namespace

double WakingClock::lap() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  const double before = std::exchange(last_, std::chrono::duration<double>(now).count());
  return before == 0 ? 0 : std::min(last_ - before, 5 * kTickSeconds);
}

Hub::Hub(Descriptor listener, std::string secret, int workers, JobOptions options,
         std::string_view task)
    : listener_(std::move(listener)),
      secret_(std::move(secret)),
      workers_(workers),
      options_(std::move(options)),
      task_(task),
      exits_(workers),
      seated_hosts_(workers),
      results_(workers),
      thread_([this] { serve(); }) {}

Hub::~Hub() {
  std::unique_lock lock(mutex_);
  is_closing_ = true;
  lock.unlock();
  shutdown(listener_.number(), SHUT_RDWR);  // Wakes the thread.
  thread_.join();
}

void Hub::note_exit(int rank, const std::string& how, bool has_failed) {
  const std::scoped_lock lock(mutex_);
  exits_[rank] = how;
  // Its last words say more than its status.
  watch_guests(0);
  if (has_failed) declare({rank, fmt::format("Rank {} {}.", rank, how)});
}

std::optional<JobFailure> Hub::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

bool Hub::has_had_members() const {
  const std::scoped_lock lock(mutex_);
  return has_had_members_;
}

std::vector<std::string> Hub::take_results() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(results_, std::vector<std::string>(workers_));
}

void Hub::serve() {
  WakingClock clock;
  for (std::unique_lock lock(mutex_); !is_closing_;) {
    std::vector<pollfd> watched = {{listener_.number(), POLLIN}};
    for (const Guest& guest : guests_) {
      if (guest.link.has_ended()) continue;
      watched.push_back({guest.link.socket().number(), guest.link.events()});
    }
    lock.unlock();
    poll(watched.data(), watched.size(), static_cast<int>(kTickSeconds * 1000));
    lock.lock();
    const double seconds = clock.lap();
    admit();
    watch_guests(seconds);
    waited_to_begin_ += seconds;
    begin_if_complete();
    watch_for_stalls(seconds);
  }
}

void Hub::admit() {
  const auto is_stranger = [](const Guest& guest) { return !guest.link.is_trusted(); };
  for (size_t i = 0; i < kMostStrangers / 4; ++i) {
    Descriptor socket = accept_from(listener_);
    if (!socket) return;
    if (std::cmp_greater_equal(std::ranges::count_if(guests_, is_stranger),
                               kMostStrangers + workers_)) {
      guests_.erase(std::ranges::find_if(guests_, is_stranger));
    }
    guests_.push_back({Link(std::move(socket), secret_, Link::Side::kHub)});
  }
}

void Hub::watch_guests(double seconds) {
  for (Guest& guest : guests_) {
    const bool had_ended = guest.link.has_ended();
    const bool is_heard = guest.link.pump() && guest.link.is_trusted();
    guest.silence = is_heard || had_ended != guest.link.has_ended() ? 0 : guest.silence + seconds;
    while (auto message = guest.link.take()) hear(guest, std::move(*message));
  }
  guests_.remove_if([&](const Guest& guest) {
    const bool has_ended = guest.link.has_ended();
    if (!guest.link.is_trusted()) return has_ended || guest.silence > kSecondsForStrangers;
    if (guest.seat && exits_[*guest.seat].empty() &&
        (has_ended || guest.silence > options_.timeout)) {
      exits_[*guest.seat] = "was lost";
      declare({*guest.seat, fmt::format("The task of rank {} (on {}) is lost.", *guest.seat,
                                        seated_hosts_[*guest.seat])});
    }
    if (guest.role != Guest::Role::kMember) return has_ended;
    if (guest.silence < (has_ended ? kSecondsForLauncher : options_.timeout)) return false;
    const std::string who = fmt::format("Rank {} ({})", guest.rank, guest.whereabouts);
    declare({guest.rank,
             has_ended
                 ? who + " has ended without a word: it crashed or was killed."
                 : fmt::format("{} has been silent for {:.3g} s: it is stopped, or its host or "
                               "network is down.",
                               who, options_.timeout),
             !has_ended});
    return true;
  });
}

void Hub::hear(Guest& guest, Message message) {
  const bool is_member = guest.role == Guest::Role::kMember;
  if (message.kind == Kind::kJoin && guest.role == Guest::Role::kUnknown) {
    register_worker(guest, message);
  } else if (message.kind == Kind::kTask) {
    const size_t offset = std::min<size_t>(message.number(0), task_.size());
    guest.link.send(
        {.kind = Kind::kTask, .texts = {std::string(task_.substr(offset, kPieceBytes))}});
  } else if (message.kind == Kind::kResult && message.rank >= 0 && message.rank < workers_) {
    results_[message.rank] += message.text(0);
    guest.link.send({.kind = Kind::kResult});
  } else if (message.kind == Kind::kAttend && message.rank >= 0 && message.rank < workers_) {
    attend(guest, message);
  } else if (message.kind == Kind::kShare && is_member) {
    guest.shared = std::move(message.texts);
    guest.shared->resize(workers_);
    pass_on_shares();
  } else if (message.kind == Kind::kBeat && is_member) {
    const WorkerStatus status{message.number(0), message.number(1) != 0, message.text(0)};
    const WorkerStatus before = std::exchange(statuses_[guest.rank], status);
    if (before.pulse != status.pulse || (status.is_blocked && !before.is_blocked)) stillness_ = 0;
    guest.link.send({.kind = Kind::kBeat});
  } else if (message.kind == Kind::kFailure && is_member) {
    declare({message.rank, message.text(0)});
  } else if (message.kind == Kind::kLeave && is_member) {
    message.rank = guest.rank;
    tell(Guest::Role::kMember, message);
    statuses_[guest.rank] = {.has_left = true};
    stillness_ = 0;  // The others may not have said yet that their call has ended.
    guest.role = Guest::Role::kUnknown;
  }
}

void Hub::register_worker(Guest& guest, const Message& message) {
  const auto refuse = [&](const std::string& reason) {
    guest.link.send(failure_message(-1, reason));
  };
  if (failure_) return refuse(failure_->reason);
  if (message.number(0) != workers_ || message.rank < 0 || message.rank >= workers_) {
    return refuse(fmt::format("This is rank {} of {}, but the job has {} workers.", message.rank,
                              message.number(0), workers_));
  }
  has_had_members_ = true;
  if (message.text(0) != HEADRACE_VERSION) {
    declare({message.rank,
             fmt::format("Rank {} ({}) has Headrace {}, but the job has {}. "
                         "Install the same release on every host.",
                         message.rank, message.text(1), message.text(0), HEADRACE_VERSION)});
    return refuse(failure_->reason);
  }
  for (const Guest& other : guests_) {
    if (other.role == Guest::Role::kUnknown || other.rank != message.rank) continue;
    if (other.link.has_ended()) continue;
    return refuse(
        fmt::format("Rank {} is taken ({}). For a process that a worker starts, set workers to 1.",
                    message.rank, other.whereabouts));
  }
  if (std::ranges::count(guests_, Guest::Role::kWaiting, &Guest::role) == 0) waited_to_begin_ = 0;
  guest.role = Guest::Role::kWaiting;
  guest.rank = message.rank;
  guest.whereabouts = message.text(1);
}

void Hub::attend(Guest& guest, const Message& message) {
  const int rank = message.rank;
  if (seated_hosts_[rank].empty()) {
    guest.seat = rank;
    seated_hosts_[rank] = message.text(0).empty() ? "?" : message.text(0);
  }
  if (guest.seat && message.number(0) != 0) exits_[rank] = message.text(1);
  if (guest.seat && message.number(1) != 0)
    declare({rank, fmt::format("Rank {} {}.", rank, message.text(1))});
  // After a failure, nobody waits for the ranks that have no deputy yet.
  bool have_all_ended = true;
  for (int each = 0; each < workers_; ++each)
    have_all_ended &= !exits_[each].empty() || (failure_ && seated_hosts_[each].empty());
  Message answer =
      failure_ ? failure_message(failure_->rank, failure_->reason) : failure_message(-1, "");
  answer.kind = Kind::kAttend;
  answer.numbers = {!guest.seat, have_all_ended};
  if (message.number(2) != 0 && std::ranges::count(seated_hosts_, "") == 0)
    answer.texts.insert(answer.texts.end(), seated_hosts_.begin(), seated_hosts_.end());
  guest.link.send(answer);
}

bool Hub::has_deputies() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(guests_, [](const Guest& guest) { return guest.seat.has_value(); });
}

std::vector<Hub::Guest*> Hub::by_rank(Guest::Role role) {
  std::vector<Guest*> found(workers_);
  for (Guest& guest : guests_) {
    if (guest.role == role) found[guest.rank] = &guest;
  }
  return found;
}

void Hub::begin_if_complete() {
  if (failure_ || std::ranges::count(guests_, Guest::Role::kWaiting, &Guest::role) == 0) return;
  const std::vector<Guest*> waiting = by_rank(Guest::Role::kWaiting);
  std::vector<int> missing;
  std::string shared_address;
  for (int rank = 0; rank < workers_; ++rank) {
    if (waiting[rank] != nullptr) {
      const std::string address = own_end(waiting[rank]->link.socket()).host;
      if (!is_loopback(address)) shared_address = address;
      continue;
    }
    missing.push_back(rank);
    if (exits_[rank].empty()) continue;
    return declare(
        {rank, fmt::format("Rank {} {} before it joined. {}", rank, exits_[rank], kAlone)});
  }
  if (!missing.empty()) {
    if (waited_to_begin_ < options_.start_timeout) return;
    return declare(
        {missing[0], fmt::format("Of {} workers, {} did not join within {:.3g} s. If "
                                 "they are only slow, raise HEADRACE_START_TIMEOUT "
                                 "(--start-timeout). {}",
                                 workers_, name_ranks(missing), options_.start_timeout, kAlone)});
  }
  statuses_.assign(workers_, {});
  for (Guest* guest : waiting) {
    guest->role = Guest::Role::kMember;
    guest->silence = 0;
    // Those on the hub's own host must listen where the others have reached it.
    guest->link.send({.kind = Kind::kWelcome, .texts = {shared_address}});
  }
}

void Hub::pass_on_shares() {
  const std::vector<Guest*> members = by_rank(Guest::Role::kMember);
  const auto has_shared = [](const Guest* guest) { return guest != nullptr && guest->shared; };
  if (!std::ranges::all_of(members, has_shared)) return;
  for (Guest* to : members) {
    Message answer{.kind = Kind::kShare};
    for (const Guest* from : members) answer.texts.push_back((*from->shared)[to->rank]);
    to->link.send(answer);
  }
  for (Guest* guest : members) guest->shared.reset();
}

void Hub::watch_for_stalls(double seconds) {
  stillness_ += seconds;
  const auto stall = failure_ ? std::nullopt : find_stall(statuses_, stillness_, options_);
  const bool has_warned = std::exchange(has_warned_, stall.has_value());
  if (!stall) return;
  // A worker that is about to count as silent explains the stall better.
  const auto is_quiet = [&](const Guest& guest) {
    return guest.role == Guest::Role::kMember && guest.silence > options_.timeout / 2;
  };
  if (stall->is_fatal) {
    if (std::ranges::none_of(guests_, is_quiet)) declare({stall->culprit, stall->text});
    return;
  }
  const std::vector<Guest*> members = by_rank(Guest::Role::kMember);
  const auto first = std::ranges::find_if(members, [](Guest* guest) { return guest != nullptr; });
  if (has_warned || first == members.end()) return;
  (*first)->link.send({.kind = Kind::kWarning, .texts = {stall->text}});
}

void Hub::declare(const JobFailure& failure) {
  if (failure_) return;
  failure_ = failure;
  for (const auto role : {Guest::Role::kWaiting, Guest::Role::kMember}) {
    tell(role, failure_message(failure.rank, failure.reason));
  }
}

void Hub::tell(Guest::Role role, const Message& message) {
  for (Guest& guest : guests_) {
    if (guest.role == role) guest.link.send(message);
  }
}

}  // namespace headrace
