#include "plain_columns.h"

#include <cmath>
#include <cstring>

#include "data/values.h"
#include "features/survey.h"
#include "model/predictor.h"

namespace headrace::python {
namespace {

std::span<PyObject*> items_in(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(PySequence_Fast_GET_SIZE(sequence))};
}

bool is_sequence(PyObject* value) { return PyList_CheckExact(value) || PyTuple_CheckExact(value); }

// Null for an array whose values would not come out as they are.
nb::object as_sequence(PyObject* column, InputKind kind) {
  if (is_sequence(column)) return nb::borrow(column);
  if (std::strcmp(Py_TYPE(column)->tp_name, "numpy.ndarray") != 0) return {};
  const nb::handle array(column);
  if (nb::cast<int>(array.attr("ndim")) != 1 || nb::len(array) > kFewRows) return {};
  const char type = nb::str(array.attr("dtype").attr("kind")).c_str()[0];
  const bool is_plain =
      std::strchr(kind == InputKind::kNumber ? "biufO" : "biuUO", type) != nullptr;
  return is_plain ? array.attr("tolist")() : nb::object();
}

std::optional<int64_t> integer_of(PyObject* value) {
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
  return overflow == 0 ? std::optional(number) : std::nullopt;
}

std::optional<double> number_in(PyObject* value) {
  if (PyFloat_CheckExact(value)) return PyFloat_AS_DOUBLE(value) + 0.0;
  if (value == Py_None) return NAN;
  if (!PyLong_CheckExact(value) && !PyBool_Check(value)) return std::nullopt;
  const auto number = integer_of(value);
  return number ? std::optional(static_cast<double>(*number)) : std::nullopt;
}

// In a mixed column one value changes how another is spelled, so only text and integers may mix.
std::optional<Key> key_in(PyObject* value) {
  SpellBuffer buffer;
  if (PyUnicode_CheckExact(value)) {
    Py_ssize_t size = 0;
    const char* bytes = PyUnicode_AsUTF8AndSize(value, &size);
    if (bytes == nullptr) {
      PyErr_Clear();
      return std::nullopt;
    }
    std::string_view text(bytes, size);
    if (may_be_respelled(text)) text = respell(text, buffer);
    return text.empty() ? kMissingKey : key_of(text);
  }
  if (value == Py_None) return kMissingKey;
  const auto number = PyLong_CheckExact(value) ? integer_of(value) : std::nullopt;
  return number ? std::optional(key_of(spell(*number, buffer))) : std::nullopt;
}

template <class T, class Read>
bool append(std::span<PyObject*> items, std::vector<T>& out, Read read) {
  for (PyObject* item : items) {
    const std::optional<T> value = read(item);
    if (!value) return false;
    out.push_back(*value);
  }
  return true;
}

bool read_column(std::span<PyObject*> items, InputKind kind, InputValues& values) {
  if (kind == InputKind::kNumber) {
    values.numbers.reserve(items.size());
    return append(items, values.numbers, number_in);
  }
  values.keys.reserve(items.size());
  if (kind == InputKind::kCategory) return append(items, values.keys, key_in);
  values.offsets = {0};
  for (PyObject* list : items) {
    if (list != Py_None && !(is_sequence(list) && append(items_in(list), values.keys, key_in)))
      return false;
    values.offsets.push_back(std::ssize(values.keys));
  }
  return true;
}

}  // namespace

std::optional<size_t> read_plain_columns(std::span<const InputColumn> inputs,
                                         const nb::tuple& names, const nb::dict& columns,
                                         std::vector<InputValues>& values) {
  HEADRACE_CHECK(names.size() == inputs.size());
  std::optional<size_t> rows;
  values.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].kind == InputKind::kVector) return std::nullopt;
    PyObject* column = PyDict_GetItem(columns.ptr(), names[i].ptr());
    const nb::object sequence =
        column != nullptr ? as_sequence(column, inputs[i].kind) : nb::object();
    if (!sequence.is_valid()) return std::nullopt;
    const std::span items = items_in(sequence.ptr());
    if (items.size() > kFewRows || items.size() != rows.value_or(items.size())) return std::nullopt;
    rows = items.size();
    if (inputs[i].is_read && !read_column(items, inputs[i].kind, values[i])) return std::nullopt;
  }
  return rows;
}

}  // namespace headrace::python
