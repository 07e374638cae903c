#include <nlohmann/json.hpp>

#include "bindings.h"
#include "catalog/catalog.h"

NB_MODULE(_native, module) {
  using namespace headrace;
  using namespace headrace::python;

  // Objects that a daemon thread or a traceback holds at exit are nothing for users to act on.
  nb::set_leak_warnings(false);
  translate_errors();
  module.attr("version") = HEADRACE_VERSION;
  module.def("describe_catalog", [] { return to_str(to_text(describe_catalog())); });
  bind_dataset(module);
  bind_columns(module);
  bind_device(module);
  bind_device_table(module);
  bind_embedding(module);
  bind_files(module);
  bind_job(module);
  bind_launch(module);
  bind_loader(module);
  bind_model(module);
  bind_workflow(module);
}
