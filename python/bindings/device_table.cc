#include "bindings.h"
#include "call.h"
#include "device.h"
#include "headrace/embedding_table.h"

namespace headrace::python {
namespace {

template <class T>
std::span<T> span_in(nb::handle view) {
  return view.is_none() ? std::span<T>() : nb::cast<const DeviceView&>(view).span<T>();
}

// From (offsets, weights or None, the combiner's number).
Bags bags_of(nb::handle bags) {
  return {span_in<const int64_t>(bags[0]), span_in<const float>(bags[1]),
          static_cast<Combiner>(nb::cast<uint8_t>(bags[2]))};
}

// Binds a member that takes keys and an array.
template <class T, auto kMember>
void with_array(DeviceTable& self, const DeviceView& keys, const DeviceView& values) {
  without_gil([&] { (self.*kMember)(keys.span<const int64_t>(), values.span<T>()); });
}

void lookup_pooled(DeviceTable& self, const DeviceView& keys, nb::handle pooling,
                   const DeviceView& out) {
  const Bags bags = bags_of(pooling);
  without_gil([&] { self.lookup_pooled(keys.span<const int64_t>(), bags, out.span<float>()); });
}

// Each is (keys, gradients, bags or None).
void apply_gradients(DeviceTable& self, const nb::list& given) {
  std::vector<DeviceGradients> lookups;
  for (const nb::handle lookup : given) {
    lookups.push_back({span_in<const int64_t>(lookup[0]), span_in<const float>(lookup[1])});
    if (!lookup[2].is_none()) lookups.back().bags = bags_of(lookup[2]);
  }
  without_gil([&] { self.apply_gradients(lookups); });
}

void remove_keys(DeviceTable& self, const DeviceView& keys) {
  without_gil([&] { self.remove(keys.span<const int64_t>()); });
}

}  // namespace

void bind_device_table(nb::module_& module) {
  nb::class_<DeviceTable>(module, "DeviceTable")
      .def("lookup", with_array<float, &DeviceTable::lookup>)
      .def("lookup_pooled", lookup_pooled)
      .def("contains", with_array<bool, &DeviceTable::contains>)
      .def("upsert", with_array<const float, &DeviceTable::upsert>)
      .def("accum", with_array<const float, &DeviceTable::accum>)
      .def("apply_gradients", apply_gradients)
      .def("remove", remove_keys);
}

}  // namespace headrace::python
