#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "runtime/manifest.h"
#include "runtime/snapshot.h"

namespace headrace {
namespace {

// What file managers and file systems leave in any folder.
bool is_litter(std::string_view name) {
  return name == ".DS_Store" || name == "Thumbs.db" || name == "lost+found" ||
         name.starts_with(".nfs");
}

}  // namespace

SnapshotWriter::SnapshotWriter(FileSystem& files, Communicator& comm, std::string folder,
                               SnapshotKind kind)
    : files_(files), comm_(comm), folder_(std::move(folder)), kind_(kind) {
  try {
    if (comm_.rank() == 0) claim();
  } catch (const Error&) {
    tidy();
    throw;
  }
  auto generation = static_cast<int64_t>(generation_);
  comm_.allreduce({&generation, 1}, Reduction::kMax);
  generation_ = generation;
}

SnapshotWriter::~SnapshotWriter() { tidy(); }

void SnapshotWriter::claim() {
  const FileInfo::Kind found = files_.info(folder_).kind;
  if (found != FileInfo::Kind::kMissing && found != FileInfo::Kind::kFolder) {
    fail<SnapshotError>("{} is a file, and a {} is a folder. Name a new or empty one.",
                        quote(folder_), kind_.name);
  }
  removes_folder_ = found == FileInfo::Kind::kMissing;
  files_.make_folder(folder_);
  auto lock = files_.try_lock(folder_);
  if (!lock) {
    removes_folder_ = false;
    fail<SnapshotError>("Another run is writing to {}. Wait for it, or name another folder.",
                        quote(folder_));
  }
  const auto generations = list_generations(files_, folder_);
  for (const uint64_t generation : generations) {
    try {
      check_kind(read_manifest(files_, folder_, generation), kind_, folder_);
    } catch (const Damage&) {
      continue;  // Readers report it, and the next commit removes it.
    } catch (const IoError&) {
      // On a store, an older writer may have just replaced it.
      if (std::ranges::count(list_generations(files_, folder_), generation) > 0) throw;
    }
  }
  for (const std::string& name : files_.list(folder_)) {
    const bool own = SnapshotFile::parse(name) || Lease::is_marker(name);
    if (!own && name != kind_.guest && !is_litter(name)) {
      fail<SnapshotError>("{} holds {}, which is not part of a {}. Name a new or empty folder.",
                          quote(folder_), quote(name), kind_.name);
    }
  }
  if (files_.is_remote()) {
    generation_ = lease_.emplace(files_, folder_).first_generation();
  } else {
    generation_ = generations.empty() ? 1 : generations.front() + 1;
    remove_generations([&](uint64_t generation) { return generation >= generation_; });
  }
  lock_ = std::move(lock);
}

void SnapshotWriter::tidy() noexcept {
  try {
    if (lock_) remove_generations([&](uint64_t generation) { return generation == generation_; });
    lease_.reset();
    if (removes_folder_ && files_.list(folder_).empty()) files_.remove(folder_);
  } catch (const std::exception&) {
    return;  // The next writer removes what is left.
  }
}

void SnapshotWriter::check_folder_is_seen() const {
  if (comm_.rank() != 0 && !files_.is_remote() &&
      files_.info(folder_).kind != FileInfo::Kind::kFolder) {
    fail<SnapshotError>("Rank {} does not see {}. Name a folder that all workers share.",
                        comm_.rank(), quote(folder_));
  }
}

std::shared_ptr<File> SnapshotWriter::create(const std::string& part) {
  const std::string name = SnapshotFile{generation_, part}.name();
  HEADRACE_CHECK(!part.empty() && SnapshotFile::parse(name) && !parts_.contains(part));
  check_folder_is_seen();
  return files_.create(join_path(folder_, name));
}

std::shared_ptr<File> SnapshotWriter::add(const std::string& part) {
  auto file = create(part);
  return parts_[part] = std::move(file);
}

void SnapshotWriter::append(const std::string& part, std::string_view bytes) {
  File& file = parts_.contains(part) ? *parts_[part] : *add(part);
  file.write_at(file.size(), std::as_bytes(std::span(bytes)));
}

void SnapshotWriter::commit(const Json& meta, const std::function<void()>& poll) {
  if (lease_) lease_->check();
  Json parts = Json::array();
  for (const auto& [name, file] : parts_) {
    if (kind_.durable) file->sync();
    parts.push_back({{"name", name}, {"size", file->size()}, {"xxh3", checksum(*file, poll)}});
  }
  for (const StoredPart& part : listed_) {
    parts.push_back({{"name", part.name}, {"size", part.size}, {"xxh3", part.checksum}});
    if (part.generation != generation_) parts.back()["generation"] = part.generation;
  }
  const auto parts_by_rank = comm_.allgather(parts.dump());
  if (lock_) write_manifest(meta, parts_by_rank);
  parts_.clear();
  listed_.clear();
  const uint64_t committed = generation_++;
  const uint64_t kept = kind_.keeps_previous ? previous_ : 0;
  previous_ = committed;
  if (lock_ && kind_.shares_parts) {
    remove_unlisted(committed, kept);
  } else if (lock_) {
    remove_generations([&](uint64_t other) { return other < committed && other != kept; });
  }
  comm_.barrier();
}

void SnapshotWriter::check_parts_are_here(const Json& parts) const {
  const std::vector<std::string> names = files_.list(folder_);
  for (const Json& part : parts) {
    const std::string name =
        SnapshotFile{part.value("generation", generation_), part["name"]}.name();
    if (std::ranges::binary_search(names, name)) continue;
    if (lease_) lease_->check();
    fail<SnapshotError>(
        "Another worker has written {}, but rank 0 does not see it in {}. Name a folder that all "
        "workers share.",
        quote(name), quote(folder_));
  }
}

void SnapshotWriter::write_manifest(const Json& meta,
                                    const std::vector<std::string>& parts_by_rank) {
  Json parts = Json::array();
  for (const std::string& text : parts_by_rank) {
    for (const Json& part : Json::parse(text)) parts.push_back(part);
  }
  if (comm_.size() > 1) check_parts_are_here(parts);
  const std::string text = encode_manifest(
      {{"kind", kind_.name}, {"version", kind_.version}, {"meta", meta}, {"parts", parts}});
  // The parts' names must be on disk before a manifest can point to them.
  if (kind_.durable) files_.sync_folder(folder_);
  if (lease_) lease_->check();
  const auto file = files_.create(join_path(folder_, SnapshotFile{generation_}.name()));
  file->write_at(0, std::as_bytes(std::span(text)));
  if (!kind_.durable) return;
  file->sync();
  files_.sync_folder(folder_);
}

void SnapshotWriter::remove_generations(const std::function<bool(uint64_t)>& chosen) {
  // Sorted names put manifests first, so none is ever left without its parts.
  for (const std::string& name : files_.list(folder_)) {
    const auto file = SnapshotFile::parse(name);
    if (file && chosen(file->generation)) files_.remove(join_path(folder_, name));
  }
}

void SnapshotWriter::remove_unlisted(uint64_t newest, uint64_t previous) {
  // A writer that took over before the commit may build on parts that it no longer lists.
  if (lease_) lease_->check();
  std::set<std::string> kept;
  size_t left = kept_generations_;
  for (const uint64_t generation : list_generations(files_, folder_)) {
    if ((left == 0 && generation != previous) || generation > newest) continue;
    try {
      const Json manifest = read_manifest(files_, folder_, generation);
      for (const StoredPart& part : parts_of(manifest, generation)) kept.insert(part.file_name());
      kept.insert(SnapshotFile{generation}.name());
      left -= left > 0 ? 1 : 0;
    } catch (const Damage&) {
      if (generation == newest) throw;
    }
  }
  for (const std::string& name : files_.list(folder_)) {
    const auto file = SnapshotFile::parse(name);
    if (file && file->generation < newest && !kept.contains(name)) {
      files_.remove(join_path(folder_, name));
    }
  }
}

void SnapshotWriter::clear() {
  HEADRACE_CHECK(parts_.empty());
  if (lease_) lease_->check();
  if (lock_) remove_generations([&](uint64_t generation) { return generation <= generation_; });
  comm_.barrier();
}

void SnapshotWriter::destroy() {
  clear();
  removes_folder_ = lock_ != nullptr;
}

}  // namespace headrace
