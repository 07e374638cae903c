#include "headrace/dataset.h"

#include <optional>

#include "bindings.h"
#include "call.h"
#include "capsules.h"

namespace headrace::python {
namespace {

Dataset open_paths(const nb::list& paths) {
  const std::vector<std::string> names = to_bytes_list(paths);
  std::optional<Dataset> data;
  without_gil([&] { data.emplace(names); });
  return *data;
}

// On the caller's thread, to which a producer such as a database cursor may be tied.
Dataset open_stream(nb::handle capsule) {
  auto* stream = open_capsule<ArrowArrayStream>(capsule);
  std::optional<Dataset> data;
  without_gil([&] { data = Dataset::from_arrow(stream); });
  return *data;
}

uint64_t num_rows(const Dataset& data) {
  Resources resources;
  uint64_t rows = 0;
  supervise(resources, OnTerminate::kEndAtOnce, [&] { rows = data.num_rows(resources); });
  return rows;
}

nb::dict schema(const Dataset& data) {
  Resources resources;
  std::vector<Column> columns;
  supervise(resources, OnTerminate::kEndAtOnce, [&] { columns = data.schema(resources); });
  nb::dict types;
  for (const Column& column : columns) types[to_str(column.name)] = to_str(to_string(column.type));
  return types;
}

nb::capsule to_stream(const Dataset& data) {
  num_rows(data);  // The scan of a CSV file happens here, where Ctrl-C can stop it.
  nb::capsule capsule = empty_capsule<ArrowArrayStream>();
  auto* stream = open_capsule<ArrowArrayStream>(capsule);
  without_gil([&] { data.to_arrow(stream); });
  return capsule;
}

}  // namespace

void bind_dataset(nb::module_& module) {
  nb::class_<Dataset>(module, "Dataset")
      .def_static("open_paths", open_paths)
      .def_static("open_stream", open_stream)
      .def("num_rows", num_rows)
      .def("schema", schema)
      .def("to_stream", to_stream);
}

}  // namespace headrace::python
