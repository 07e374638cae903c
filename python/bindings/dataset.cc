#include "headrace/dataset.h"

#include <optional>

#include "bindings.h"
#include "call.h"
#include "capsules.h"
#include "core/options.h"
#include "data/expression.h"

namespace headrace::python {
namespace {

Dataset open_paths(const nb::list& paths, const nb::dict& keywords) {
  const auto options = options_of<ReadOptions>(keywords);
  const std::vector<std::string> names = to_bytes_list(paths);
  return without_gil([&] { return Dataset(names, options); });
}

// On the caller's thread, to which a producer such as a database cursor may be tied.
Dataset open_stream(nb::handle capsule) {
  auto* stream = open_capsule<ArrowArrayStream>(capsule);
  return without_gil([&] { return Dataset::from_arrow(stream); });
}

uint64_t num_rows(const Dataset& data) {
  Resources resources;
  return supervise(resources, OnTerminate::kEndAtOnce, [&] { return data.num_rows(resources); });
}

nb::dict schema(const Dataset& data) {
  Resources resources;
  const auto columns =
      supervise(resources, OnTerminate::kEndAtOnce, [&] { return data.schema(resources); });
  nb::dict types;
  for (const Column& column : columns) types[to_str(column.name)] = to_str(to_string(column.type));
  return types;
}

nb::str describe(const Dataset& data, const nb::dict& keywords) {
  auto resources = options_of<Resources>(keywords);
  return to_str(
      supervise(resources, OnTerminate::kEndAtOnce, [&] { return data.describe(resources); }));
}

// These two look up names, which may read footers.
Dataset select_view(const Dataset& data, const nb::list& columns) {
  const std::vector<std::string> names = to_bytes_list(columns);
  return without_gil([&] { return data.select(names); });
}

Dataset filter(const Dataset& data, const Expression& condition) {
  return without_gil([&] { return data.filter(condition); });
}

nb::list split_views(const Dataset& data, const nb::list& fractions, uint64_t seed) {
  nb::list parts;
  for (const Dataset& part : data.split(to_json(fractions).get<std::vector<double>>(), seed))
    parts.append(part);
  return parts;
}

Expression::Value to_value(nb::handle value) {
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::str>(value)) return to_bytes(value);
  if (int64_t whole = 0; nb::try_cast(value, whole, false)) return whole;
  if (uint64_t large = 0; nb::try_cast(value, large, false)) return large;
  return nb::cast<double>(value);
}

void make_expression(Expression* self, const char* operation, nb::handle value,
                     const nb::list& given) {
  std::vector<Expression> operands;
  for (const nb::handle operand : given) operands.push_back(nb::cast<Expression>(operand));
  new (self) Expression(operation, to_value(value), std::move(operands));
}

nb::capsule to_stream(const Dataset& data) {
  nb::capsule capsule = empty_capsule<ArrowArrayStream>();
  auto* stream = open_capsule<ArrowArrayStream>(capsule);
  Resources resources;
  supervise(resources, OnTerminate::kEndAtOnce, [&] { data.to_arrow(stream, resources); });
  return capsule;
}

struct WriteKeywords : WriteOptions, WriteResources {
  static constexpr auto fields() {
    return std::tuple_cat(WriteOptions::fields(), WriteResources::fields());
  }
};

void to_parquet(const Dataset& data, nb::handle path, const nb::dict& keywords) {
  auto given = options_of<WriteKeywords>(keywords);
  const std::string folder = to_bytes(path);
  supervise(given, OnTerminate::kEndAtOnce, [&] { data.to_parquet(folder, given, given); });
}

}  // namespace

void bind_dataset(nb::module_& module) {
  nb::class_<Expression>(module, "Expression")
      .def("__init__", make_expression)
      .def("text", [](const Expression& self) { return to_str(to_string(self)); });
  nb::class_<Dataset>(module, "Dataset")
      .def_static("open_paths", open_paths)
      .def_static("open_stream", open_stream)
      .def("num_rows", num_rows)
      .def("schema", schema)
      .def("describe", describe)
      .def("select", select_view)
      .def("filter", filter)
      .def("head", &Dataset::head)
      .def("sample", &Dataset::sample)
      .def("split", split_views)
      .def("to_parquet", to_parquet)
      .def("to_stream", to_stream);
}

}  // namespace headrace::python
