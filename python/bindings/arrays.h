// NumPy arrays, in and out without a copy.
#pragma once

#include <nanobind/ndarray.h>

#include <span>
#include <vector>

#include "convert.h"

namespace headrace::python {

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<T> span_of(nb::handle array) {
  const auto view = nb::cast<Array<T>>(array, false);
  return {view.data(), view.size()};
}

template <class T>
nb::object to_numpy(std::vector<T> values) {
  auto* kept = new std::vector<T>(std::move(values));
  const nb::capsule owner(kept, [](void* p) noexcept { delete static_cast<std::vector<T>*>(p); });
  return nb::ndarray<nb::numpy, T>(kept->data(), {kept->size()}, owner).cast();
}

}  // namespace headrace::python
