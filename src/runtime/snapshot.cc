#include "runtime/snapshot.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "runtime/manifest.h"

namespace headrace {
namespace {

std::shared_ptr<File> open_part(FileSystem& files, const std::string& path, const Json& part,
                                const std::function<void()>& poll) {
  if (files.info(path).kind != FileInfo::Kind::kFile) fail<Damage>("{} is missing.", quote(path));
  auto file = files.open(path);
  if (part["size"] != file->size()) {
    fail<Damage>("{} is damaged: it has {} bytes instead of {}.", quote(path),
                 format_count(file->size()), format_count(part["size"]));
  }
  if (part["xxh3"] != checksum(*file, poll)) {
    fail<Damage>("{} is damaged: it does not match its checksum.", quote(path));
  }
  return file;
}

}  // namespace

std::optional<Snapshot> Snapshot::open(FileSystem& files, const std::string& folder,
                                       const SnapshotKind& kind, const SnapshotHooks& hooks) {
  auto generations = list_generations(files, folder);
  // A writer may commit and remove what was just listed. That is no fault, so look again.
  const auto superseded = [&] {
    auto now = list_generations(files, folder);
    return std::exchange(generations, now) != now;
  };
  for (size_t i = 0; i < generations.size();) {
    try {
      const Json manifest = read_manifest(files, folder, generations[i]);
      check_kind(manifest, kind, folder);
      Snapshot snapshot;
      snapshot.folder_ = folder;
      snapshot.generation_ = generations[i];
      snapshot.version_ = manifest["version"];
      snapshot.meta_ = std::make_shared<Json>(manifest["meta"]);
      for (const Json& part : manifest["parts"]) {
        const SnapshotFile file{generations[i], part["name"]};
        snapshot.parts_[file.part] =
            open_part(files, join_path(folder, file.name()), part, hooks.poll);
      }
      return snapshot;
    } catch (const Damage& damage) {
      i = superseded() ? 0 : i + 1;
      if (i > 0 && hooks.on_damage) hooks.on_damage(damage.what());
    } catch (const IoError&) {
      if (!superseded()) throw;
      i = 0;
    }
  }
  return std::nullopt;
}

std::optional<std::string> Snapshot::kind_at(FileSystem& files, const std::string& folder) {
  std::optional<std::string> kind;
  for (const uint64_t generation : list_generations(files, folder)) {
    try {
      return read_manifest(files, folder, generation)["kind"].get<std::string>();
    } catch (const Damage&) {
      kind.emplace();
    }
  }
  return kind;
}

std::shared_ptr<File> Snapshot::file(const std::string& part) const {
  if (!has(part))
    fail<SnapshotError>("{} is not valid: it has no part '{}'.", quote(folder_), part);
  return parts_.at(part);
}

std::string Snapshot::read(const std::string& part) const { return read_whole(*file(part)); }

ByteReader Snapshot::reader(const std::string& part) const {
  const auto opened = file(part);
  return {opened->size(),
          [opened](uint64_t offset, std::span<std::byte> out) { opened->read_at(offset, out); },
          opened->name()};
}

}  // namespace headrace
