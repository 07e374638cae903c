#include "headrace/workflow.h"

#include <optional>

#include "bindings.h"
#include "call.h"
#include "capsules.h"
#include "core/error.h"
#include "core/options.h"

namespace headrace::python {
namespace {

// Any thread may drop it.
std::shared_ptr<nb::object> hold(nb::handle object) {
  return {new nb::object(nb::borrow(object)), [](nb::object* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            delete held;
          }};
}

// Python's side gives text in place of raising, since its exceptions cannot cross the engine.
nb::object answer_of(const std::function<nb::object()>& call) {
  try {
    nb::object answer = call();
    if (nb::isinstance<nb::str>(answer)) throw DataError(to_bytes(answer));
    return answer;
  } catch (const nb::python_error& error) {
    throw DataError(error.what());
  }
}

BatchFunction to_function(nb::handle function) {
  return [held = hold(function)](ArrowArrayStream* in, std::optional<size_t> column,
                                 ArrowArrayStream* out) {
    if (!nb::is_alive()) fail<Interrupted>("Python is ending.");
    const nb::gil_scoped_acquire gil;
    const nb::capsule rows = empty_capsule<ArrowArrayStream>();
    *open_capsule<ArrowArrayStream>(rows) = std::exchange(*in, {});
    const nb::object answer =
        answer_of([&] { return (*held)(rows, column ? nb::cast(*column) : nb::none()); });
    *out = std::exchange(*open_capsule<ArrowArrayStream>(answer), {});
  };
}

Graph::Groups to_groups(const nb::list& groups) {
  Graph::Groups converted;
  for (const nb::handle group : groups) converted.push_back(to_bytes_list(group));
  return converted;
}

// `attached` has expressions, datasets and graphs, by the names of their arguments.
Graph apply(const Graph& graph, nb::handle name, nb::handle options, const nb::dict& attached,
            nb::handle function, nb::handle function_name, nb::handle by_column) {
  Op op{to_bytes(name), to_bytes(options)};
  for (const auto [key, value] : attached) {
    if (nb::isinstance<Expression>(value))
      op.expressions.emplace_back(to_bytes(key), nb::cast<Expression>(value));
    if (nb::isinstance<Dataset>(value)) op.tables.emplace(to_bytes(key), nb::cast<Dataset>(value));
    if (nb::isinstance<Graph>(value)) op.columns.emplace(to_bytes(key), nb::cast<Graph>(value));
  }
  if (!function.is_none()) op.function = to_function(function);
  op.function_name = to_bytes(function_name);
  if (!by_column.is_none()) {
    op.by_column = [held = hold(by_column)](const std::string& column) {
      const nb::gil_scoped_acquire gil;
      return std::string(view_of(nb::bytes(answer_of([&] { return (*held)(to_str(column)); }))));
    };
  }
  return graph >> op;
}

Workflow load(nb::handle path) {
  const std::string folder = to_bytes(path);
  return without_gil([&] { return Workflow::load(folder); });
}

void save(const Workflow& workflow, nb::handle path) {
  const std::string folder = to_bytes(path);
  // Python warns in its own way.
  without_gil([&] { workflow.save(folder, {.on_message = [](std::string_view) {}}); });
}

Workflow fit(const Workflow& workflow, const Dataset& data, const nb::dict& keywords,
             bool whole_process) {
  auto resources = options_of<TrainResources>(keywords);
  resources.whole_process = whole_process;
  return supervise(resources, OnTerminate::kStopFirst,
                   [&] { return workflow.fit(data, resources); });
}

Workflow fit_schema(const Workflow& workflow, const Dataset& data) {
  Resources resources;
  return supervise(resources, OnTerminate::kEndAtOnce,
                   [&] { return workflow.fit_schema(data, resources); });
}

Dataset transform(const Workflow& workflow, const Dataset& data, nb::handle training,
                  const nb::dict& keywords) {
  auto resources = options_of<Resources>(keywords);
  const TransformOptions options{training.is_none() ? std::nullopt
                                                    : std::optional(nb::cast<bool>(training))};
  return supervise(resources, OnTerminate::kEndAtOnce,
                   [&] { return workflow.transform(data, options, resources); });
}

Workflow with_functions(const Workflow& workflow, const nb::dict& given) {
  std::map<std::string, BatchFunction> functions;
  for (const auto [name, function] : given) functions[to_bytes(name)] = to_function(function);
  return workflow.with_functions(functions);
}

}  // namespace

void bind_workflow(nb::module_& module) {
  nb::class_<Graph>(module, "Graph")
      .def_static("of_groups",
                  [](const nb::list& groups) { return Graph::of_groups(to_groups(groups)); })
      .def("apply", apply, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg().none())
      .def("plus", [](const Graph& self, const Graph& other) { return self + other; })
      .def("minus", [](const Graph& self, const Graph& other) { return self - other; })
      .def("without", [](const Graph& self,
                         const nb::list& names) { return self.without(to_bytes_list(names)); })
      .def("select", [](const Graph& self, const nb::list& groups, const nb::list& tags) {
        return self.select(to_groups(groups), to_bytes_list(tags));
      });
  nb::class_<Workflow>(module, "Workflow")
      .def(nb::init<const Graph&>())
      .def_static("load", load)
      .def("save", save)
      .def("fit", fit)
      .def("fit_schema", fit_schema)
      .def("is_fitted", &Workflow::is_fitted)
      .def("transform", transform, nb::arg(), nb::arg().none(), nb::arg())
      .def("without_inputs",
           [](const Workflow& self, const nb::list& names) {
             return self.without_inputs(to_bytes_list(names));
           })
      .def("without_statistics", &Workflow::without_statistics)
      .def("functions", [](const Workflow& self) { return to_str_list(self.functions()); })
      .def("with_functions", with_functions)
      .def("describe", [](const Workflow& self) { return to_str(self.describe()); });
}

}  // namespace headrace::python
