#include "headrace/embedding_table.h"

#include "core/text.h"
#include "embedding/cuda/host_calls.h"
#include "embedding/lookups.h"
#include "embedding/options.h"
#include "embedding/redis/redis_backend.h"
#include "embedding/table_snapshot.h"
#include "embedding/tfra.h"
#include "embedding/updates.h"

namespace headrace {
namespace {

// Calls `change(keys, values)` on those that this worker owns. Keys may come without `values`,
// which `what` names.
template <class Change>
void change_owned(Table& table, Keys keys, std::string_view what, std::span<const float> values,
                  Change change) {
  if (table.shards() == nullptr) return change(keys, values);
  const RecordFormat& format = table.format();
  check_keys(keys, format.key_type);
  if (!what.empty()) check_shape(format, what, values.size(), keys.size());
  const LookupGradients given{keys, values};
  const OwnedRows owned =
      table.shards()->route(table.backend(), {&given, 1}, what.empty() ? 0 : format.dim);
  for (const LookupGradients& run : owned.runs) change(run.keys, run.values);
}

Table& unsharded(Table& table, std::string_view call) {
  if (table.shards() == nullptr) return table;
  fail<OptionError>(
      "{} does not work on a sharded table. A snapshot loads on any number of workers, so go "
      "through save and load, and call it in one process.",
      call);
}

}  // namespace

EmbeddingTable::EmbeddingTable(const EmbeddingOptions& options, const EmbeddingResources& resources)
    : table_(std::make_shared<Table>(options, resources)) {}

EmbeddingTable EmbeddingTable::load(const std::string& path, const EmbeddingResources& resources,
                                    const TableChoice& choice) {
  if (!resources.backend.empty()) {
    fail<OptionError>("load takes no backend. Load a snapshot and copy_to it, or load its URI.");
  }
  if (!is_redis_uri(path)) return EmbeddingTable(load_table(path, resources, choice));
  if (!choice.name.empty() || choice.generation || choice.num_shards != 1 || choice.shard != 0) {
    fail<OptionError>("name, generation and shards are for snapshots, and not for Redis.");
  }
  EmbeddingResources own = resources;
  own.backend = path;
  return EmbeddingTable(std::make_shared<Table>(std::nullopt, own));
}

EmbeddingOptions EmbeddingTable::options() const {
  return table_->read(0, [&](Call&) { return table_->format().options; });
}

uint64_t EmbeddingTable::size() const {
  if (const Shards* shards = table_->shards()) return shards->size();
  return table_->read(0, [&](Call&) { return table_->backend().size(); });
}

uint64_t EmbeddingTable::step() const {
  return table_->read(0, [&](Call&) { return table_->backend().counters().step; });
}

void EmbeddingTable::set_step(uint64_t step) {
  Backend& backend = table_->backend();
  table_->write(0, [&](Call&) { backend.set_counters({step, backend.counters().clock}); });
}

void EmbeddingTable::set_learning_rate(double rate) {
  table_->write(0, [&](Call&) {
    EmbeddingOptions options = table_->format().options;
    double* own = learning_rate_in(options.optimizer);
    if (own == nullptr) fail<OptionError>("The table has no optimizer, and so no learning_rate.");
    *own = rate;
    table_->format().options = checked(options);
  });
}

std::optional<int> EmbeddingTable::device() const {
  if (table_->on_device() == nullptr) return std::nullopt;
  return table_->on_device()->queue().device().index();
}

void EmbeddingTable::lookup(Keys keys, std::span<float> rows) const {
  table_->read_together("a lookup", keys.size(), [&](Call& call) {
    if (device()) return HostCalls(*table_, call).lookup(keys, rows);
    look_up(*table_, call, keys, rows);
  });
}

void EmbeddingTable::lookup_pooled(Keys keys, const Bags& bags, std::span<float> rows) const {
  table_->read_together("a lookup", keys.size(), [&](Call& call) {
    if (device()) return HostCalls(*table_, call).lookup_pooled(keys, bags, rows);
    look_up_pooled(*table_, call, keys, bags, rows);
  });
}

void EmbeddingTable::contains(Keys keys, std::span<bool> found) const {
  table_->read_together("a lookup", keys.size(), [&](Call& call) {
    if (device()) return HostCalls(*table_, call).contains(keys, found);
    look_for(*table_, call, keys, found);
  });
}

void EmbeddingTable::upsert(Keys keys, std::span<const float> rows) {
  table_->write_together("an upsert", keys.size(), [&](Call& call) {
    if (device()) return HostCalls(*table_, call).upsert(keys, rows);
    change_owned(*table_, keys, "rows", rows,
                 [&](Keys own, auto values) { upsert_rows(*table_, call, own, values); });
    table_->backend().end_write(call, false);
  });
}

void EmbeddingTable::accum(Keys keys, std::span<const float> deltas) {
  table_->write_together("an accum", keys.size(), [&](Call& call) {
    if (device()) return HostCalls(*table_, call).accum(keys, deltas);
    change_owned(*table_, keys, "deltas", deltas,
                 [&](Keys own, auto values) { add_to_rows(*table_, call, own, values); });
    table_->backend().end_write(call, false);
  });
}

void EmbeddingTable::apply_gradients(Keys keys, std::span<const float> gradients) {
  const LookupGradients lookup{keys, gradients};
  apply_gradients({&lookup, 1});
}

void EmbeddingTable::apply_gradients(std::span<const LookupGradients> lookups) {
  size_t count = 0;
  for (const LookupGradients& lookup : lookups) count += lookup.keys.size();
  table_->write_together(table_->describe_step(), count, [&](Call& call) {
    if (device()) return HostCalls(*table_, call).apply_gradients(lookups);
    const Shards* shards = table_->shards();
    OwnedRows owned;
    if (shards != nullptr) {
      check_gradients(table_->format(), lookups);
      owned = shards->route(table_->backend(), lookups, table_->format().dim);
      // As a process that has no gradients takes no step.
      if (std::ranges::all_of(owned.messages, &std::string::empty)) return;
    }
    step_rows(*table_, call, shards != nullptr ? owned.runs : lookups);
    table_->backend().end_write(call, true);
  });
}

void EmbeddingTable::remove(Keys keys) {
  table_->write_together("a removal", keys.size(), [&](Call& call) {
    if (device()) return HostCalls(*table_, call).remove(keys);
    change_owned(*table_, keys, "", {}, [&](Keys own, auto) { remove_rows(*table_, call, own); });
  });
}

void EmbeddingTable::clear() {
  table_->write_together("clearing", 0, [&](Call&) { table_->backend().clear(); });
}

bool EmbeddingTable::export_next(size_t most, ExportedRows& batch) const {
  return table_->read(most, [&](Call& call) { return export_rows(*table_, call, most, batch); });
}

void EmbeddingTable::copy_to(const std::string& uri) const {
  if (!is_redis_uri(uri)) {
    fail<OptionError>("copy_to takes a redis:// URI. To write to {}, use save.", quote(uri));
  }
  const ForkDelay delay;
  const Table::Pause pause(unsharded(*table_, "copy_to"));
  publish_in_redis(uri, table_->resources().timeout, table_->format(),
                   table_->backend().counters().step,
                   [&](const auto& take) { pause.scan({}, take); });
}

void EmbeddingTable::save_to_file(const std::string& path, size_t buffer_size) const {
  write_tfra_pair(unsharded(*table_, "save_to_file"), path, buffer_size);
}

void EmbeddingTable::load_from_file(const std::string& path, size_t buffer_size) {
  read_tfra_pair(unsharded(*table_, "load_from_file"), path, buffer_size);
}

void EmbeddingTable::export_tfra(const std::string& folder, const TfraNames& names) const {
  write_tfra_folder(unsharded(*table_, "export_tfra"), folder, names);
}

void EmbeddingTable::import_tfra(const std::string& folder, const TfraNames& names) {
  read_tfra_folder(unsharded(*table_, "import_tfra"), folder, names);
}

void EmbeddingTable::shard_of(Keys keys, int num_shards, std::span<int32_t> shards) {
  if (num_shards < 1) fail<OptionError>("num_shards is {}, but must be at least 1.", num_shards);
  if (shards.size() != keys.size()) {
    fail<DataError>("There is room for {} shards, but {} keys.", shards.size(), keys.size());
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    shards[i] = headrace::shard_of(code_of(keys, i), num_shards);
  }
}

}  // namespace headrace
