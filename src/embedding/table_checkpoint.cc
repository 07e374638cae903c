#include <list>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "embedding/options.h"
#include "embedding/redis/redis_backend.h"
#include "embedding/table_snapshot.h"
#include "runtime/manifest.h"

namespace headrace {
namespace {

StoredPart write_extra(SnapshotWriter& writer, size_t index, const std::string& bytes) {
  StoredPart part{fmt::format("extra_{}", index), writer.generation(), bytes.size(),
                  to_hex(hash_bytes(bytes))};
  const auto file = writer.create(part.name);
  file->write_at(0, std::as_bytes(std::span(bytes)));
  file->sync();
  return part;
}

}  // namespace

class TableCheckpoint::Impl {
 public:
  Impl(std::string path, std::map<std::string, EmbeddingTable> tables, int keep)
      : folder_(std::move(path)), tables_(std::move(tables)), keep_(keep) {
    if (keep < 1) fail<OptionError>("keep is {}, but must be at least 1.", keep);
    if (is_redis_uri(folder_)) fail<OptionError>("Redis holds no snapshots. Use copy_to.");
    for (const auto& [name, table] : tables_) {
      if (name.empty() || !is_utf8(name)) {
        fail<OptionError>("A table is named {}, but a name must be text.", quote(name));
      }
      if (const Shards* shards = table.table().shards()) comm_ = &shards->comm();
      const auto [other, is_new] = by_address_.try_emplace(&table.table(), name);
      if (is_new) continue;
      fail<OptionError>("{} and {} are the same table. Name it once.", quote(other->second),
                        quote(name));
    }
    if (tables_.empty()) own_context_ = Context::lasting({}, 1);
    files_ = &context().files_for(folder_);
  }

  uint64_t save(const Extras& extras, bool incremental, bool is_checkpoint) {
    StoredTables now;
    now.is_checkpoint = is_checkpoint;
    comm_->together("for saving tables", [&] {
      const ForkDelay delay;
      const std::list<Table::Pause> pauses = pause_all();
      const Reservation uploads = reserve_uploads(pauses);
      if (comm_->any(!writer_)) writer_.emplace(*files_, *comm_, folder_, kTablesKind).keep(keep_);
      try {
        commit(pauses, extras, incremental, now);
      } catch (const SnapshotError&) {
        throw;  // A new writer would take the folder back from the run that has taken it over.
      } catch (...) {
        writer_.reset();
        throw;
      }
    });
    return now.generation;
  }

  std::optional<Extras> restore(std::optional<uint64_t> generation) {
    std::optional<Extras> extras;
    comm_->together("for restoring tables", [&] {
      const ForkDelay delay;
      const std::list<Table::Pause> pauses = pause_all();
      const auto use = [&](const StoredTables& stored) {
        check_suits(stored);
        share_damage(*comm_, [&] { extras = read_extras(stored); });
        replace_contents(pauses, stored);
      };
      check_folder_is_shared(*comm_, *files_, folder_);
      if (generation || !has_only_a_torn_save()) {
        use_tables(*files_, folder_, generation, context().progress(), use);
      }
      comm_->barrier();
    });
    return extras;
  }

  std::vector<uint64_t> generations() const { return generations_oldest_first(*files_, folder_); }

 private:
  Context& context() const {
    return own_context_ ? *own_context_ : tables_.begin()->second.table().context();
  }

  Reservation reserve_uploads(const std::list<Table::Pause>& pauses) const {
    if (pauses.empty() || !files_->is_remote()) return {};
    return pauses.front().alone(
        [&] { return pauses.front().table().backend().reserve(kUploadBytes, "upload a table"); });
  }

