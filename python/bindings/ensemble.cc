#include "headrace/ensemble.h"

#include "bindings.h"

namespace headrace::python {
namespace {

Model make_ensemble(const nb::list& given, const nb::list& numbers) {
  std::vector<Model> models;
  for (const nb::handle model : given) models.push_back(nb::cast<Model>(model));
  std::vector<double> weights;
  for (const nb::handle number : numbers) weights.push_back(nb::cast<double>(number));
  return ensemble(models, weights);
}

}  // namespace

void bind_ensemble(nb::module_& module) { module.def("ensemble", make_ensemble); }

}  // namespace headrace::python
