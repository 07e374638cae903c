#include "embedding/table_snapshot.h"

#include <nlohmann/json.hpp>
#include <random>

#include "core/text.h"
#include "embedding/block_stream.h"
#include "embedding/options.h"
#include "runtime/manifest.h"

namespace headrace {
namespace {

using Kind = RecordBlock::Kind;

// Loading opens each part, so saves of few changes may not pile up for ever either.
constexpr size_t kMostSavesOfChanges = 64;

// Changes are compacted once they would make loading take about twice as long.
bool is_worth_extending(const StoredShard& last, uint64_t size) {
  double bytes = 0;
  size_t saves = 0;
  for (size_t i = 0; i < last.parts.size(); ++i) {
    bytes += static_cast<double>(last.parts[i].size);
    saves += i > 0 && last.parts[i].generation != last.parts[i - 1].generation ? 1 : 0;
  }
  const double whole_now = static_cast<double>(last.whole_bytes) * static_cast<double>(size) /
                           static_cast<double>(std::max<uint64_t>(last.whole_size, 1));
  return saves < kMostSavesOfChanges && bytes < 1.75 * whole_now;
}

const StoredTable& choose(const StoredTables& stored, const std::string& folder,
                          const std::string& name) {
  if (name.empty() && stored.tables.size() == 1) return stored.tables[0];
  if (const StoredTable* found = stored.find(name)) return *found;
  fail<SnapshotError>("{} holds the tables {}. Set name to one of them.{}", quote(folder),
                      quote_list(stored.names()), suggest(name, stored.names()));
}

[[noreturn]] void refuse_absent(FileSystem& files, const std::string& folder) {
  if (files.info(folder).kind == FileInfo::Kind::kMissing) {
    fail<IoError>("There is no table at {}: no such folder.", quote(folder));
  }
  fail<SnapshotError>(
      "{} holds no table. Name a folder that save wrote, or read TFRA's files with load_from_file "
      "or import_tfra.",
      quote(folder));
}

}  // namespace

Json StoredShard::to_json() const {
  Json names = Json::array();
  for (const StoredPart& part : parts) names.push_back(part.name);
  return {{"size", size},
          {"token", to_hex(token)},
          {"whole_bytes", whole_bytes},
          {"whole_size", whole_size},
          {"parts", names}};
}

uint64_t StoredTable::size() const {
  uint64_t sum = 0;
  for (const StoredShard& shard : shards) sum += shard.size;
  return sum;
}

// Shards are equal ranges of one hash, so only those that overlap count.
std::vector<StoredPart> StoredTable::parts_for(int shard, int num_shards) const {
  std::vector<StoredPart> found;
  for (uint64_t i = 0; i < shards.size(); ++i) {
    if (i * num_shards >= (shard + 1) * shards.size()) continue;
    if (shard * shards.size() >= (i + 1) * num_shards) continue;
    found.insert(found.end(), shards[i].parts.begin(), shards[i].parts.end());
  }
  return found;
}

StoredTables::StoredTables(const Json& manifest, uint64_t generation, const std::string& folder)
    : StoredTables(manifest["meta"], parts_of(manifest, generation), generation, folder) {}

StoredTables::StoredTables(const Json& meta, const std::vector<StoredPart>& entries,
                           uint64_t generation, const std::string& folder)
    : generation(generation) {
  std::map<std::string, StoredPart> parts;
  for (const StoredPart& part : entries) parts[part.name] = part;
  try {
    is_checkpoint = meta.value("checkpoint", false);
    for (const Json& json : meta.at("tables")) {
      StoredTable& table = tables.emplace_back(StoredTable{
          .name = json.at("name"),
          .options = table_options_from_json(json.at("options")),
          .counters = {json.at("step"), json.at("clock")},
      });
      if (json.at("shards").empty()) throw std::runtime_error("a table has no shard");
      for (const Json& entry : json["shards"]) {
        StoredShard& shard = table.shards.emplace_back(StoredShard{
            .size = entry.at("size"),
            .token = std::stoull(entry.at("token").get<std::string>(), nullptr, 16),
            .whole_bytes = entry.at("whole_bytes"),
            .whole_size = entry.at("whole_size"),
        });
        for (const Json& name : entry.at("parts")) shard.parts.push_back(parts.at(name));
      }
    }
    for (const auto& [label, name] : meta.at("extras").items()) {
      extras[label] = parts.at(name);
    }
  } catch (const std::exception& error) {
    fail<SnapshotError>("{} is not valid, or is from a newer Headrace: {}", quote(folder),
                        printable(error.what()));
  }
}

Json StoredTables::meta() const {
  Json json = {
      {"tables", Json::array()}, {"extras", Json::object()}, {"checkpoint", is_checkpoint}};
  for (const StoredTable& table : tables) {
    json["tables"].push_back({{"name", table.name},
                              {"options", table_options_to_json(table.options)},
                              {"step", table.counters.step},
                              {"clock", table.counters.clock},
                              {"shards", Json::array()}});
  }
  for (const auto& [label, part] : extras) json["extras"][label] = part.name;
  return json;
}

const StoredTable* StoredTables::find(const std::string& name) const {
  const auto found = std::ranges::find(tables, name, &StoredTable::name);
  return found == tables.end() ? nullptr : &*found;
}

std::vector<std::string> StoredTables::names() const {
  std::vector<std::string> names(tables.size());
  std::ranges::transform(tables, names.begin(), &StoredTable::name);
  return names;
}

std::vector<uint64_t> generations_oldest_first(FileSystem& files, const std::string& folder) {
  std::vector<uint64_t> kept = list_generations(files, folder);
  std::ranges::reverse(kept);
  return kept;
}

bool use_tables(FileSystem& files, const std::string& folder, std::optional<uint64_t> generation,
                Progress& progress, const std::function<void(const StoredTables&)>& use) {
  const auto use_manifest = [&](uint64_t number, const Json& manifest) {
    use(StoredTables(manifest, number, folder));
  };
  if (generation) {
    const std::vector<uint64_t> kept = generations_oldest_first(files, folder);
    if (std::ranges::count(kept, *generation) == 0) {
      fail<SnapshotError>("{} has no generation {}. It has: {}.", quote(folder), *generation,
                          kept.empty() ? "none" : to_text(Json(kept)));
    }
    const Json manifest = read_manifest(files, folder, *generation);
    check_kind(manifest, kTablesKind, folder);
    use_manifest(*generation, manifest);
    return true;
  }
  std::vector<std::string> damage;
  const auto note = [&](const std::string& found) { damage.push_back(found); };
  const bool is_used = use_newest(files, folder, kTablesKind, note, use_manifest);
  if (!is_used && !damage.empty()) {
    fail<SnapshotError>("{} Restore the folder from a copy, or remove it to start again.",
                        damage[0]);
  }
  for (const std::string& found : damage) progress.warn(found + " Using the save before it.");
  return is_used;
}

void check_folder_is_shared(Communicator& comm, FileSystem& files, const std::string& folder) {
  if (comm.size() == 1) return;
  const std::vector<std::string> all =
      comm.allgather(to_text(Json(list_generations(files, folder))));
  for (int rank = 1; rank < comm.size(); ++rank) {
    if (all[rank] == all[0]) continue;
    fail<SnapshotError>(
        "In {}, rank 0 sees the saves {} and rank {} sees {}. Name a folder that all workers "
        "share.",
        quote(folder), all[0], rank, all[rank]);
  }
}

void share_damage(Communicator& comm, const std::function<void()>& work) {
  std::string own;
  try {
    work();
  } catch (const Damage& damage) {
    own = damage.what();
  }
  for (const std::string& found : comm.allgather(own)) {
    if (!found.empty()) throw Damage(found);
  }
}

std::pair<int, int> place_of(Table& table) {
  if (table.shards() == nullptr) return {0, 1};
  return {table.shards()->comm().rank(), table.shards()->comm().size()};
}

StoredShard write_shard(SnapshotWriter& writer, const Communicator& comm, const Table::Pause& pause,
                        const StoredShard* last, size_t index) {
  Table& table = pause.table();
  const bool extends = last != nullptr && last->token == table.backend().saved_token() &&
                       is_worth_extending(*last, table.backend().size());
  StoredShard stored = extends ? *last : StoredShard();
  std::random_device random;
  stored.token = combine(random(), random()) | 1;
  stored.size = table.backend().size();

  Call call = table.begin(kKeysAtOnce);
  BlockWriter blocks(
      writer, fmt::format("rows_{}_{}_{}", writer.generation(), index, place_of(table).first));
  for (const Kind kind :
       {Kind::kRemovedRows, Kind::kRemovedCandidates, Kind::kRows, Kind::kCandidates}) {
    if (!extends && kind >= Kind::kRemovedRows) continue;
    Scan scan{kind, extends};
    take_with_read_ahead([&](RecordBlock& block) { return pause.next(call, scan, block); },
                         [&](const RecordBlock& block) {
                           comm.check();
                           blocks.add(block);
                         });
  }
  for (const StoredPart& part : blocks.finish()) {
    stored.parts.push_back(part);
    if (!extends) stored.whole_bytes += part.size;
  }
  if (!extends) stored.whole_size = stored.size;
  for (const StoredPart& part : stored.parts) writer.list(part);
  return stored;
}

void keep_records(RecordBlock& block, size_t record_bytes,
                  const std::function<bool(size_t)>& keeps) {
  std::vector<std::string_view> texts;
  const Keys keys = block.keys.view(texts);
  KeyColumn kept;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!keeps(i)) continue;
    if (!block.usage.empty()) block.usage[kept.size()] = block.usage[i];
    if (!block.records.empty() && kept.size() < i) {
      std::copy_n(&block.records[i * record_bytes], record_bytes,
                  &block.records[kept.size() * record_bytes]);
    }
    kept.add(keys, i);
  }
  if (!block.usage.empty()) block.usage.resize(kept.size());
  if (!block.records.empty()) block.records.resize(kept.size() * record_bytes);
  block.keys = std::move(kept);
}

