#include "comm/deputy.h"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <csignal>

#include "comm/worker_process.h"
#include "core/error.h"
#include "core/progress.h"

namespace headrace {
namespace {

// After a failure, a worker gets this long to save and to raise its own error, and as long again
// to end. The scheduler may be waiting to start the job anew.
constexpr double kSecondsToReport = 3;

std::vector<WorkerSlot> slots_on(std::span<const std::string> hosts) {
  std::vector<WorkerSlot> slots;
  for (const std::string& host : hosts) slots.push_back({host});
  number_slots(slots);
  return slots;
}

class Deputy {
 public:
  Deputy(const Launch& job, const Ticket& ticket, int rank)
      : job_(job),
        ticket_(ticket),
        rank_(rank),
        link_(reach_hub([&] { return ticket; }, "", job.options.timeout, [] {})) {}

  DeputyOutcome finish() {
    WakingClock clock;
    while (!is_over()) {
      report();
      wait();
      const double seconds = clock.lap();
      listen(seconds);
      if (job_.stop_signal() != 0) fail_with("The job was stopped.", -1);
      if (!outcome_.failure.empty()) end_worker(seconds);
    }
    for (WorkerOutput& output : outputs_) output.finish();
    return outcome_;
  }

 private:
  bool is_running() { return worker_ && !worker_->exit(); }

  bool is_over() {
    if (is_running()) return false;
    // Rank 0's deputy keeps the hub, to which the others are still handing their errors.
    return have_all_ended_ || link_.has_ended() || since_failure_ > 3 * kSecondsToReport;
  }

  void report() {
    const auto exit = worker_ ? worker_->exit() : std::nullopt;
    const bool has_ended = exit || (!worker_ && !outcome_.failure.empty());
    if (is_asking_ || (has_ended == has_told_end_ && since_asking_.seconds() < 4 * kTickSeconds))
      return;
    link_.send({Message::Kind::kAttend,
                rank_,
                {has_ended, has_ended && (!exit || exit->status != 0), !worker_},
                {host_name(), exit ? exit->how : "was stopped"}});
    is_asking_ = true;
    has_told_end_ = has_ended;
    since_asking_ = {};
  }

  void wait() {
    std::vector<pollfd> watched = {
        {link_.has_ended() ? -1 : link_.socket().number(), link_.events()}};
    for (const WorkerOutput& output : outputs_) watched.push_back({output.descriptor(), POLLIN});
    poll(watched.data(), watched.size(), static_cast<int>(kTickSeconds * 1000));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (watched[i + 1].revents != 0) outputs_[i].drain();
    }
  }

  void listen(double seconds) {
    silence_ = link_.pump() ? 0 : silence_ + seconds;
    while (const auto answer = link_.take()) {
      is_asking_ = false;
      outcome_.is_duplicate = answer->number(0) != 0;
      have_all_ended_ = answer->number(1) != 0;
      if (!answer->text(0).empty()) fail_with(answer->text(0), answer->rank);
      const bool may_start = !worker_ && !outcome_.is_duplicate && outcome_.failure.empty();
      if (may_start && answer->texts.size() > 1) start(std::span(answer->texts).subspan(1));
    }
    if (!have_all_ended_ && (link_.has_ended() || silence_ > job_.options.timeout))
      fail_with("The task of rank 0 is lost.", 0);
  }

  void start(std::span<const std::string> hosts) {
    Variables variables = worker_variables(job_, ticket_, 0);
    const Variables own = place_variables(slots_on(hosts), rank_);
    // Last, since the shared ones clear those of any launcher further out.
    std::ranges::copy_if(own, std::back_inserter(variables), [&](const auto& each) {
      return std::ranges::count(job_.variables, each.first, &Variables::value_type::first) == 0;
    });
    worker_.emplace(WorkerCommand{job_.command, variables}, job_.options);
    for (int stream = 0; stream < 2; ++stream) {
      outputs_.emplace_back(std::move(worker_->output()[stream]), rank_, stream, job_.options,
                            job_.sink, true);
    }
  }

  void fail_with(const std::string& reason, int culprit) {
    if (!outcome_.failure.empty()) return;
    outcome_.failure = reason;
    outcome_.culprit = culprit;
  }

  void end_worker(double seconds) {
    const double before = std::exchange(since_failure_, since_failure_ + seconds);
    const double term_at = job_.stop_signal() != 0 ? 0 : kSecondsToReport;
    if (!is_running()) return;
    if (before <= term_at && since_failure_ > term_at) worker_->signal(SIGTERM);
    if (since_failure_ > term_at + kSecondsToReport) worker_->signal(SIGKILL);
  }

  const Launch& job_;
  const Ticket& ticket_;
  const int rank_;
  Link link_;
  std::optional<WorkerProcess> worker_;
  std::vector<WorkerOutput> outputs_;
  DeputyOutcome outcome_;
  Stopwatch since_asking_;
  double silence_ = 0;
  double since_failure_ = 0;
  bool is_asking_ = false;
  bool has_told_end_ = false;
  bool have_all_ended_ = false;
};

}  // namespace

DeputyOutcome launch_as_deputy(const Launch& job, const Ticket& ticket, int rank) {
  try {
    return Deputy(job, ticket, rank).finish();
  } catch (const WorkerError& error) {
    return {fmt::format("Rank {} cannot reach the task of rank 0. {}", rank, error.what()), 0};
  }
}

}  // namespace headrace
