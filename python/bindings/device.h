// Memory on a GPU, in and out by DLPack.
#pragma once

#include <nanobind/ndarray.h>

#include <functional>
#include <memory>
#include <span>

#include "convert.h"
#include "device/queue.h"

namespace headrace::python {

/// Another library's tensor, which it keeps alive. Python checks its type and its place.
struct DeviceView {
  nb::ndarray<nb::ro> array;

  template <class T>
  std::span<T> span() const {
    return {static_cast<T*>(const_cast<void*>(array.data())), array.nbytes() / sizeof(T)};
  }
};

/// The engine's own memory, on its way to Python.
struct DeviceMemory {
  std::shared_ptr<void> data;
  int index = 0;
  std::function<void(StreamHandle)> use_on;
};

nb::object wrap_block(const std::shared_ptr<DeviceBlock>& block);

/// From a number as DLPack has it, where 1 is the default stream.
inline StreamHandle stream_of(uintptr_t number) {
  return reinterpret_cast<StreamHandle>(number);  // NOLINT(performance-no-int-to-ptr)
}

/// The GPU with that number.
Device& device_at(int index);

}  // namespace headrace::python
