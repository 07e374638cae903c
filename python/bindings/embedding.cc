#include <forward_list>

#include "arrays.h"
#include "bindings.h"
#include "call.h"
#include "core/options.h"
#include "device.h"
#include "device/plugin.h"
#include "embedding/options.h"
#include "headrace/embedding_table.h"
#include "headrace/error.h"

namespace headrace::python {
namespace {

// An array of int64 or int32, or a list of str and bytes, which must outlive this unchanged.
class PythonKeys {
 public:
  explicit PythonKeys(nb::handle keys) {
    if (nb::isinstance<nb::list>(keys)) {
      texts_.reserve(nb::len(keys));
      for (const nb::handle key : keys) texts_.push_back(text_of(key));
      keys_ = texts_;
    } else if (Array<const int32_t> narrow; nb::try_cast(keys, narrow, false)) {
      keys_ = std::span(narrow.data(), narrow.size());
    } else {
      keys_ = span_of<const int64_t>(keys);
    }
  }
  PythonKeys(const PythonKeys&) = delete;
  PythonKeys& operator=(const PythonKeys&) = delete;

  Keys view() const { return keys_; }

 private:
  std::string_view text_of(nb::handle key) {
    if (PyBytes_Check(key.ptr())) return {PyBytes_AsString(key.ptr()), nb::len(key)};
    if (!PyUnicode_Check(key.ptr())) {
      throw DataError("The key at index " + std::to_string(texts_.size()) + " is of type " +
                      nb::inst_name(key).c_str() + ", but the table's keys are strings.");
    }
    Py_ssize_t size = 0;
    if (const char* text = PyUnicode_AsUTF8AndSize(key.ptr(), &size)) {
      return {text, static_cast<size_t>(size)};
    }
    PyErr_Clear();
    return escaped_.emplace_front(to_bytes(key));
  }

  std::vector<std::string_view> texts_;
  std::forward_list<std::string> escaped_;
  Keys keys_;
};

// From (offsets, weights or None, the combiner's number).
Bags bags_of(nb::handle bags) {
  return {span_of<const int64_t>(bags[0]),
          bags[1].is_none() ? std::span<const float>() : span_of<const float>(bags[1]),
          static_cast<Combiner>(nb::cast<uint8_t>(bags[2]))};
}

// How a table's calls hear of Ctrl-C, and say what they have to say.
struct Wires {
  std::atomic<bool> stop = false;
  Mailbox mailbox;
};

void run_long(const std::vector<std::shared_ptr<Wires>>& all, const std::function<void()>& work) {
  std::vector<std::atomic<bool>*> stops(all.size());
  std::ranges::transform(all, stops.begin(), [](const auto& wires) { return &wires->stop; });
  Resources unused;
  supervise(unused, OnTerminate::kEndAtOnce, work, stops);
  for (const auto& wires : all) wires->mailbox.show_waiting();
}

struct PythonTable {
  std::shared_ptr<Wires> wires = std::make_shared<Wires>();
  std::optional<EmbeddingTable> table;

  EmbeddingResources resources_from(const nb::dict& keywords) const {
    auto resources = options_of<EmbeddingResources>(keywords);
    // Only this thread knows which GPU is the current one.
    if (const Device* device = find_device(resources.device)) {
      resources.device = "cuda:" + std::to_string(device->index());
    }
    resources.stop = &wires->stop;
    resources.on_message = [own = wires](std::string_view line) { own->mailbox.post(line); };
    return resources;
  }

  template <class Get>
  auto ask(Get get) {
    return without_gil([&] { return std::invoke(get, *table); });
  }
};

PythonTable create(const nb::dict& keywords, const nb::dict& resource_keywords) {
  PythonTable self;
  const EmbeddingOptions options = table_options_from_json(to_json(keywords));
  const EmbeddingResources resources = self.resources_from(resource_keywords);
  const auto make = [&] { self.table.emplace(options, resources); };
  // A sharded table may have to wait for the job to start.
  resources.sharded ? run_long({self.wires}, make) : without_gil(make);
  return self;
}

std::optional<uint64_t> generation_of(nb::handle value) {
  return value.is_none() ? std::nullopt : std::optional(nb::cast<uint64_t>(value));
}

PythonTable load(nb::handle path, const nb::dict& keywords, const nb::tuple& chosen) {
  PythonTable self;
  const EmbeddingResources resources = self.resources_from(keywords);
  const TableChoice choice{to_bytes(chosen[0]), generation_of(chosen[1]), nb::cast<int>(chosen[2]),
                           nb::cast<int>(chosen[3])};
  const std::string place = to_bytes(path);
  run_long({self.wires}, [&] { self.table = EmbeddingTable::load(place, resources, choice); });
  return self;
}

// Binds a member that takes keys and an array.
template <class T, auto kMember>
void with_array(PythonTable& self, nb::handle given, nb::handle array) {
  const PythonKeys keys(given);
  const std::span<T> values = span_of<T>(array);
  without_gil([&] { ((*self.table).*kMember)(keys.view(), values); });
}

// Binds a long member that takes a path, and perhaps more.
template <auto kMember, class... More>
void with_path(PythonTable& self, nb::handle path, More... more) {
  const std::string place = to_bytes(path);
  run_long({self.wires}, [&] { ((*self.table).*kMember)(place, more...); });
}

template <auto kMember>
void with_tfra_names(PythonTable& self, nb::handle path, nb::handle name, const nb::dict& slots) {
  TfraNames names{to_bytes(name)};
  for (const auto [slot, variable] : slots) names.slots[to_bytes(slot)] = to_bytes(variable);
  with_path<kMember>(self, path, std::cref(names));
}

void lookup_pooled(PythonTable& self, nb::handle given, nb::handle pooling, nb::handle out) {
  const PythonKeys keys(given);
  const Bags bags = bags_of(pooling);
  const std::span<float> rows = span_of<float>(out);
  without_gil([&] { self.table->lookup_pooled(keys.view(), bags, rows); });
}

// Each is (keys, gradients, bags or None).
void apply_gradients(PythonTable& self, const nb::list& given) {
  std::forward_list<PythonKeys> keys;
  std::vector<LookupGradients> lookups;
  for (const nb::handle lookup : given) {
    lookups.push_back({keys.emplace_front(lookup[0]).view(), span_of<const float>(lookup[1])});
    if (!lookup[2].is_none()) lookups.back().bags = bags_of(lookup[2]);
  }
  without_gil([&] { self.table->apply_gradients(lookups); });
}

void remove_keys(PythonTable& self, nb::handle given) {
  const PythonKeys keys(given);
  without_gil([&] { self.table->remove(keys.view()); });
}

nb::object export_next(PythonTable& self, size_t most, ExportedRows& batch) {
  if (!self.ask([&](auto& table) { return table.export_next(most, batch); })) return nb::none();
  const nb::object keys =
      batch.texts.empty() ? to_numpy(std::move(batch.numbers)) : to_str_list(batch.texts);
  return nb::make_tuple(keys, to_numpy(std::move(batch.rows)));
}

void shard_of(nb::handle given, int num_shards, nb::handle out) {
  const PythonKeys keys(given);
  EmbeddingTable::shard_of(keys.view(), num_shards, span_of<int32_t>(out));
}

// Python's class lets one thread at a time use it.
class PythonCheckpoint {
 public:
  PythonCheckpoint(nb::handle path, const nb::dict& given, int keep) {
    std::map<std::string, EmbeddingTable> tables;
    for (const auto [name, value] : given) {
      const auto& table = nb::cast<const PythonTable&>(value);
      tables.emplace(to_bytes(name), *table.table);
      wires_.push_back(table.wires);
    }
    checkpoint_.emplace(to_bytes(path), std::move(tables), keep);
  }

