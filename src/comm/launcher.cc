#include "comm/launcher.h"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <limits>

#include "comm/rendezvous.h"
#include "comm/worker_process.h"
#include "core/error.h"
#include "core/machine.h"
#include "core/options.h"
#include "core/progress.h"
#include "core/text.h"

namespace headrace {
namespace {

// After a failure, members get time to raise their own errors, and then all get time to save.
constexpr double kSecondsToReport = 3;
constexpr double kSecondsToEnd = 20;
constexpr int kTickMilliseconds = 10;
constexpr size_t kLastWordsBytes = 2000;

std::vector<std::string> mpirun_words(const Launch& job, const std::vector<WorkerSlot>& slots,
                                      const Variables& variables) {
  std::vector<std::string> hosts;
  for (const WorkerSlot& slot : slots) {
    if (slot.local_rank > 0) continue;
    hosts.push_back(fmt::format("{}:{}", slot.is_local ? "localhost" : slot.host, slot.local_size));
  }
  std::vector<std::string> words = {"mpirun",
                                    "--allow-run-as-root",
                                    "--tag-output",
                                    "--bind-to",
                                    "none",
                                    "--map-by",
                                    "slot",
                                    "-np",
                                    std::to_string(slots.size()),
                                    "-H",
                                    fmt::to_string(fmt::join(hosts, ","))};
  for (const auto& [name, value] : variables) {
    if (!value.empty()) words.insert(words.end(), {"-x", name});
  }
  words.insert(words.end(), {"-x", "PATH"});
  for (const std::string& word : split(job.options.mpi_args, ' ')) {
    if (!word.empty()) words.push_back(word);
  }
  words.insert(words.end(), job.command.begin(), job.command.end());
  return words;
}

// One start of all the workers.
class Attempt {
 public:
  Attempt(const Launch& job, const std::vector<WorkerSlot>& slots, int restarts)
      : job_(job), slots_(slots), restarts_(restarts), last_words_(slots.size()) {
    const bool is_local = std::ranges::all_of(slots, &WorkerSlot::is_local);
    const std::string& interface = job.options.network_interface;
    address_ = is_local ? kLoopback : interface.empty() ? "" : address_of_interface(interface);
    Descriptor listener = listen_on({address_});
    ticket_ = {{address_, own_end(listener).port}, make_secret()};
    hub_.emplace(std::move(listener), ticket_.secret, slots.size(), job.options, job.task);
    if (uses_mpi()) {
      const Variables variables = job_variables(host_name());
      start(-1, {mpirun_words(job, slots, variables), variables});
    }
    for (int rank = 0; !uses_mpi() && std::cmp_less(rank, slots.size()); ++rank) start_rank(rank);
  }

  LaunchOutcome finish() {
    while (std::ranges::count(has_ended_, false) > 0) {
      pass_on_output();
      note_exits();
      end_workers_in_time();
    }
    for (WorkerOutput& output : outputs_) output.finish();
    LaunchOutcome outcome{.was_stopped = was_stopped_, .results = hub_->take_results()};
    for (size_t rank = 0; rank < slots_.size(); ++rank) {
      outcome.statuses.push_back(workers_[uses_mpi() ? 0 : rank].exit()->status);
    }
    if (std::ranges::all_of(outcome.statuses, std::logical_not())) return outcome;
    const JobFailure failure =
        hub_->failure().value_or(JobFailure{.reason = "mpirun " + workers_[0].exit()->how + "."});
    outcome.failure = failure.reason;
    outcome.culprit = failure.rank < std::ssize(slots_) ? failure.rank : -1;
    if (outcome.culprit >= 0 && !last_words_[outcome.culprit].empty() && !was_stopped_ &&
        outcome.statuses[outcome.culprit] > 128) {
      job_.sink(1, last_words_[outcome.culprit]);
    }
    return outcome;
  }

 private:
  bool uses_mpi() const { return job_.options.transport == "mpi"; }

  // `any_address` is for a hub that listens on all of them.
  Variables job_variables(std::string_view any_address) const {
    Ticket ticket = ticket_;
    if (address_.empty()) ticket.hub.host = any_address;
    return worker_variables(job_, ticket, restarts_);
  }

  void start_rank(int rank) {
    const WorkerSlot& slot = slots_[rank];
    WorkerCommand command{job_.command, place_variables(slots_, rank),
                          job_.shows_only_first && rank == 0, slot.is_local ? "" : slot.host};
    const Variables shared =
        job_variables(slot.is_local ? kLoopback : WorkerProcess::kLauncherAddress);
    command.variables.insert(command.variables.begin(), shared.begin(), shared.end());
    if (job_.options.verbose) job_.sink(1, fmt::format("Starting rank {} on {}.", rank, slot.host));
    start(rank, command);
  }

  void start(int rank, const WorkerCommand& command) {
    WorkerProcess& worker = workers_.emplace_back(command, job_.options);
    has_ended_.push_back(false);
    LineSink sink = job_.sink;
    if (job_.shows_only_first && rank > 0) {
      sink = [&words = last_words_[rank]](int, std::string_view line) {
        words = line.substr(0, kLastWordsBytes);
      };
    }
    for (int stream = 0; stream < 2; ++stream) {
      outputs_.emplace_back(std::move(worker.output()[stream]), rank, stream, job_.options, sink,
                            restarts_ > 0);
    }
  }

  void pass_on_output() {
    std::vector<pollfd> watched;
    watched.reserve(outputs_.size());
    for (const WorkerOutput& output : outputs_) watched.push_back({output.descriptor(), POLLIN});
    poll(watched.data(), watched.size(), kTickMilliseconds);
    for (size_t i = 0; i < watched.size(); ++i) {
      if (watched[i].revents != 0) outputs_[i].drain();
    }
  }

