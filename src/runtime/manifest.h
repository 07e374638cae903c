// The file names and the manifest of a Snapshot: what its reader and its writer share.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "headrace/error.h"
#include "runtime/snapshot.h"

namespace headrace {

/// Stored bytes are not the ones that were written. An older generation may still be intact.
class Damage : public SnapshotError {
 public:
  using SnapshotError::SnapshotError;
};

struct SnapshotFile {
  uint64_t generation = 0;
  std::string part;  ///< Empty for the manifest.

  /// Nothing for a file that is not a snapshot's.
  static std::optional<SnapshotFile> parse(std::string_view name);
  std::string name() const;
};

/// The generations that have a manifest, newest first.
std::vector<uint64_t> list_generations(FileSystem& files, const std::string& folder);

/// {kind, version, meta, parts: [{name, size, xxh3, generation if older}]}, as text under a
/// checksum.
std::string encode_manifest(const Json& manifest);
/// Throws Damage, or SnapshotError if a newer Headrace wrote it.
Json read_manifest(FileSystem& files, const std::string& folder, uint64_t generation);
/// Throws SnapshotError unless this code can use the manifest as one of `kind`.
void check_kind(const Json& manifest, const SnapshotKind& kind, const std::string& folder);

std::vector<StoredPart> parts_of(const Json& manifest, uint64_t generation);

using UseManifest = std::function<void(uint64_t generation, const Json& manifest)>;

/// Calls `use` on each generation in turn, from the newest, until it throws no Damage. Returns
/// whether there was such a one. Starts again if a writer removes what it was reading.
bool use_newest(FileSystem& files, const std::string& folder,
                const std::function<void(const std::string&)>& on_damage, const UseManifest& use);

/// The same, with a `check_kind` before each `use`.
bool use_newest(FileSystem& files, const std::string& folder, const SnapshotKind& kind,
                const std::function<void(const std::string&)>& on_damage, const UseManifest& use);

/// Throws Damage unless the part is there with its size. Its checksum is the caller's to check.
std::shared_ptr<File> open_part(FileSystem& files, const std::string& folder,
                                const StoredPart& part);
/// Throws Damage unless `found` is the part's.
void check_checksum(const File& file, const StoredPart& part, const std::string& found);

std::string checksum(const File& file, const std::function<void()>& poll);

}  // namespace headrace
