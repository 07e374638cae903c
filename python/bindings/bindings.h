// The parts of `headrace._native`. python/headrace/_native.pyi declares their types.
#pragma once

#include "convert.h"

namespace headrace {
class EmbeddingTable;
}

namespace headrace::python {

void bind_columns(nb::module_& module);
void bind_dataset(nb::module_& module);
void bind_device(nb::module_& module);
void bind_device_table(nb::module_& module);
void bind_embedding(nb::module_& module);
void bind_files(nb::module_& module);
void bind_job(nb::module_& module);
void bind_launch(nb::module_& module);
void bind_loader(nb::module_& module);
void bind_model(nb::module_& module);
void bind_workflow(nb::module_& module);

nb::object wrap_table(const EmbeddingTable& table);

}  // namespace headrace::python
