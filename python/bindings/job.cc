#include "comm/job.h"

#include "arrays.h"
#include "bindings.h"
#include "call.h"
#include "comm/tensor_queue.h"
#include "comm/transport.h"
#include "core/options.h"
#include "device.h"

namespace headrace::python {
namespace {

template <class Enum>
Enum named(nb::handle name, Enum last) {
  const std::string text = to_bytes(name);
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    if (name_of(static_cast<Enum>(i)) == text) return static_cast<Enum>(i);
  }
  throw DataError("Collective calls take numbers and booleans, and not " + text + ".");
}

// Python keeps the arrays until it is done.
struct PythonHandle {
  std::shared_ptr<Job> job;
  TensorQueue::Handle handle;

  bool is_done() const { return job->tensors().wait(handle, std::chrono::milliseconds(0)); }

  // (bytes, a GPU's memory or None, shape, splits, the last rank to join)
  nb::tuple wait() const {
    for (bool has_ended = is_done(); !has_ended;) {
      without_gil([&] { has_ended = job->tensors().wait(handle, kSignalLatency); });
      if (!has_ended && PyErr_CheckSignals() != 0) throw nb::python_error();
    }
    const TensorResult& result = TensorQueue::result(handle);
    nb::object data = result.block ? wrap_block(result.block) : nb::none();
    if (result.data) {
      using Owner = std::shared_ptr<std::byte[]>;
      const nb::capsule owner(new Owner(result.data),
                              [](void* kept) noexcept { delete static_cast<Owner*>(kept); });
      data = nb::ndarray<nb::numpy, uint8_t>(result.data.get(), {result.bytes}, owner).cast();
    }
    return nb::make_tuple(data, to_numpy(result.shape), to_numpy(result.splits),
                          result.last_to_join);
  }
};

struct PythonJob {
  std::shared_ptr<Job> job;

  // Each tensor is an array in row-major order, and the name of its elements' type. With a
  // `stream`, all are views of one GPU's memory, which are ready after that stream's work.
  PythonHandle submit(int kind, nb::handle name, const nb::list& tensors, nb::handle reduction,
                      int root, const nb::list& splits, uintptr_t stream) const {
    TensorCall call{.kind = static_cast<TensorCall::Kind>(kind),
                    .name = to_bytes(name),
                    .reduction = named(reduction, Reduction::kProduct),
                    .root = root};
    for (const nb::handle split : splits) call.splits.push_back(nb::cast<int64_t>(split));
    for (const nb::handle tensor : tensors) {
      const TensorType type = named(tensor[1], TensorType::kFloat64);
      using OnHost = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
      const nb::ndarray<nb::ro> array =
          stream != 0 ? nb::cast<const DeviceView&>(tensor[0]).array
                      : nb::ndarray<nb::ro>(nb::cast<OnHost>(tensor[0], false));
      if (stream != 0) call.device = &device_at(array.device_id());
      HEADRACE_CHECK(array.itemsize() == size_of(type));
      call.tensors.push_back({static_cast<std::byte*>(const_cast<void*>(array.data())),
                              type,
                              {array.shape_ptr(), array.shape_ptr() + array.ndim()}});
    }
    call.is_on_device = call.device != nullptr;
    if (call.is_on_device)
      call.ready = std::make_shared<DeviceEvent>(*call.device, stream_of(stream));
    return {job, job->tensors().submit(std::move(call))};
  }

  nb::list allgather(const nb::bytes& given, nb::handle purpose) const {
    const std::string own(view_of(given));
    const std::string words = to_bytes(purpose);
    std::vector<std::string> all;
    Communicator& comm = *job->comm();
    without_gil([&] { comm.together(words, [&] { all = comm.allgather(own); }); });
    nb::list result;
    for (const std::string& each : all) result.append(to_python(each));
    return result;
  }

  nb::tuple topology() const {
    const Topology& own = job->comm()->topology();
    return nb::make_tuple(own.rank, own.size, own.local_rank, own.local_size, own.cross_rank,
                          own.cross_size, own.is_homogeneous);
  }
};

nb::object wrap(std::shared_ptr<Job> job) {
  return job ? nb::cast(PythonJob{std::move(job)}) : nb::none();
}

nb::object join() {
  Resources resources;
  return wrap(
      supervise(resources, OnTerminate::kEndAtOnce, [&] { return Job::join(resources.stop); }));
}

nb::object current() {
  return wrap(without_gil([&] { return Job::current(); }));
}

void leave(nb::handle failure) {
  const std::string reason = to_bytes(failure);
  without_gil([&] { Job::leave_current(reason); });
}

}  // namespace

void bind_job(nb::module_& module) {
  nb::class_<PythonHandle>(module, "Handle")
      .def("is_done", &PythonHandle::is_done)
      .def("wait", &PythonHandle::wait);
  nb::class_<PythonJob>(module, "Job")
      .def("topology", &PythonJob::topology)
      .def("options",
           [](const PythonJob& self) {
             return to_str(to_text(options_to_json(self.job->options())));
           })
      .def("bytes_sent",
           [](const PythonJob& self) {
             return self.job->comm()->bytes_sent() + self.job->tensors().bytes_sent();
           })
      .def("has_failed", [](const PythonJob& self) { return self.job->has_failed(); })
      .def("allgather", &PythonJob::allgather)
      .def("submit", &PythonJob::submit)
      .def("start_timeline",
           [](const PythonJob& self, nb::handle path) {
             self.job->tensors().timeline().start(to_bytes(path));
           })
      .def("stop_timeline", [](const PythonJob& self) { self.job->tensors().timeline().stop(); });
  module.def("join_job", join);
  module.def("current_job", current);
  module.def("leave_job", leave);
  module.def("job_size", [] { return job_from_environment().workers; });
  module.def("has_mpi_plugin", has_mpi_plugin);
}

}  // namespace headrace::python