  uint64_t save(const nb::dict& given, bool incremental) {
    TableCheckpoint::Extras extras;
    for (const auto [label, value] : given) {
      extras[to_bytes(label)] = view_of(nb::cast<nb::bytes>(value));
    }
    uint64_t generation = 0;
    run_long(wires_, [&] { generation = checkpoint_->save(extras, incremental); });
    return generation;
  }

  nb::object restore(nb::handle chosen) {
    const std::optional<uint64_t> generation = generation_of(chosen);
    std::optional<TableCheckpoint::Extras> extras;
    run_long(wires_, [&] { extras = checkpoint_->restore(generation); });
    if (!extras) return nb::none();
    nb::dict found;
    for (const auto& [label, bytes] : *extras) found[to_str(label)] = to_python(bytes);
    return found;
  }

  nb::str generations() {
    const auto kept = without_gil([&] { return checkpoint_->generations(); });
    return to_str(to_text(Json(kept)));
  }

 private:
  std::vector<std::shared_ptr<Wires>> wires_;
  std::optional<TableCheckpoint> checkpoint_;
};

}  // namespace

nb::object wrap_table(const EmbeddingTable& table) { return nb::cast(PythonTable{.table = table}); }

void bind_embedding(nb::module_& module) {
  using Own = EmbeddingTable;
  module.def("check_optimizer", [](const nb::dict& given) { optimizer_from_json(to_json(given)); });
  module.def("shard_of", shard_of);
  nb::class_<ExportedRows>(module, "ExportCursor").def(nb::init<>());
  nb::class_<PythonTable>(module, "Table")
      .def_static("create", create)
      .def_static("load", load)
      .def("options",
           [](PythonTable& self) {
             return to_str(to_text(table_options_to_json(self.ask(&Own::options))));
           })
      .def("size", [](PythonTable& self) { return self.ask(&Own::size); })
      .def("step", [](PythonTable& self) { return self.ask(&Own::step); })
      .def("set_step", [](PythonTable& self,
                          uint64_t step) { without_gil([&] { self.table->set_step(step); }); })
      .def("set_learning_rate",
           [](PythonTable& self, double rate) {
             without_gil([&] { self.table->set_learning_rate(rate); });
           })
      .def("gpu", [](PythonTable& self) { return self.table->device().value_or(-1); })
      .def("on_stream", [](PythonTable& self,
                           uintptr_t stream) { return self.table->on_stream(stream_of(stream)); })
      .def("lookup", with_array<float, &Own::lookup>)
      .def("lookup_pooled", lookup_pooled)
      .def("contains", with_array<bool, &Own::contains>)
      .def("upsert", with_array<const float, &Own::upsert>)
      .def("accum", with_array<const float, &Own::accum>)
      .def("apply_gradients", apply_gradients)
      .def("remove", remove_keys)
      .def("clear", [](PythonTable& self) { without_gil([&] { self.table->clear(); }); })
      .def("export_next", export_next)
      .def("save", with_path<&Own::save, bool>)
      .def("copy_to", with_path<&Own::copy_to>)
      .def("save_to_file", with_path<&Own::save_to_file, size_t>)
      .def("load_from_file", with_path<&Own::load_from_file, size_t>)
      .def("export_tfra", with_tfra_names<&Own::export_tfra>)
      .def("import_tfra", with_tfra_names<&Own::import_tfra>);
  nb::class_<PythonCheckpoint>(module, "TableCheckpoint")
      .def(nb::init<nb::handle, const nb::dict&, int>())
      .def("save", &PythonCheckpoint::save)
      .def("restore", &PythonCheckpoint::restore, nb::arg().none())
      .def("generations", &PythonCheckpoint::generations);
}

}  // namespace headrace::python
