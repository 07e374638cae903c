#include "device.h"

#include <map>

#include "arrays.h"
#include "bindings.h"
#include "call.h"
#include "device/plugin.h"

namespace headrace::python {
namespace {

// For arrays that belong to no table or loader. Needs the GIL.
const std::shared_ptr<DeviceQueue>& common_queue(int index) {
  static auto& queues = *new std::map<int, std::shared_ptr<DeviceQueue>>;
  std::shared_ptr<DeviceQueue>& queue = queues[index];
  if (!queue) queue = std::make_shared<DeviceQueue>(*find_device("cuda:" + std::to_string(index)));
  return queue;
}

// `host` has its bytes, or is None.
nb::object allocate(int index, size_t bytes, nb::handle host) {
  const auto block = std::make_shared<DeviceBlock>(common_queue(index), bytes, "hold an array");
  const auto given = host.is_none() ? std::span<const uint8_t>() : span_of<const uint8_t>(host);
  without_gil([&] {
    block->queue().copy_now(block->bytes().data(), std::as_bytes(given).data(), given.size());
  });
  return wrap_block(block);
}

// Copies after the work that `stream` has.
void fetch(const DeviceView& view, uintptr_t stream, nb::handle out) {
  DeviceQueue& queue = *common_queue(view.array.device_id());
  const std::span<uint8_t> room = span_of<uint8_t>(out);
  without_gil([&] {
    queue.follow(stream_of(stream));
    queue.copy_now(room.data(), view.span<const uint8_t>().data(), room.size());
  });
}

void synchronize(int index, uintptr_t stream) {
  Device& device = device_at(index);
  without_gil([&] { device.synchronize(stream_of(stream)); });
}

// An object with `__dlpack__`, which knows nothing of streams.
nb::object exporter(nb::handle self, const nb::tuple& sizes, uint8_t code, uint8_t bits) {
  const auto& memory = nb::cast<const DeviceMemory&>(self);
  std::vector<size_t> shape;
  for (const nb::handle size : sizes) shape.push_back(nb::cast<size_t>(size));
  return nb::ndarray<nb::array_api>(memory.data.get(), shape.size(), shape.data(), self, nullptr,
                                    {code, bits, 1}, nb::device::cuda::value, memory.index)
      .cast();
}

// (shape, DLPack's code of the type, bits, DLPack's type of device, its number, is row-major)
nb::tuple describe(const DeviceView& view) {
  const auto& array = view.array;
  nb::list shape;
  for (size_t axis = 0; axis < array.ndim(); ++axis) shape.append(array.shape(axis));
  bool is_row_major = true;
  for (size_t axis = array.ndim(), stride = 1; axis-- > 0 && array.size() > 0;) {
    is_row_major &= array.shape(axis) == 1 || std::cmp_equal(array.stride(axis), stride);
    stride *= array.shape(axis);
  }
  return nb::make_tuple(nb::tuple(shape), array.dtype().code, array.dtype().bits,
                        array.device_type(), array.device_id(), is_row_major);
}

}  // namespace

Device& device_at(int index) { return common_queue(index)->device(); }

nb::object wrap_block(const std::shared_ptr<DeviceBlock>& block) {
  return nb::cast(DeviceMemory{{block, block->bytes().data()},
                               block->queue().device().index(),
                               [block](StreamHandle stream) { block->use_on(stream); }});
}

void bind_device(nb::module_& module) {
  nb::class_<DeviceView>(module, "DeviceView")
      .def("__init__",
           [](DeviceView* self, nb::handle capsule) {
             new (self) DeviceView{nb::cast<nb::ndarray<nb::ro>>(capsule, false)};
           })
      .def("describe", describe)
      .def("fetch", fetch);
  nb::class_<DeviceMemory>(module, "DeviceMemory")
      .def_static("allocate", allocate, nb::arg(), nb::arg(), nb::arg().none())
      .def_ro("index", &DeviceMemory::index)
      .def("use_on",
           [](const DeviceMemory& self, uintptr_t stream) { self.use_on(stream_of(stream)); })
      .def("exporter", exporter);
  module.def("has_cuda_plugin", has_cuda_plugin);
  module.def("open_gpu", [](int index) { device_at(index); });
  module.def("synchronize_stream", synchronize);
}

}  // namespace headrace::python