  // Rank 0 writes what all ranks have alike: the extras, and the tables that are not sharded.
  void commit(const std::list<Table::Pause>& pauses, const Extras& extras, bool incremental,
              StoredTables& now) {
    now.generation = writer_->generation();
    StoredTables last = last_save();
    if (last.generation != 0) check_may_replace(last, now);
    if (!incremental) last = {};
    Json own_shards = Json::object();
    std::vector<std::pair<const Table::Pause*, uint64_t>> tokens;
    for (const auto& [name, handle] : tables_) {
      Table& table = handle.table();
      const auto is_its = [&](const Table::Pause& pause) { return &pause.table() == &table; };
      const Table::Pause& pause = *std::ranges::find_if(pauses, is_its);
      if (comm_->rank() == 0 || table.shards() != nullptr) {
        const StoredShard shard = write_shard(
            *writer_, *comm_, pause, extendable(table, last.find(name)), now.tables.size());
        own_shards[name] = shard.to_json();
        tokens.emplace_back(&pause, shard.token);
      }
      now.tables.push_back({name, table.format().options, table.backend().counters()});
    }
    for (const auto& [label, bytes] : extras) {
      if (comm_->rank() != 0) break;
      const StoredPart part = write_extra(*writer_, now.extras.size(), bytes);
      writer_->list(now.extras[label] = part);
    }
    Json meta = now.meta();
    for (const std::string& text : comm_->allgather(to_text(own_shards))) {
      const Json shards = Json::parse(text);
      for (Json& table : meta["tables"]) {
        const std::string name = table["name"];
        if (shards.contains(name)) table["shards"].push_back(shards[name]);
        if (shards.contains(name) || tables_.at(name).table().shards() == nullptr) continue;
        fail<OptionError>("Not every worker has named a table {}. Give them the same names.",
                          quote(name));
      }
    }
    writer_->commit(meta);
    for (const auto& saved : tokens) {
      saved.first->alone([&] { saved.first->table().backend().mark_saved(saved.second); });
    }
  }

  Extras read_extras(const StoredTables& stored) const {
    Extras extras;
    for (const auto& [label, part] : stored.extras) {
      const auto file = open_part(*files_, folder_, part);
      check_checksum(*file, part, to_hex(hash_bytes(extras[label] = read_whole(*file))));
    }
    return extras;
  }

  // In one order, so that two checkpoints of the same tables cannot wait for each other.
  std::list<Table::Pause> pause_all() const {
    std::list<Table::Pause> pauses;
    for (const auto& [table, name] : by_address_) pauses.emplace_back(*table);
    return pauses;
  }

  // A crash amid the very first commit leaves a manifest that is cut short, and nothing is lost.
  bool has_only_a_torn_save() const {
    if (generations() != std::vector<uint64_t>{1}) return false;
    const std::string text = read_whole(*files_->open(join_path(folder_, SnapshotFile{1}.name())));
    return !text.ends_with("\n}\n") && Snapshot::kind_at(*files_, folder_) == "";
  }

  StoredTables last_save() const {
    StoredTables last;
    use_newest(*files_, folder_, kTablesKind, {}, [&](uint64_t generation, const Json& manifest) {
      last = StoredTables(manifest, generation, folder_);
    });
    return last;
  }

  // This rank's shard of the last save, if changes can be added to that.
  const StoredShard* extendable(Table& table, const StoredTable* before) const {
    const auto [shard, num_shards] = place_of(table);
    if (before == nullptr || std::cmp_not_equal(before->shards.size(), num_shards)) return nullptr;
    const auto is_there = [&](const StoredPart& part) {
      const FileInfo info = files_->info(join_path(folder_, part.file_name()));
      return info.kind == FileInfo::Kind::kFile && info.size == part.size;
    };
    const StoredShard& last = before->shards[shard];
    return std::ranges::all_of(last.parts, is_there) ? &last : nullptr;
  }

  void check_names(const StoredTables& stored) const {
    std::vector<std::string> names;
    names.reserve(tables_.size());
    for (const auto& [name, table] : tables_) names.push_back(name);
    if (!std::ranges::is_permutation(names, stored.names())) {
      fail<SnapshotError>("{} holds the tables {}, but these are {}. Name another folder.",
                          quote(folder_), quote_list(stored.names()), quote_list(names));
    }
  }

  void check_options(const StoredTable& found) const {
    const std::string differs =
        differences(found.options, tables_.at(found.name).table().format().options);
    if (differs.empty()) return;
    fail<SnapshotError>("Table {} of {} has other options: {}. Use those, or another folder.",
                        quote(found.name), quote(folder_), differs);
  }

