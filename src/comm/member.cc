#include "comm/member.h"

#include <unistd.h>

#include <algorithm>

#include "core/error.h"
#include "core/progress.h"
#include "core/text.h"

namespace headrace {
namespace {

using Kind = Message::Kind;

constexpr double kSecondsToBeHeard = 2;

}  // namespace

Member::Member(const Rendezvous& rendezvous, const JobPlace& place, const JobOptions& options,
               const Poll& poll)
    : rank_(place.rank),
      options_(options),
      has_launcher_(rendezvous.has_launcher()),
      hub_name_(has_launcher_ ? "The launcher" : "Rank 0"),
      link_(rendezvous.connect(options.start_timeout, poll)) {
  address_ = options.network_interface.empty() ? own_end(link_.socket()).host
                                               : address_of_interface(options.network_interface);
  link_.send({Kind::kJoin,
              rank_,
              {place.workers},
              {HEADRACE_VERSION, fmt::format("process {} on {}", getpid(), host_name())}});
  std::optional<Message> answer;
  // The hub knows who is missing, so it gets to speak first.
  for (const Stopwatch clock; !(answer = link_.take());) {
    if (link_.has_ended() || clock.seconds() > options.start_timeout + kSecondsToBeHeard) {
      headrace::fail<WorkerError>("The job did not start. {} has ended or fallen silent.",
                                  hub_name_);
    }
    poll();
    link_.socket().wait(link_.events(), kTickSeconds);
    link_.pump();
  }
  if (answer->kind != Kind::kWelcome) {
    headrace::fail<WorkerError>("The job did not start. {}", answer->text(0));
  }
  if (is_loopback(address_) && !answer->text(0).empty()) address_ = answer->text(0);
  thread_ = std::thread([this] { serve(); });
}

std::vector<std::string> Member::share(std::vector<std::string> texts) {
  std::unique_lock lock(mutex_);
  link_.send({.kind = Kind::kShare, .texts = std::move(texts)});
  changed_.wait(lock, [&] { return shared_ || has_failed_ || !left_.empty(); });
  if (shared_) return *std::exchange(shared_, {});
  headrace::fail<WorkerError>(
      "The job did not start. {}",
      has_failed_ ? failure_ : fmt::format("Rank {} left.", left_.begin()->first));
}

void Member::on_end(std::function<void()> abort) {
  const std::scoped_lock lock(mutex_);
  abort_ = std::move(abort);
}

void Member::begin(Channel channel, std::string call) {
  std::unique_lock lock(mutex_);
  Calls& calls = calls_[static_cast<size_t>(channel)];
  calls.current = std::move(call);
  calls.seconds = 0;
  watch_calls(0);
  lock.unlock();
  check(channel);
}

void Member::end(Channel channel) {
  const std::scoped_lock lock(mutex_);
  Calls& calls = calls_[static_cast<size_t>(channel)];
  calls = {.ended = calls.ended + 1};
}

void Member::set_pending(std::string calls, bool is_awaited) {
  const std::scoped_lock lock(mutex_);
  pending_ = std::move(calls);
  is_awaited_ = is_awaited;
}

void Member::fail(const std::string& reason, int culprit) {
  const std::scoped_lock lock(mutex_);
  report(reason, culprit);
}

void Member::fail_unless_heard(Channel channel, std::string reason) {
  const std::scoped_lock lock(mutex_);
  calls_[static_cast<size_t>(channel)].overdue = std::move(reason);
}

void Member::fail_for_want_of_a_verdict(const std::string& reason, int culprit) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::duration<double>(kSecondsToBeHeard),
                    [&] { return has_failed_.load(); });
  report(reason, culprit);
}

void Member::check(Channel channel) const {
  if (!has_failed_) return;
  const std::scoped_lock lock(mutex_);
  const std::string& call = channel == Channel::kTensors && !pending_.empty()
                                ? pending_
                                : calls_[static_cast<size_t>(channel)].current;
  if (call.empty()) throw WorkerError(failure_);
  headrace::fail<WorkerError>("{} This ends {} on rank {}.", failure_, call, rank_);
}

