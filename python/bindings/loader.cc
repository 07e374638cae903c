#include "headrace/loader.h"

#include <nanobind/ndarray.h>

#include <array>

#include "bindings.h"
#include "call.h"
#include "core/options.h"
#include "device.h"

namespace headrace::python {
namespace {

nb::dlpack::dtype dtype_of(ElementType type) {
  static constexpr std::array kTypes = {
      nb::dtype<bool>(),     nb::dtype<int8_t>(),  nb::dtype<int16_t>(),
      nb::dtype<int32_t>(),  nb::dtype<int64_t>(), nb::dtype<uint8_t>(),
      nb::dtype<uint64_t>(), nb::dtype<float>(),   nb::dtype<double>()};
  return kTypes.at(static_cast<size_t>(type));
}

// (memory, shape, the name of the type)
nb::tuple to_device_parts(const Tensor& tensor) {
  const auto use_on = [tensor](StreamHandle stream) { use_on_stream(tensor, stream); };
  return nb::make_tuple(DeviceMemory{tensor.data, *tensor.device, use_on},
                        tensor.columns == 0 ? nb::make_tuple(tensor.rows)
                                            : nb::make_tuple(tensor.rows, tensor.columns),
                        to_str(to_string(tensor.type)));
}

nb::dict to_arrays(std::vector<Tensor>& tensors) {
  nb::dict arrays;
  for (Tensor& tensor : tensors) {
    if (tensor.device) {
      arrays[to_str(tensor.name)] = to_device_parts(tensor);
      continue;
    }
    auto* kept = new std::shared_ptr<void>(std::move(tensor.data));
    const nb::capsule owner(
        kept, [](void* p) noexcept { delete static_cast<std::shared_ptr<void>*>(p); });
    const std::array shape = {tensor.rows, tensor.columns};
    arrays[to_str(tensor.name)] =
        nb::ndarray<nb::numpy>(kept->get(), tensor.columns == 0 ? 1 : 2, shape.data(), owner,
                               nullptr, dtype_of(tensor.type))
            .cast();
  }
  return arrays;
}

// Python's class lets one thread at a time use it.
class PythonLoader {
 public:
  PythonLoader(const Dataset& data, const nb::dict& options, const nb::dict& keywords) {
    auto resources = options_of<LoaderResources>(keywords);
    const auto checked = options_of<LoaderOptions>(options);
    // Any scan happens here, where Ctrl-C can stop it.
    Resources scanning = static_cast<const Resources&>(resources);
    supervise(scanning, OnTerminate::kEndAtOnce, [&] { data.num_rows(scanning); });
    resources.on_message = [mailbox = mailbox_.get()](std::string_view line) {
      mailbox->post(line);
    };
    without_gil([&] { loader_.emplace(data, checked, resources); });
    mailbox_->show_waiting();
  }

  PythonLoader(const PythonLoader&) = delete;
  PythonLoader& operator=(const PythonLoader&) = delete;

  // Its threads may be waiting for the GIL, to call a workflow's function.
  ~PythonLoader() {
    without_gil([&] { loader_.reset(); });
  }

  Loader& loader() { return *loader_; }

  nb::object next() {
    for (bool is_ready = loader().wait({}); !is_ready;) {
      without_gil([&] { is_ready = loader().wait(kSignalLatency); });
      mailbox_->show_waiting();
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
    mailbox_->show_waiting();
    std::optional<LoaderBatch> batch = loader().next();
    if (!batch) return nb::none();
    return nb::make_tuple(to_arrays(batch->features), to_arrays(batch->labels), batch->global_rows);
  }

 private:
  std::unique_ptr<Mailbox> mailbox_ = std::make_unique<Mailbox>();
  std::optional<Loader> loader_;
};

nb::str state(PythonLoader& self) {
  return to_str(without_gil([&] { return self.loader().state(); }));
}

void restore(PythonLoader& self, nb::handle state) {
  const std::string text = to_bytes(state);
  without_gil([&] { self.loader().restore(text); });
}

nb::tuple position(PythonLoader& self) {
  const LoaderPosition position = self.loader().position();
  return nb::make_tuple(position.epoch, position.rows);
}

}  // namespace

void bind_loader(nb::module_& module) {
  nb::class_<PythonLoader>(module, "Loader")
      .def(nb::init<const Dataset&, const nb::dict&, const nb::dict&>())
      .def("size", [](PythonLoader& self) { return self.loader().size(); })
      .def("rank", [](PythonLoader& self) { return self.loader().rank(); })
      .def("workers", [](PythonLoader& self) { return self.loader().workers(); })
      .def("start", [](PythonLoader& self, size_t part,
                       size_t parts) { without_gil([&] { self.loader().start(part, parts); }); })
      .def("stop", [](PythonLoader& self) { without_gil([&] { self.loader().stop(); }); })
      .def("seek", [](PythonLoader& self, uint64_t epoch,
                      uint64_t rows) { without_gil([&] { self.loader().seek({epoch, rows}); }); })
      .def("next", &PythonLoader::next)
      .def("position", position)
      .def("state", state)
      .def("restore", restore);
}

}  // namespace headrace::python
