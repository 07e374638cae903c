#include "comm/rendezvous.h"

#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "core/error.h"
#include "core/hash.h"
#include "core/machine.h"
#include "core/progress.h"
#include "core/text.h"
#include "storage/file_system.h"

namespace headrace {
namespace {

constexpr double kSecondsToConnect = 5;
constexpr size_t kShortestSecret = 16;
constexpr std::string_view kWayOut =
    "Set HEADRACE_RENDEZVOUS to a host:port of rank 0 and HEADRACE_SECRET to random text, the same "
    "on every worker.";

// What the workers of one job have in common, and no other job that runs beside it.
constexpr const char* kJobVariables[] = {
    "MASTER_ADDR",
    "MASTER_PORT",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "OMPI_MCA_orte_precondition_transports",
    "HOROVOD_GLOO_RENDEZVOUS_ADDR",
    "HOROVOD_GLOO_RENDEZVOUS_PORT",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
};

bool is_local(const JobPlace& place) { return place.local_workers == place.workers; }

std::string private_folder(const JobPlace& place) {
  const std::string folder = is_local(place) ? fmt::format("/tmp/headrace-{}", geteuid())
                                             : join_path(variable("HOME"), ".headrace");
  mkdir(folder.c_str(), S_IRWXU);
  struct stat found = {};
  if (lstat(folder.c_str(), &found) == 0 && S_ISDIR(found.st_mode) && found.st_uid == geteuid() &&
      (found.st_mode & (S_IRWXG | S_IRWXO)) == 0) {
    return folder;
  }
  fail<IoError>("Workers meet through {}, which must be a folder that only you can read. {}",
                quote(folder), kWayOut);
}

std::string ticket_file(const JobPlace& place) {
  std::string job;
  for (const char* name : kJobVariables) job += variable(name);
  if (job.empty() && !is_local(place)) {
    fail<OptionError>(
        "The environment says that this is rank {} of {}, but not where the others are. {} To work "
        "alone, set workers to 1.",
        place.rank, place.workers, kWayOut);
  }
  if (job.empty()) job = std::to_string(getppid());
  return join_path(private_folder(place), "job-" + to_hex(hash_bytes(job)));
}

std::optional<Ticket> read_ticket(const std::string& path) try {
  const auto files = local_file_system();
  files->list(path.substr(0, path.rfind('/')));  // Or NFS would remember that it was missing.
  return Ticket::parse(read_whole(*files->open(path)));
} catch (const IoError&) {
  return std::nullopt;
}

std::optional<Ticket> stated_ticket() {
  const std::string secret = variable("HEADRACE_SECRET");
  std::string address = variable("HEADRACE_RENDEZVOUS");
  if (address.empty() && secret.empty()) return std::nullopt;
  std::optional<Endpoint> hub = Endpoint::parse(address);
  if (address.empty()) {
    // The port itself belongs to PyTorch.
    hub = Endpoint::parse(variable("MASTER_ADDR") + ":" + variable("MASTER_PORT"));
    if (!hub) return std::nullopt;
    ++hub->port;
  }
  if (!hub) fail<OptionError>("HEADRACE_RENDEZVOUS is {}, but must be host:port.", quote(address));
  if (secret.size() < kShortestSecret) {
    fail<OptionError>(
        "HEADRACE_SECRET must be at least {} random characters, the same on every worker.",
        kShortestSecret);
  }
  return Ticket{*hub, secret};
}

Link greet(const Ticket& ticket, const Poll& poll) {
  Link link(connect_to(ticket.hub, kSecondsToConnect), ticket.secret, Link::Side::kWorker);
  for (const Stopwatch clock; !link.is_trusted();) {
    if (link.is_refused()) fail<IoError>("What listens there does not know this job's secret");
    if (link.has_ended() || clock.seconds() > kSecondsToConnect) fail<IoError>("No answer");
    poll();
    link.socket().wait(link.events(), kTickSeconds);
    link.pump();
  }
  return link;
}

Link reach_launcher() {
  if (!launcher_ticket()) fail<OptionError>("No launcher has started this process.");
  return reach_hub(launcher_ticket, "", job_options_from_environment().timeout, [] {});
}

Message ask(Link& link, const Message& message) {
  const double timeout = job_options_from_environment().timeout;
  link.send(message);
  for (Stopwatch silence; !link.has_ended() && silence.seconds() < timeout;) {
    if (link.socket().wait(link.events(), kTickSeconds)) silence = {};
    link.pump();
    if (auto answer = link.take()) return std::move(*answer);
  }
  fail<WorkerError>("The launcher does not answer.");
}

}  // namespace

std::optional<Ticket> Ticket::parse(const std::string& text) {
  const size_t space = text.find(' ');
  const auto hub = Endpoint::parse(text.substr(0, space));
  if (!hub || space == std::string::npos) return std::nullopt;
  return Ticket{*hub, text.substr(space + 1)};
}

Link reach_hub(const std::function<std::optional<Ticket>()>& find, const std::string& where,
               double seconds, const Poll& poll) {
  std::string problem = fmt::format(
      "Rank 0 has not written {}. If the hosts do not share that "
      "folder: {}",
      quote(where), kWayOut);
  for (const Stopwatch clock; clock.seconds() < seconds;) {
    poll();
    if (const std::optional<Ticket> ticket = find()) {
      try {
        return greet(*ticket, poll);
      } catch (const IoError& error) {
        problem = fmt::format("{} cannot be reached at {}: {}.",
                              ticket->is_launcher ? "The launcher" : "Rank 0", ticket->hub.text(),
                              error.what());
        // A launcher listens before it starts any worker, so waiting would not help.
        if (ticket->is_launcher) fail<WorkerError>("{}", problem);
      }
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(kTickSeconds));
  }
  fail<WorkerError>("The job did not start within {:.3g} s. {}", seconds, problem);
}

std::optional<Ticket> launcher_ticket() {
  std::optional<Ticket> ticket = Ticket::parse(variable("HEADRACE_LAUNCHER"));
  if (ticket) ticket->is_launcher = true;
  return ticket;
}

std::string fetch_task() {
  Link link = reach_launcher();
  std::string task;
  for (bool has_more = true; has_more;) {
    const std::string piece =
        ask(link, {.kind = Message::Kind::kTask, .numbers = {std::ssize(task)}}).text(0);
    has_more = piece.size() == kPieceBytes;
    task += piece;
  }
  return task;
}

void hand_in(std::string_view result) {
  Link link = reach_launcher();
  const int rank = job_from_environment().rank;
  for (size_t offset = 0; offset < result.size(); offset += kPieceBytes) {
    ask(link,
        {Message::Kind::kResult, rank, {}, {std::string(result.substr(offset, kPieceBytes))}});
  }
}

Rendezvous::Rendezvous(const JobPlace& place, const JobOptions& options, const Broadcast& broadcast)
    : ticket_(launcher_ticket()) {
  if (ticket_) return;
  ticket_ = stated_ticket();
  const bool is_stated = ticket_.has_value();
  if (!is_stated && !broadcast) file_ = ticket_file(place);
  if (place.rank == 0) open_hub(place, options);
  if (!is_stated && broadcast) ticket_ = Ticket::parse(broadcast(hub_ ? ticket_->text() : ""));
  if (file_.empty() || !hub_) return;
  const auto files = local_file_system();
  files->remove(file_);
  const std::string text = ticket_->text();
  files->create(file_)->write_at(0, std::as_bytes(std::span(text)));
}

void Rendezvous::open_hub(const JobPlace& place, const JobOptions& options) {
  Endpoint own{.port = ticket_ ? ticket_->hub.port : 0};
  if (ticket_ && is_loopback(ticket_->hub.host)) {
    own.host = ticket_->hub.host;
  } else if (is_local(place) && (!ticket_ || ticket_->hub.host == "localhost")) {
    own.host = kLoopback;
  } else if (!options.network_interface.empty()) {
    own.host = address_of_interface(options.network_interface);
  } else if (is_local(place)) {
    own.host = ticket_->hub.host;
  }
  Descriptor listener = listen_on(own);
  if (!ticket_) {
    ticket_ = {{own.host.empty() ? host_name() : own.host, own_end(listener).port}, make_secret()};
  }
  hub_ = std::make_unique<Hub>(std::move(listener), ticket_->secret, place.workers, options);
}

Link Rendezvous::connect(double seconds, const Poll& poll) const {
  // The file may be one that a killed job has left, until rank 0 replaces it.
  return reach_hub([&] { return ticket_ ? ticket_ : read_ticket(file_); }, file_, seconds, poll);
}

void Rendezvous::withdraw() {
  if (hub_ && !file_.empty()) unlink(std::exchange(file_, {}).c_str());
}

}  // namespace headrace
