// Threads that work in the background of a program that may fork, as PyTorch's workers do.
#pragma once

namespace headrace {

/// While one exists, a fork in any other thread waits. So a child never inherits a lock that is
/// held, or work that is half done.
class ForkDelay {
 public:
  ForkDelay();
  ~ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
};

}  // namespace headrace
