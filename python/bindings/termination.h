// Python leaves SIGTERM to the default action, which would end a run without a last checkpoint.
#pragma once

namespace headrace::python {

/// While any of these lives, on any thread, SIGTERM is only noted, unless the program has chosen
/// its own action for it. If one came, no destructor returns and the last ends the process by it.
class DeferredTermination {
 public:
  DeferredTermination();
  ~DeferredTermination();
  DeferredTermination(const DeferredTermination&) = delete;
  DeferredTermination& operator=(const DeferredTermination&) = delete;

  bool requested() const;
};

}  // namespace headrace::python