TableFiller::TableFiller(Table& table, uint64_t rows, std::pair<int, int> place)
    : table_(table), place_(place), call_(table.begin(rows)) {
  table.backend().expect(rows / place.second);
}

void TableFiller::add(RecordBlock& block, bool may_be_foreign) {
  call_.check_stop();
  if (table_.shards() != nullptr) table_.shards()->comm().check();
  if (may_be_foreign && place_.second > 1) {
    const Keys keys = block.keys.view(texts_);
    keep_records(block, table_.format().bytes, [&](size_t i) {
      return shard_of(code_of(keys, i), place_.second) == place_.first;
    });
  }
  groups_.fill(call_, block.keys.view(texts_));
  table_.backend().restore(call_, groups_, block);
}

void fill_table(Table& table, FileSystem& files, const std::string& folder,
                const StoredTable& stored, std::pair<int, int> place) {
  const auto [shard, num_shards] = place;
  const bool is_cut_alike = std::cmp_equal(stored.shards.size(), num_shards);
  Backend& backend = table.backend();
  TableFiller filler(table, stored.size(), place);
  for (const StoredPart& part : stored.parts_for(shard, num_shards)) {
    BlockReader reader(files, folder, part, table.format());
    take_with_read_ahead([&](RecordBlock& block) { return reader.next(block); },
                         [&](RecordBlock& block) { filler.add(block, !is_cut_alike); });
  }
  backend.set_counters(stored.counters);
  if (place != place_of(table)) {
    table.whole() = {folder, stored.shards[0].token};
  } else if (is_cut_alike) {
    backend.mark_saved(stored.shards[shard].token);
  }
}

