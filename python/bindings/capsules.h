// Arrow's PyCapsule protocol: https://arrow.apache.org/docs/format/CDataInterface.html
#pragma once

#include <arrow/c/abi.h>

#include <type_traits>

#include "convert.h"

namespace headrace::python {

template <class T>
constexpr const char* kCapsuleName = std::is_same_v<T, ArrowSchema>  ? "arrow_schema"
                                     : std::is_same_v<T, ArrowArray> ? "arrow_array"
                                                                     : "arrow_array_stream";

/// The struct stays the capsule's, which releases whatever has not been moved out of it.
template <class T>
T* open_capsule(nb::handle capsule) {
  auto* content = static_cast<T*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName<T>));
  if (content == nullptr) throw nb::python_error();
  return content;
}

template <class T>
nb::capsule empty_capsule() {
  return nb::capsule(new T(), kCapsuleName<T>, [](void* pointer) noexcept {
    auto* content = static_cast<T*>(pointer);
    if (content->release != nullptr) content->release(content);
    delete content;
  });
}

}  // namespace headrace::python
