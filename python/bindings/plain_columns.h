// A server's request, straight from Python's values to a model's inputs.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "convert.h"
#include "model/input_values.h"

namespace headrace::python {

/// Reads a few rows from a dict of lists or NumPy arrays, in which `names` are the keys of
/// `inputs`. Returns their number, or nothing for all that a Dataset might read otherwise or
/// refuse.
std::optional<size_t> read_plain_columns(std::span<const InputColumn> inputs,
                                         const nb::tuple& names, const nb::dict& columns,
                                         std::vector<InputValues>& values);

}  // namespace headrace::python
