#include "convert.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "headrace/error.h"

namespace headrace::python {
namespace {

nb::object checked(PyObject* created) {
  if (created == nullptr) throw nb::python_error();
  return nb::steal(created);
}

void set_error(const char* class_name, const Error& error) {
  const nb::object type = nb::module_::import_("headrace._errors").attr(class_name);
  PyErr_SetString(type.ptr(), printable(error.what()).c_str());
}

}  // namespace

std::string to_bytes(nb::handle text) {
  const nb::bytes bytes(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

nb::str to_str(std::string_view bytes) {
  return nb::borrow<nb::str>(checked(PyUnicode_DecodeUTF8(
      bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "surrogateescape")));
}

std::vector<std::string> to_bytes_list(nb::handle texts) {
  std::vector<std::string> items;
  for (const nb::handle text : texts) items.push_back(to_bytes(text));
  return items;
}

nb::list to_str_list(const std::vector<std::string>& items) {
  nb::list texts;
  for (const std::string& item : items) texts.append(to_str(item));
  return texts;
}

Json to_json(nb::handle value) {
  if (value.is_none()) return nullptr;
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::str>(value)) return to_bytes(value);
  if (nb::isinstance<nb::dict>(value)) {
    Json object = Json::object();
    for (const auto [key, item] : nb::borrow<nb::dict>(value))
      object[to_bytes(key)] = to_json(item);
    return object;
  }
  if (nb::isinstance<nb::list>(value)) {
    Json array = Json::array();
    for (const nb::handle item : value) array.push_back(to_json(item));
    return array;
  }
  if (int64_t whole = 0; nb::isinstance<nb::int_>(value) && nb::try_cast(value, whole))
    return whole;
  double real = 0;
  return nb::try_cast(value, real) ? real : std::numeric_limits<double>::infinity();
}

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const OptionError& error) {
      set_error("OptionError", error);
    } catch (const DataError& error) {
      set_error("DataError", error);
    } catch (const IoError& error) {
      set_error("IoError", error);
    } catch (const ResourceError& error) {
      set_error("ResourceError", error);
    } catch (const SnapshotError& error) {
      set_error("SnapshotError", error);
    } catch (const WorkerError& error) {
      set_error("WorkerError", error);
    } catch (const Error& error) {
      set_error("Error", error);
    }
  });
}

}  // namespace headrace::python