std::shared_ptr<Table> load_table(std::string path, const EmbeddingResources& resources,
                                  const TableChoice& choice,
                                  const std::shared_ptr<FileSystem>& local) {
  if (choice.shard < 0 || choice.shard >= choice.num_shards) {
    fail<OptionError>("shard is {}, but must be from 0 to below num_shards, which is {}.",
                      choice.shard, choice.num_shards);
  }
  if (resources.sharded && choice.num_shards != 1) {
    fail<OptionError>("A sharded table takes its shard from the job. Leave shard and num_shards.");
  }
  const auto served = file_system_for(path);
  FileSystem& files = served->is_remote() ? *served : *local;
  Progress progress(resources.quiet, resources.on_message);
  const auto comm = communicator_for(resources);
  std::shared_ptr<Table> table;
  const auto load = [&](const StoredTables& stored) {
    const StoredTable& chosen = choose(stored, path, choice.name);
    table.reset();
    table = std::make_shared<Table>(chosen.options, resources, local, comm);
    const auto place =
        resources.sharded ? place_of(*table) : std::pair(choice.shard, choice.num_shards);
    share_damage(*comm, [&] { fill_table(*table, files, path, chosen, place); });
    if (Shards* shards = table->shards()) shards->set_size(chosen.size());
  };
  comm->together("for loading a table", [&] {
    check_folder_is_shared(*comm, files, path);
    if (!use_tables(files, path, choice.generation, progress, load)) refuse_absent(files, path);
  });
  return table;
}

Json describe_tables(FileSystem& files, const std::string& folder, const Resources& resources) {
  Json described;
  const auto describe = [&](const StoredTables& stored) {
    const std::vector<uint64_t> kept = generations_oldest_first(files, folder);
    described = {{"kind", kTablesKind.name},        {"format_version", kTablesKind.version},
                 {"generation", stored.generation}, {"generations", kept},
                 {"extras", Json::array()},         {"tables", Json::object()}};
    for (const auto& [label, part] : stored.extras) described["extras"].push_back(label);
    for (const StoredTable& table : stored.tables) {
      uint64_t bytes = 0;
      for (const StoredPart& part : table.parts_for(0, 1)) {
        bytes += open_part(files, folder, part)->size();
      }
      described["tables"][table.name] = {{"size", table.size()},
                                         {"shards", table.shards.size()},
                                         {"step", table.counters.step},
                                         {"bytes", bytes},
                                         {"options", table_options_to_json(table.options)}};
    }
  };
  Progress progress(resources.quiet, resources.on_message);
  if (!use_tables(files, folder, {}, progress, describe)) refuse_absent(files, folder);
  return described;
}

}  // namespace headrace