  void check_may_replace(const StoredTables& last, const StoredTables& now) const {
    check_names(last);
    if (last.is_checkpoint && !now.is_checkpoint) {
      fail<SnapshotError>(
          "{} holds a TableCheckpoint, whose saves this would remove. Save through that, or name "
          "another folder.",
          quote(folder_));
    }
    for (const StoredTable& found : last.tables) {
      check_options(found);
      const auto& whole = tables_.at(found.name).table().whole();
      if (!whole || (whole->folder != folder_ && whole->token != found.shards[0].token)) continue;
      fail<SnapshotError>(
          "Table {} is one shard of what {} holds, and the other shards' rows would be lost. Give "
          "each shard a folder of its own.",
          quote(found.name), quote(folder_));
    }
  }

  void check_suits(const StoredTables& stored) const {
    check_names(stored);
    for (const StoredTable& found : stored.tables) {
      tables_.at(found.name).table().check_writable();
      if (tables_.at(found.name).table().backend().is_shared()) {
        fail<OptionError>(
            "Table {} is in Redis, where others may be using it. Load the snapshot "
            "and publish it with copy_to.",
            quote(found.name));
      }
      check_options(found);
    }
  }

  // Tables that hold nothing yet have nothing to lose, so for those one pass over the parts does.
  void replace_contents(const std::list<Table::Pause>& pauses, const StoredTables& stored) {
    const auto each_table = [&](auto work) {
      for (const Table::Pause& pause : pauses) {
        Table& table = pause.table();
        pause.alone([&] { work(table, *stored.find(by_address_.at(&table))); });
      }
    };
    const auto is_new = [](const Table::Pause& pause) {
      return pause.table().backend().counters().clock == 0 && pause.table().backend().size() == 0;
    };
    if (comm_->any(!std::ranges::all_of(pauses, is_new)))
      share_damage(*comm_, [&] { verify(stored); });
    const auto empty = [](Table& table, const StoredTable&) {
      table.backend().clear();
      table.backend().set_counters({});
      table.whole().reset();
      if (Shards* shards = table.shards()) shards->set_size(0);
    };
    each_table(empty);
    try {
      share_damage(*comm_, [&] {
        each_table([&](Table& table, const StoredTable& own) {
          fill_table(table, *files_, folder_, own, place_of(table));
        });
      });
    } catch (...) {
      each_table(empty);
      throw;
    }
    each_table([](Table& table, const StoredTable& own) {
      table.format().options = own.options;
      if (Shards* shards = table.shards()) shards->set_size(own.size());
    });
  }

  void verify(const StoredTables& stored) const {
    for (const StoredTable& table : stored.tables) {
      const auto [shard, num_shards] = place_of(tables_.at(table.name).table());
      for (const StoredPart& part : table.parts_for(shard, num_shards)) {
        const auto file = open_part(*files_, folder_, part);
        check_checksum(*file, part, checksum(*file, [&] { context().check_stop(); }));
      }
    }
  }

  std::string folder_;
  std::map<std::string, EmbeddingTable> tables_;
  std::map<Table*, std::string> by_address_;
  int keep_;
  FileSystem* files_ = nullptr;
  std::unique_ptr<Context> own_context_;  // Where no table lends one.
  Communicator alone_;
  Communicator* comm_ = &alone_;
  std::optional<SnapshotWriter> writer_;
};

TableCheckpoint::TableCheckpoint(std::string path, std::map<std::string, EmbeddingTable> tables,
                                 int keep)
    : impl_(std::make_unique<Impl>(std::move(path), std::move(tables), keep)) {}
TableCheckpoint::TableCheckpoint(TableCheckpoint&& other) noexcept = default;
TableCheckpoint& TableCheckpoint::operator=(TableCheckpoint&& other) noexcept = default;
TableCheckpoint::~TableCheckpoint() = default;

uint64_t TableCheckpoint::save(const Extras& extras, bool incremental) {
  return impl_->save(extras, incremental, true);
}

void EmbeddingTable::save(const std::string& path, bool incremental) const {
  TableCheckpoint::Impl(path, {{std::string(kLoneTable), *this}}, 1).save({}, incremental, false);
}

std::optional<TableCheckpoint::Extras> TableCheckpoint::restore(
    std::optional<uint64_t> generation) {
  return impl_->restore(generation);
}

std::vector<uint64_t> TableCheckpoint::generations() const { return impl_->generations(); }

}  // namespace headrace