void Member::leave() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_leaving_, true)) return;
  set_failure("This worker has left the job.");
  link_.send({.kind = Kind::kLeave, .numbers = {calls_[0].ended, calls_[1].ended}});
  lock.unlock();
  thread_.join();
}

void Member::serve() {
  WakingClock clock;
  const double beat_seconds = std::min(options_.timeout / 10, 1.0);
  double since_beat = beat_seconds;
  // Until the hub has passed on that this worker leaves, its going would look like a crash.
  double left_to_linger = kSecondsToBeHeard;
  std::unique_lock lock(mutex_);
  while (!is_leaving_ || (!left_.contains(rank_) && !link_.has_ended() && left_to_linger > 0)) {
    const short events = link_.events();
    if (link_.has_ended()) {
      changed_.wait_for(lock, std::chrono::duration<double>(kTickSeconds));
    } else {
      lock.unlock();
      link_.socket().wait(events, kTickSeconds);
      lock.lock();
    }
    const double seconds = clock.lap();
    const bool is_heard = link_.pump();
    while (auto message = link_.take()) hear(std::move(*message));
    watch_calls(seconds);
    watch_hub(seconds, is_heard);
    if (is_leaving_) left_to_linger -= hub_silence_ > options_.timeout ? left_to_linger : seconds;
    since_beat += seconds;
    if (since_beat >= beat_seconds && !is_leaving_) {
      since_beat = 0;
      beat();
    }
  }
}

void Member::hear(Message message) {
  if (message.kind == Kind::kShare) shared_ = std::move(message.texts);
  if (message.kind == Kind::kFailure) set_failure(message.text(0));
  if (message.kind == Kind::kWarning) Progress(false, {}).warn(message.text(0));
  if (message.kind == Kind::kLeave) left_[message.rank] = {message.number(0), message.number(1)};
  if (message.kind != Kind::kBeat) changed_.notify_all();
}

void Member::watch_hub(double seconds, bool is_heard) {
  hub_silence_ = is_heard ? 0 : hub_silence_ + seconds;
  // Rank 0 takes its hub along. What is left of the others' last call then has a deadline here.
  if (left_.contains(0) && link_.has_ended() && !has_launcher_) {
    const bool is_in_call = !calls_[0].current.empty() || !calls_[1].current.empty();
    if (!is_in_call || std::exchange(pulse_seen_, pulse_.load()) != pulse_) hub_silence_ = 0;
    if (hub_silence_ > options_.timeout) set_failure("No more data comes from the other ranks.");
  } else if (link_.has_ended()) {
    set_failure(hub_name_ + " has ended without a word: it crashed or was killed.");
  } else if (hub_silence_ > options_.timeout) {
    set_failure(fmt::format(
        "{} has been silent for {:.3g} s: it is stopped, or its host or the network is down.",
        hub_name_, options_.timeout));
  }
}

void Member::watch_calls(double seconds) {
  for (size_t channel = 0; channel < kChannels; ++channel) {
    Calls& calls = calls_[channel];
    if (calls.current.empty()) continue;
    calls.seconds += seconds;
    if (!calls.overdue.empty() && calls.seconds > kSecondsToBeHeard) report(calls.overdue, rank_);
    for (const auto& [rank, ended] : left_) {
      if (ended[channel] > calls.ended) continue;
      report(fmt::format("Rank {} has left the job without making a call that rank {} waits in. "
                         "Every rank must make the same calls.",
                         rank, rank_),
             rank);
    }
  }
}

void Member::beat() {
  const std::string& engine = calls_[static_cast<size_t>(Channel::kEngine)].current;
  const std::string waits =
      engine.empty() || pending_.empty() ? engine + pending_ : engine + " and " + pending_;
  link_.send({.numbers = {pulse_, !engine.empty() || is_awaited_ ? 1 : 0}, .texts = {waits}});
}

void Member::set_failure(const std::string& reason) {
  if (has_failed_) return;
  failure_ = reason;
  has_failed_ = true;
  if (abort_) abort_();
  changed_.notify_all();
}

void Member::report(const std::string& reason, int culprit) {
  if (!has_failed_) link_.send({.kind = Kind::kFailure, .rank = culprit, .texts = {reason}});
  set_failure(reason);
}

}  // namespace headrace
