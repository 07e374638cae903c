// A stand-in for a GPU, on which the real kernels run on threads.
//
// Its streams are as late as they may be: work runs only once something waits for it. So a missing
// wait reads the wrong bytes every time, where on a GPU it would do so now and then.
#pragma once

#include <functional>

#include "device/device.h"

namespace headrace::emulated {

void enqueue(StreamHandle stream, std::function<void()> work);

}  // namespace headrace::emulated
