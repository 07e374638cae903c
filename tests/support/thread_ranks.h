// A job of several ranks, each a thread of this process.
#pragma once

#include <functional>
#include <memory>

#include "comm/communicator.h"

namespace headrace::test {

/// Runs `work` once for each rank, all at once, and rethrows the first error. A call that can no
/// longer be matched, because a rank has ended or made another call, throws instead of hanging.
void run_ranks(int ranks, const std::function<void(const std::shared_ptr<Communicator>&)>& work);

}  // namespace headrace::test
