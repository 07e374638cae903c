#include "embedding/cuda/device_calls.h"

namespace headrace {
namespace {

// Gives a read or a write that makes `work` of the table's calls, in the order of `stream`.
template <class Work>
auto on(Table& table, StreamHandle stream, Work work) {
  return [&table, stream, work](Call& call) {
    table.on_device()->queue().in_order_of(stream, [&] { work(DeviceCalls(table, call)); });
  };
}

}  // namespace

DeviceTable::DeviceTable(std::shared_ptr<Table> table, void* stream)
    : table_(std::move(table)), stream_(stream) {
  if (table_->on_device() != nullptr) return;
  fail<OptionError>("The table is not on a GPU. Make or load it with device 'cuda'.");
}

void DeviceTable::lookup(std::span<const int64_t> keys, std::span<float> rows) const {
  table_->read_together("a lookup", 0,
                        on(*table_, stream_, [&](DeviceCalls own) { own.lookup(keys, rows); }));
}

void DeviceTable::lookup_pooled(std::span<const int64_t> keys, const Bags& bags,
                                std::span<float> rows) const {
  const auto work = [&](DeviceCalls own) { own.lookup_pooled(keys, bags, rows); };
  table_->read_together("a lookup", 0, on(*table_, stream_, work));
}

void DeviceTable::contains(std::span<const int64_t> keys, std::span<bool> found) const {
  table_->read_together("a lookup", 0,
                        on(*table_, stream_, [&](DeviceCalls own) { own.contains(keys, found); }));
}

void DeviceTable::upsert(std::span<const int64_t> keys, std::span<const float> rows) {
  table_->write_together("an upsert", 0,
                         on(*table_, stream_, [&](DeviceCalls own) { own.upsert(keys, rows); }));
}

void DeviceTable::accum(std::span<const int64_t> keys, std::span<const float> deltas) {
  table_->write_together("an accum", 0,
                         on(*table_, stream_, [&](DeviceCalls own) { own.accum(keys, deltas); }));
}

void DeviceTable::apply_gradients(std::span<const DeviceGradients> lookups) {
  const auto work = [&](DeviceCalls own) { own.apply_gradients(lookups); };
  table_->write_together(table_->describe_step(), 0, on(*table_, stream_, work));
}

void DeviceTable::remove(std::span<const int64_t> keys) {
  table_->write_together("a removal", 0,
                         on(*table_, stream_, [&](DeviceCalls own) { own.remove(keys); }));
}

}  // namespace headrace
