#include "runtime/snapshot.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/progress.h"
#include "core/text.h"
#include "runtime/manifest.h"

namespace headrace {

std::optional<Snapshot> Snapshot::open(FileSystem& files, const std::string& folder,
                                       const SnapshotKind& kind, const SnapshotHooks& hooks) {
  Snapshot snapshot;
  const auto read = [&](uint64_t generation, const Json& manifest) {
    snapshot = {};
    snapshot.folder_ = folder;
    snapshot.generation_ = generation;
    snapshot.version_ = manifest["version"];
    snapshot.meta_ = std::make_shared<Json>(manifest["meta"]);
    snapshot.files_ = &files;
    snapshot.entries_ = parts_of(manifest, generation);
    for (const StoredPart& part : snapshot.entries_) {
      const auto file = snapshot.parts_[part.name] = open_part(files, folder, part);
      check_checksum(*file, part, checksum(*file, hooks.poll));
    }
  };
  if (!use_newest(files, folder, kind, hooks.on_damage, read)) return std::nullopt;
  return snapshot;
}

std::optional<Snapshot> Snapshot::share(std::optional<Snapshot> first, Communicator& comm,
                                        const std::function<std::shared_ptr<File>()>& scratch) {
  if (comm.size() == 1) return first;
  Json head;
  if (first) {
    head = {first->generation_, first->version_, *first->meta_, Json::object()};
    for (const auto& [name, file] : first->parts_) head[3][name] = file->size();
  }
  head = Json::parse(comm.broadcast(to_text(head)));
  if (head.is_null()) return std::nullopt;
  if (comm.rank() != 0) {
    first.emplace().folder_ = comm.broadcast("");
    first->files_ = local_file_system().get();
    first->generation_ = head[0];
    first->version_ = head[1];
    first->meta_ = std::make_shared<Json>(head[2]);
  } else {
    comm.broadcast(first->folder_);
  }
  std::vector<std::byte> piece;
  for (const auto& [name, size] : head[3].items()) {
    std::shared_ptr<File>& file = first->parts_[name];
    if (comm.rank() != 0) file = scratch();
    for (uint64_t done = 0; done < size.get<uint64_t>(); done += piece.size()) {
      piece.resize(std::min<uint64_t>(size.get<uint64_t>() - done, size_t{1} << 20));
      if (comm.rank() == 0) file->read_at(done, piece);
      comm.broadcast(piece, 0);
      if (comm.rank() != 0) file->write_at(done, piece);
    }
  }
  return first;
}

std::optional<std::string> Snapshot::kind_at(FileSystem& files, const std::string& folder) {
  std::optional<std::string> kind;
  use_newest(
      files, folder, [&](const std::string&) { kind.emplace(); },
      [&](uint64_t, const Json& manifest) { kind = manifest["kind"].get<std::string>(); });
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

Snapshot Snapshot::under(std::string_view prefix) const {
  Snapshot inner = *this;
  inner.entries_.clear();
  inner.parts_.clear();
  for (const auto& [name, file] : parts_) {
    if (name.starts_with(prefix)) inner.parts_[name.substr(prefix.size())] = file;
  }
  return inner;
}

Snapshot open_intact(FileSystem& files, const std::string& folder, const SnapshotKind& kind,
                     const Resources& resources) {
  std::vector<std::string> damage;
  const auto snapshot = Snapshot::open(
      files, folder, kind, {[&](const std::string& found) { damage.push_back(found); }});
  if (!snapshot && !damage.empty()) {
    fail<SnapshotError>("{} Restore the {} from a copy, or make it again.", damage[0], kind.name);
  }
  if (!snapshot && files.info(folder).kind == FileInfo::Kind::kMissing) {
    fail<IoError>("There is no {} at {}: no such folder.", kind.name, quote(folder));
  }
  if (!snapshot && files.info(folder).kind == FileInfo::Kind::kFile) {
    fail<SnapshotError>("{} is a file, but a {} is a folder. The {} comes before the data.",
                        quote(folder), kind.name, kind.name);
  }
  if (!snapshot) {
    fail<SnapshotError>("{} holds no {}. Name a folder that {} wrote.", quote(folder), kind.name,
                        kind.name == "workflow" ? "its save" : "training");
  }
  for (const std::string& found : damage) {
    Progress(resources.quiet, resources.on_message)
        .warn(fmt::format("{} Using the {} before it.", found, kind.name));
  }
  return *snapshot;
}

}  // namespace headrace
