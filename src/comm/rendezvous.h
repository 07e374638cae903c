// How a worker finds its job's hub, whoever has started it. docs/workers.md has the rules.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "comm/hub.h"

namespace headrace {

/// All that it takes to reach a hub.
struct Ticket {
  Endpoint hub;
  std::string secret;
  bool is_launcher = false;  ///< Whether the hub runs in `headrace run`.

  std::string text() const { return hub.text() + " " + secret; }
  static std::optional<Ticket> parse(const std::string& text);
};

/// May throw, to end a wait. It is called every few hundredths of a second.
using Poll = std::function<void()>;

/// A link whose other side knows the secret. `find` is asked anew for each try, until `seconds`
/// have passed; `where` says where it looks. Throws WorkerError.
Link reach_hub(const std::function<std::optional<Ticket>()>& find, const std::string& where,
               double seconds, const Poll& poll);

/// That which `headrace run` has left in the environment, if it has.
std::optional<Ticket> launcher_ticket();

/// These talk to the launcher's hub, outside any job.
std::string fetch_task();
void hand_in(std::string_view result);

/// This worker's way to the hub. On rank 0 of another launcher's job, it is the hub's owner too.
class Rendezvous {
 public:
  /// Gives every rank the text of rank 0, for a transport that needs no hub to do so.
  using Broadcast = std::function<std::string(const std::string&)>;

  Rendezvous(const JobPlace& place, const JobOptions& options, const Broadcast& broadcast = {});
  /// For a hub that the caller runs.
  explicit Rendezvous(Ticket ticket) : ticket_(std::move(ticket)) {}
  ~Rendezvous() { withdraw(); }
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;

  Link connect(double seconds, const Poll& poll) const;
  bool has_launcher() const { return ticket_ && ticket_->is_launcher; }
  /// Removes the file through which the others found the hub.
  void withdraw();

 private:
  void open_hub(const JobPlace& place, const JobOptions& options);

  std::optional<Ticket> ticket_;
  std::string file_;
  std::unique_ptr<Hub> hub_;
};

}  // namespace headrace
