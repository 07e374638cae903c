// Starting workers, and what those that Python has started ask of their launcher.
#include <csignal>
#include <thread>

#include "bindings.h"
#include "call.h"
#include "comm/deputy.h"
#include "core/error.h"
#include "core/options.h"
#include "core/progress.h"

namespace headrace::python {
namespace {

LaunchOptions launch_options(const nb::dict& keywords) {
  Json given = options_to_json(job_options_from_environment());
  given.update(to_json(keywords));
  return options_from_json<LaunchOptions>(given);
}

Launch describe_launch(const nb::dict& keywords, const nb::list& command,
                       const nb::dict& variables) {
  Launch job{.options = launch_options(keywords), .command = to_bytes_list(command)};
  for (const auto [name, value] : variables)
    job.variables.emplace_back(to_bytes(name), to_bytes(value));
  return job;
}

nb::list to_python_list(std::vector<std::string> results) {
  nb::list list;
  for (std::string& result : results) list.append(to_python(std::exchange(result, {})));
  return list;
}

// (the failure or "", the rank to blame, each rank's result)
nb::tuple launch_workers(const nb::dict& keywords, const nb::list& command,
                         const nb::dict& variables, const nb::bytes& task, bool shows_only_first) {
  Launch job = describe_launch(keywords, command, variables);
  job.task = view_of(task);
  job.shows_only_first = shows_only_first;
  LaunchOutcome outcome;
  Resources resources;
  supervise(resources, OnTerminate::kStopFirst, [&] {
    job.stop_signal = [&] { return *resources.stop ? SIGINT : 0; };
    if (resources.on_message)
      job.sink = [&](int, std::string_view line) { resources.on_message(line); };
    outcome = launch(job);
  });
  return nb::make_tuple(to_str(outcome.failure), outcome.culprit,
                        to_python_list(std::move(outcome.results)));
}

// The hub of a job whose workers have deputies. It listens on an interface, if the options name
// one, and otherwise on `address`.
class DeputiesHub {
 public:
  DeputiesHub(const nb::dict& keywords, nb::handle address, nb::handle secret, nb::bytes task)
      : task_(std::move(task)) {
    const LaunchOptions options = launch_options(keywords);
    const std::string& interface = options.network_interface;
    Descriptor listener =
        listen_on({interface.empty() ? to_bytes(address) : address_of_interface(interface)});
    endpoint_ = own_end(listener);
    hub_.emplace(std::move(listener), to_bytes(secret), options.num_proc.value_or(1), options,
                 view_of(task_));
  }

  nb::str endpoint() const { return to_str(endpoint_.text()); }

  // Returns each rank's result.
  nb::list close() {
    if (!hub_) return {};
    Hub& hub = *hub_;
    without_gil([&] {
      for (const Stopwatch clock; hub.has_deputies() && clock.seconds() < kSecondsToLeave;)
        std::this_thread::sleep_for(kSignalLatency);
    });
    std::vector<std::string> results = hub.take_results();
    hub_.reset();
    return to_python_list(std::move(results));
  }

 private:
  static constexpr double kSecondsToLeave = 3;

  nb::bytes task_;
  Endpoint endpoint_;
  std::optional<Hub> hub_;
};

// (the failure or "", the rank to blame, whether another deputy had the rank)
nb::tuple deputize(const nb::dict& keywords, const nb::list& command, const nb::dict& variables,
                   nb::handle given_ticket, int rank, nb::handle listener) {
  Launch job = describe_launch(keywords, command, variables);
  std::optional<Ticket> ticket = Ticket::parse(to_bytes(given_ticket));
  if (!ticket) fail<WorkerError>("The task of rank 0 has given no address.");
  ticket->is_launcher = true;
  job.sink = [&](int stream, std::string_view line) {
    const nb::gil_scoped_acquire gil;
    listener.attr("hear")(stream, to_str(line));
  };
  job.stop_signal = [&] {
    const nb::gil_scoped_acquire gil;
    return nb::cast<bool>(listener.attr("is_dismissed")) ? SIGTERM : 0;
  };
  DeputyOutcome outcome;
  without_gil([&, &ticket = *ticket] { outcome = launch_as_deputy(job, ticket, rank); });
  return nb::make_tuple(to_str(outcome.failure), outcome.culprit, outcome.is_duplicate);
}

nb::bytes fetch() {
  return to_python(without_gil([&] { return fetch_task(); }));
}

void hand_in_result(const nb::bytes& result) {
  const std::string_view bytes = view_of(result);
  without_gil([&] { hand_in(bytes); });
}

}  // namespace

void bind_launch(nb::module_& module) {
  nb::class_<DeputiesHub>(module, "Hub")
      .def(nb::init<const nb::dict&, nb::handle, nb::handle, nb::bytes>())
      .def("endpoint", &DeputiesHub::endpoint)
      .def("close", &DeputiesHub::close);
  module.def("check_launch",
             [](const nb::dict& keywords) { check_options(launch_options(keywords)); });
  module.def("deputize", deputize);
  module.def("launch", launch_workers);
  module.def("fetch_task", fetch);
  module.def("hand_in", hand_in_result);
}

}  // namespace headrace::python
