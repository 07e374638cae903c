// Values and errors between Python and the engine.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <vector>

#include "core/options.h"

namespace headrace::python {

namespace nb = nanobind;

/// Bytes that are not UTF-8 cross as lone surrogates, both ways, as they do in Python's own paths.
std::string to_bytes(nb::handle text);
nb::str to_str(std::string_view bytes);

inline nb::bytes to_python(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }
inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

std::vector<std::string> to_bytes_list(nb::handle texts);
nb::list to_str_list(const std::vector<std::string>& items);

/// Takes None, bool, int, float, str, and lists and dicts of them.
Json to_json(nb::handle value);

template <class O>
O options_of(const nb::dict& keywords) {
  return options_from_json<O>(to_json(keywords));
}

/// Makes the errors of error.h arrive as the classes of the same names in `headrace._errors`.
void translate_errors();

}  // namespace headrace::python
