// How anything is stored for good: a folder of immutable, checksummed parts, and a small manifest
// that is written last and so commits them. Nothing is renamed or changed in place.
// docs/formats.md has the layout.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "comm/communicator.h"
#include "core/bytes.h"
#include "core/json.h"
#include "headrace/resources.h"
#include "runtime/lease.h"
#include "storage/file_system.h"

namespace headrace {

/// What a folder holds, and the newest version of that which this code writes and reads.
struct SnapshotKind {
  std::string_view name;
  int version = 1;
  /// False for a cache, where a loss costs only time and the checksums reveal it.
  bool durable = true;
  /// Whether the generation before the newest is kept too, in case the newest is damaged.
  bool keeps_previous = false;
  /// A folder inside that is not the snapshot's own, but may be there.
  std::string_view guest;
  /// Whether a generation may list parts that an older one wrote.
  bool shares_parts = false;
};

/// An entry of a manifest.
struct StoredPart {
  std::string name;
  uint64_t generation = 0;  ///< That which wrote it.
  uint64_t size = 0;
  std::string checksum;

  std::string file_name() const;
};

using AppendToPart = std::function<void(const std::string& part, std::string_view bytes)>;

struct SnapshotHooks {
  /// Told of each damaged generation that is passed over.
  std::function<void(const std::string&)> on_damage;
  /// Called every few milliseconds, and may throw.
  std::function<void()> poll;
};

/// One committed generation. On a local disk its parts stay readable if a writer removes them.
class Snapshot {
 public:
  /// The newest generation whose parts all match their checksums, if there is one. Throws
  /// SnapshotError if the folder holds another kind or a newer version.
  static std::optional<Snapshot> open(FileSystem& files, const std::string& folder,
                                      const SnapshotKind& kind, const SnapshotHooks& hooks = {});

  /// The kind that a folder's manifests name: "" if they are all damaged, nothing if it has none.
  static std::optional<std::string> kind_at(FileSystem& files, const std::string& folder);

  /// Gives every rank what rank 0 has opened, so that they need not share its folder. The others'
  /// parts go to files from `scratch`.
  static std::optional<Snapshot> share(std::optional<Snapshot> first, Communicator& comm,
                                       const std::function<std::shared_ptr<File>()>& scratch);

  uint64_t generation() const { return generation_; }
  int version() const { return version_; }
  const Json& meta() const { return *meta_; }
  const std::string& folder() const { return folder_; }
  /// These two are for one that this process has opened itself.
  FileSystem& files() const { return *files_; }
  const std::vector<StoredPart>& entries() const { return entries_; }

  bool has(const std::string& part) const { return parts_.contains(part); }
  /// These throw SnapshotError if there is no such part.
  std::shared_ptr<File> file(const std::string& part) const;
  std::string read(const std::string& part) const;
  ByteReader reader(const std::string& part) const;

  /// The parts whose names start with `prefix`, under the rest of their names. It has no `entries`.
  Snapshot under(std::string_view prefix) const;

 private:
  FileSystem* files_ = nullptr;
  std::vector<StoredPart> entries_;
  std::string folder_;
  uint64_t generation_ = 0;
  int version_ = 0;
  std::shared_ptr<const Json> meta_;
  std::map<std::string, std::shared_ptr<File>> parts_;
};

/// `Snapshot::open` for a folder that a user has named: it warns of damage, and says what is wrong
/// if nothing is intact.
Snapshot open_intact(FileSystem& files, const std::string& folder, const SnapshotKind& kind,
                     const Resources& resources);

/// The one writer of a folder. Every rank makes one, adds parts under names of its own, and calls
/// `commit`. A crash or an error at any point leaves the last commit or the new one, never a mix.
class SnapshotWriter {
 public:
  /// Throws SnapshotError if the folder holds anything else or, on a local disk, has another
  /// writer. On a store it takes over from that one. `files` and `comm` must outlive this.
  SnapshotWriter(FileSystem& files, Communicator& comm, std::string folder, SnapshotKind kind);
  /// Removes what was not committed, and the folder if it made that and left it empty.
  ~SnapshotWriter();
  SnapshotWriter(const SnapshotWriter&) = delete;
  SnapshotWriter& operator=(const SnapshotWriter&) = delete;

  /// Throws a SnapshotError if this rank could not add a part.
  void check_folder_is_seen() const;

  /// Names the intact generation that the next commit keeps as its previous one.
  void follow(const Snapshot& snapshot) { previous_ = snapshot.generation(); }

  /// An empty part, to be filled before `commit`. Names hold a-z, 0-9 and _.
  std::shared_ptr<File> add(const std::string& part);
  /// Adds the part first, if it is new.
  void append(const std::string& part, std::string_view bytes);

  /// For a kind that shares parts. `create` gives a file of this generation, which the caller
  /// writes and syncs. `list` enters such a part, or one of the last commit, in the next manifest.
  std::shared_ptr<File> create(const std::string& part);
  void list(StoredPart part) { listed_.push_back(std::move(part)); }
  uint64_t generation() const { return generation_; }
  /// How many generations stay after a commit, with the parts that they list.
  void keep(size_t generations) { kept_generations_ = generations; }

  void commit(const Json& meta, const std::function<void()>& poll = {});

  /// Removes every generation.
  void clear();
  /// `clear`, and the folder goes too when this writer does, if nothing else is in it.
  void destroy();

 private:
  void claim();
  void check_parts_are_here(const Json& parts) const;
  void write_manifest(const Json& meta, const std::vector<std::string>& parts_by_rank);
  void remove_generations(const std::function<bool(uint64_t)>& chosen);
  void remove_unlisted(uint64_t newest, uint64_t previous);
  void tidy() noexcept;

  FileSystem& files_;
  Communicator& comm_;
  std::string folder_;
  SnapshotKind kind_;
  std::shared_ptr<void> lock_;
  std::optional<Lease> lease_;
  bool removes_folder_ = false;
  uint64_t generation_ = 1;  // The one being written.
  uint64_t previous_ = 0;
  size_t kept_generations_ = 1;
  std::vector<StoredPart> listed_;
  std::map<std::string, std::shared_ptr<File>> parts_;
};

}  // namespace headrace
