// Tables in a Snapshot. Each shard has a list of parts that are applied in order: those of a whole
// save, and then those of the changes since.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "embedding/table.h"
#include "runtime/snapshot.h"

namespace headrace {

constexpr SnapshotKind kTablesKind{.name = "table", .version = 1, .shares_parts = true};
/// The name under which `EmbeddingTable::save` stores its table.
constexpr std::string_view kLoneTable = "table";

/// The keys that one worker has saved: those for which `shard_of` gives its rank.
struct StoredShard {
  uint64_t size = 0;
  /// Drawn for each save, so that a table can tell that these are its own contents.
  uint64_t token = 0;
  uint64_t whole_bytes = 0;  ///< Of the parts of the last whole save,
  uint64_t whole_size = 0;   ///< and the rows that it had.
  std::vector<StoredPart> parts;

  /// Names the parts, and says no more of them.
  Json to_json() const;
};

/// What a manifest says of one table.
struct StoredTable {
  std::string name;
  EmbeddingOptions options;
  Counters counters;
  std::vector<StoredShard> shards;

  uint64_t size() const;
  /// The parts that may hold keys of that shard, however many there were at the save.
  std::vector<StoredPart> parts_for(int shard, int num_shards) const;
};

struct StoredTables {
  StoredTables() = default;
  /// Throws a SnapshotError unless the manifest is one of tables.
  StoredTables(const Json& manifest, uint64_t generation, const std::string& folder);
  StoredTables(const Json& meta, const std::vector<StoredPart>& entries, uint64_t generation,
               const std::string& folder);

  /// Without the tables' shards.
  Json meta() const;
  const StoredTable* find(const std::string& name) const;
  std::vector<std::string> names() const;

  uint64_t generation = 0;
  bool is_checkpoint = false;  ///< Otherwise `EmbeddingTable::save` wrote it.
  std::vector<StoredTable> tables;
  std::map<std::string, StoredPart> extras;
};

std::vector<uint64_t> generations_oldest_first(FileSystem& files, const std::string& folder);

/// Calls `use` on that generation or else on the newest for which it throws no Damage, and warns of
/// those that it passes over. Returns false if the folder has had no save.
bool use_tables(FileSystem& files, const std::string& folder, std::optional<uint64_t> generation,
                Progress& progress, const std::function<void(const StoredTables&)>& use);

/// Throws a SnapshotError unless all ranks see the same saves.
void check_folder_is_shared(Communicator& comm, FileSystem& files, const std::string& folder);

/// Runs `work`. If that throws Damage on any rank, so does this on all.
void share_damage(Communicator& comm, const std::function<void()>& work);

/// Which of how many shards a table is: 0 of 1, unless it is sharded.
std::pair<int, int> place_of(Table& table);

/// Writes and lists this rank's shard of the table with that `index`: only its changes, if `last`
/// is its last save and that is worth it. The caller then marks the table as saved.
StoredShard write_shard(SnapshotWriter& writer, const Communicator& comm, const Table::Pause& pause,
                        const StoredShard* last, size_t index);

/// Drops the keys of `block` for whose place `keeps` is false.
void keep_records(RecordBlock& block, size_t record_bytes,
                  const std::function<bool(size_t)>& keeps);

/// Puts blocks into a table that the caller has alone, and that is to be that shard of `rows`.
class TableFiller {
 public:
  TableFiller(Table& table, uint64_t rows, std::pair<int, int> place);

  /// If it `may_be_foreign`, the keys of other shards are dropped from it first.
  void add(RecordBlock& block, bool may_be_foreign);

 private:
  Table& table_;
  std::pair<int, int> place_;
  Call call_;
  KeyGroups groups_;
  std::vector<std::string_view> texts_;
};

/// Adds the stored contents to a table that the caller has alone.
void fill_table(Table& table, FileSystem& files, const std::string& folder,
                const StoredTable& stored, std::pair<int, int> place);

std::shared_ptr<Table> load_table(std::string path, const EmbeddingResources& resources,
                                  const TableChoice& choice,
                                  const std::shared_ptr<FileSystem>& local = local_file_system());

/// What `headrace inspect` prints, from the manifest alone.
Json describe_tables(FileSystem& files, const std::string& folder, const Resources& resources);

}  // namespace headrace
