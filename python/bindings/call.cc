#include "call.h"

#include <unistd.h>

#include <exception>
#include <optional>
#include <thread>
#include <utility>

#include "headrace/error.h"
#include "termination.h"

namespace headrace::python {
namespace {

std::exception_ptr attempt(const std::function<void()>& work) {
  try {
    work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

bool stderr_is_replaced() {
  PyObject* stream = PySys_GetObject("stderr");
  return stream == Py_None || stream != PySys_GetObject("__stderr__");
}

void show(const std::string& text) {
  try {
    const nb::object stream = nb::module_::import_("sys").attr("stderr");
    stream.attr("write")(to_str(text));
    stream.attr("flush")();
  } catch (const nb::python_error& error) {
    // A broken stream is no reason to lose a run. Ctrl-C may land here too, though.
    for (PyObject* broken : {PyExc_OSError, PyExc_ValueError, PyExc_AttributeError}) {
      if (error.matches(broken)) return;
    }
    throw;
  }
}

// The interrupt is what the caller gets, but a last checkpoint that failed must not go unsaid.
void show_unless_interrupted(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Interrupted&) {
    return;
  } catch (const std::exception& error) {
    show(std::string("Error: ") + error.what() + "\n");
  }
}

}  // namespace

void Mailbox::post(std::string_view line) {
  const std::scoped_lock lock(mutex_);
  text_.append(line).push_back('\n');
  changed_.notify_one();
}

void Mailbox::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  changed_.notify_one();
}

bool Mailbox::collect(std::string& text) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kSignalLatency, [&] { return closed_ || !text_.empty(); });
  text = std::exchange(text_, {});
  return !closed_;
}

void Mailbox::show_waiting() {
  std::unique_lock lock(mutex_);
  const std::string text = std::exchange(text_, {});
  lock.unlock();
  if (!text.empty()) show(text);
}

void without_gil(const std::function<void()>& work) {
  PyThreadState* state = PyEval_SaveThread();
  const std::exception_ptr failure = attempt(work);
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // At exit, Python before 3.14 unwinds a daemon thread here, and that would abort the process.
    for (;;) pause();
  }
  if (failure) std::rethrow_exception(failure);
}

void supervise(Resources& resources, OnTerminate on_terminate, const std::function<void()>& work,
               const std::vector<std::atomic<bool>*>& more_stops) {
  std::atomic<bool> stop = false;
  Mailbox mailbox;
  resources.stop = &stop;
  if (stderr_is_replaced()) {
    resources.on_message = [&](std::string_view line) { mailbox.post(line); };
  }
  std::optional<DeferredTermination> termination;
  if (on_terminate == OnTerminate::kStopFirst) termination.emplace();

  std::exception_ptr failure;
  std::exception_ptr interrupt;
  std::jthread thread([&] {
    failure = attempt(work);
    mailbox.close();
  });
  for (bool running = true; running;) {
    std::string text;
    without_gil([&] { running = mailbox.collect(text); });
    try {
      if (!text.empty()) show(text);
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    } catch (const nb::python_error&) {
      if (!interrupt) interrupt = std::current_exception();
    }
    if (interrupt || (termination && termination->requested())) stop = true;
    for (std::atomic<bool>* other : more_stops) {
      if (stop) *other = running;
    }
  }
  thread.join();
  if (stop && failure) show_unless_interrupted(failure);
  if (termination) without_gil([&] { termination.reset(); });
  if (interrupt) std::rethrow_exception(interrupt);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace headrace::python
