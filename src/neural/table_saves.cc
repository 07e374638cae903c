#include "neural/table_saves.h"

#include <nlohmann/json.hpp>

#include "embedding/block_stream.h"

namespace headrace {
namespace {

std::string frozen_stem(size_t table) { return fmt::format("frozen_{}_", table); }

}  // namespace

void TableSaves::save(SnapshotWriter& writer, const NeuralTables& tables) {
  Communicator& comm = context_.comm();
  StoredTables stored;
  Json own = Json::array();
  for (size_t i = 0; i < kNeuralTables; ++i) {
    if (!tables[i]) continue;
    Backend& backend = tables[i]->backend();
    const Table::Pause pause(*tables[i]);
    last_[i] = write_shard(writer, comm, pause, last_[i] ? &*last_[i] : nullptr, i);
    backend.mark_saved(last_[i]->token);
    own.push_back(last_[i]->to_json());
    stored.tables.push_back(
        {std::string(kNeuralTableNames[i]), tables[i]->format().options, backend.counters()});
  }
  Json meta = stored.meta();
  for (const std::string& text : comm.allgather(to_text(own))) {
    const Json shards = Json::parse(text);
    for (size_t i = 0; i < shards.size(); ++i) meta["tables"][i]["shards"].push_back(shards[i]);
  }
  if (comm.rank() == 0) writer.append("tables", to_text(meta));
}

void TableSaves::restore(const Snapshot& snapshot, const NeuralTables& tables) {
  const StoredTables stored(Json::parse(snapshot.read("tables"), nullptr, false),
                            snapshot.entries(), snapshot.generation(), snapshot.folder());
  for (size_t i = 0; i < kNeuralTables; ++i) {
    if (!tables[i]) continue;
    const StoredTable* found = stored.find(std::string(kNeuralTableNames[i]));
    snapshot.reader("tables").expect(found != nullptr, "a table is missing");
    const auto [rank, ranks] = place_of(*tables[i]);
    fill_table(*tables[i], snapshot.files(), snapshot.folder(), *found, {rank, ranks});
    if (std::cmp_equal(found->shards.size(), ranks)) last_[i] = found->shards[rank];
  }
}

void TableSaves::save_frozen(SnapshotWriter& writer, const FrozenTables& tables) {
  if (!frozen_) {
    frozen_.emplace();
    for (size_t i = 0; i < kNeuralTables; ++i) {
      BlockWriter blocks(writer, fmt::format("{}{}_{}", frozen_stem(i), writer.generation(),
                                             context_.comm().rank()));
      tables[i].for_each_block([&](RecordBlock& block) {
        context_.comm().check();
        blocks.add(block);
      });
      std::ranges::copy(blocks.finish(), std::back_inserter(*frozen_));
    }
  }
  for (const StoredPart& part : *frozen_) writer.list(part);
}

// Copies, since a store would lose them when the checkpoint moves on.
void TableSaves::restore_frozen(const Snapshot& snapshot, FrozenTables& tables) {
  const Communicator& comm = context_.comm();
  const auto scratch = std::make_shared<SpillFile>(context_.scratch_opener());
  frozen_.emplace();
  int count = 0;
  for (const StoredPart& part : snapshot.entries()) {
    for (size_t i = 0; i < kNeuralTables; ++i) {
      if (!part.name.starts_with(frozen_stem(i)) || count++ % comm.size() != comm.rank()) continue;
      context_.check_stop();
      tables[i].blobs.push_back(scratch->append({snapshot.file(part.name), 0, part.size}));
      frozen_->push_back(part);
    }
  }
}

}  // namespace headrace