  void note_exits() {
    for (size_t rank = 0; rank < workers_.size(); ++rank) {
      workers_[rank].feed();
      const std::optional<WorkerExit>& exit = workers_[rank].exit();
      if (!exit || has_ended_[rank]) continue;
      has_ended_[rank] = true;
      if (!uses_mpi()) hub_->note_exit(static_cast<int>(rank), exit->how, exit->status != 0);
    }
  }

  void end_workers_in_time() {
    if (const int number = was_stopped_ ? 0 : job_.stop_signal()) {
      was_stopped_ = true;
      signal_all(number);
    }
    if (const auto failure = has_failed_ ? std::nullopt : hub_->failure()) {
      has_failed_ = true;
      if (failure->is_silent && !uses_mpi()) workers_[failure->rank].signal(SIGKILL);
      if (!was_stopped_)
        term_at_ = clock_.seconds() + (hub_->has_had_members() ? kSecondsToReport : 0.2);
    }
    if (clock_.seconds() >= term_at_) signal_all(SIGTERM);
    if (clock_.seconds() >= kill_at_) signal_all(SIGKILL);
  }

  void signal_all(int number) {
    for (WorkerProcess& worker : workers_) worker.signal(number);
    term_at_ = kNever;
    kill_at_ = std::min(kill_at_, clock_.seconds() + kSecondsToEnd);
  }

  static constexpr double kNever = std::numeric_limits<double>::infinity();

  const Launch& job_;
  const std::vector<WorkerSlot>& slots_;
  const int restarts_;
  std::string address_;
  Ticket ticket_;
  std::optional<Hub> hub_;
  std::vector<std::string> last_words_;
  std::deque<WorkerProcess> workers_;
  std::vector<bool> has_ended_;
  std::vector<WorkerOutput> outputs_;
  Stopwatch clock_;
  double term_at_ = kNever;
  double kill_at_ = kNever;
  bool has_failed_ = false;
  bool was_stopped_ = false;
};

}  // namespace

Variables place_variables(const std::vector<WorkerSlot>& slots, int rank) {
  const WorkerSlot& slot = slots[rank];
  const auto is_alike = [&](const WorkerSlot& other) {
    return other.local_rank == slot.local_rank;
  };
  const auto text = [](auto number) { return std::to_string(number); };
  Variables variables = {
      {"HEADRACE_RANK", text(rank)},
      {"HEADRACE_WORKERS", text(slots.size())},
      {"HEADRACE_LOCAL_WORKERS", text(slot.local_size)},
      {"HEADRACE_HOST", slot.host},
      // Scripts read these.
      {"HOROVOD_RANK", text(rank)},
      {"HOROVOD_SIZE", text(slots.size())},
      {"HOROVOD_LOCAL_RANK", text(slot.local_rank)},
      {"HOROVOD_LOCAL_SIZE", text(slot.local_size)},
      {"HOROVOD_CROSS_RANK", text(std::count_if(slots.begin(), slots.begin() + rank, is_alike))},
      {"HOROVOD_CROSS_SIZE", text(std::ranges::count_if(slots, is_alike))},
      {"HOROVOD_HOSTNAME", slot.host},
  };
  // Or each worker's framework would take every core.
  if (slot.is_local && slot.local_size > 1 && variable("OMP_NUM_THREADS").empty()) {
    variables.emplace_back("OMP_NUM_THREADS", text(std::max(usable_cores() / slot.local_size, 1)));
  }
  return variables;
}

Variables worker_variables(const Launch& job, const Ticket& ticket, int restarts) {
  // Those of a launcher further out would count for more than ours.
  Variables variables = {{"RANK", ""},
                         {"WORLD_SIZE", ""},
                         {"HEADRACE_RANK", ""},
                         {"HOROVOD_RANK", ""},
                         {"HEADRACE_HOST", ""}};
  std::ranges::copy(to_variables(job.options), std::back_inserter(variables));
  variables.insert(variables.end(), {{"HEADRACE_LAUNCHER", ticket.text()},
                                     {"HEADRACE_RESTARTS", std::to_string(restarts)},
                                     {"PYTHONUNBUFFERED", "1"}});
  variables.insert(variables.end(), job.variables.begin(), job.variables.end());
  return variables;
}

LaunchOutcome launch(const Launch& job) {
  check_options(job.options);
  const std::vector<WorkerSlot> slots = assign_slots(job.options);
  const LaunchOptions& options = job.options;
  if (options.transport == "mpi" && (options.ssh_port || !options.ssh_identity_file.empty() ||
                                     !options.output_filename.empty())) {
    fail<OptionError>("mpirun has flags of its own for ssh and for output. Put those in mpi_args.");
  }
  Launch own = job;
  // Carries an elastic State from one attempt to the next, if the user has named no folder for it.
  std::optional<GuardedFolder> folder;
  if (options.max_restarts > 0 && options.checkpoint.empty() && slots[0].is_local) {
    own.options.checkpoint = folder.emplace().path();
  }
  for (int restarts = 0;; ++restarts) {
    LaunchOutcome outcome = Attempt(own, slots, restarts).finish();
    if (outcome.failure.empty() || outcome.was_stopped || outcome.is_wrong_call() ||
        restarts == options.max_restarts) {
      return outcome;
    }
    job.sink(1, fmt::format("Warning: {} Starting all workers again ({} of {}).",
                            printable(outcome.failure), restarts + 1, options.max_restarts));
  }
}

}  // namespace headrace
