#include "runtime/manifest.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "core/budget.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/text.h"

namespace headrace {
namespace {

// The first line is the checksum of all that follows it, the layout's version included, so that
// damage is never mistaken for a newer version.
constexpr std::string_view kMagic = "headrace-snapshot ";
constexpr size_t kHeaderBytes = kMagic.size() + 17;
constexpr int kLayoutVersion = 1;

std::string header_for(std::string_view body) {
  return fmt::format("{}{}\n", kMagic, to_hex(hash_bytes(body)));
}

[[noreturn]] void refuse_newer(const std::string& folder, int64_t found, int known) {
  fail<SnapshotError>("{} has format version {}, and this Headrace reads up to {}. Upgrade it.",
                      quote(folder), found, known);
}

bool has_shape(const Json& manifest) {
  const auto is_part = [](const Json& part) {
    return part.is_object() && part.value("name", Json()).is_string() &&
           part.value("size", Json()).is_number_unsigned() &&
           part.value("xxh3", Json()).is_string() &&
           part.value("generation", Json(0U)).is_number_unsigned() &&
           SnapshotFile::parse(SnapshotFile{1, part["name"]}.name());
  };
  const Json parts = manifest.value("parts", Json());
  return manifest.value("kind", Json()).is_string() &&
         manifest.value("version", Json()).is_number_unsigned() && manifest.contains("meta") &&
         parts.is_array() && std::all_of(parts.begin(), parts.end(), is_part);
}

}  // namespace

std::optional<SnapshotFile> SnapshotFile::parse(std::string_view name) {
  if (!name.ends_with(".hr")) return std::nullopt;
  const auto fields = split(name.substr(0, name.size() - 3), '-');
  if (fields.size() < 2) return std::nullopt;
  SnapshotFile file{.part = fields.size() > 2 ? fields[2] : ""};
  std::from_chars(fields[1].data(), fields[1].data() + fields[1].size(), file.generation);
  const bool plain =
      file.part.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
  if (plain && file.name() == name) return file;
  return std::nullopt;
}

std::string SnapshotFile::name() const {
  return part.empty() ? fmt::format("manifest-{:08}.hr", generation)
                      : fmt::format("part-{:08}-{}.hr", generation, part);
}

std::vector<uint64_t> list_generations(FileSystem& files, const std::string& folder) {
  std::vector<uint64_t> generations;
  if (files.info(folder).kind != FileInfo::Kind::kFolder) return generations;
  for (const std::string& name : files.list(folder)) {
    const auto file = SnapshotFile::parse(name);
    if (file && file->part.empty()) generations.push_back(file->generation);
  }
  std::ranges::sort(generations, std::greater());
  return generations;
}

std::string encode_manifest(const Json& manifest) {
  Json versioned = {{"layout", kLayoutVersion}};
  versioned.update(manifest);
  const std::string body = to_text(versioned, 1) + "\n";
  return header_for(body) + body;
}

Json read_manifest(FileSystem& files, const std::string& folder, uint64_t generation) {
  const std::string path = join_path(folder, SnapshotFile{generation}.name());
  const std::string text = read_whole(*files.open(path));
  const auto body = std::string_view(text).substr(std::min(text.size(), kHeaderBytes));
  if (!text.starts_with(header_for(body))) {
    fail<Damage>("{} is damaged or unfinished: it does not match its checksum.", quote(path));
  }
  Json manifest = Json::parse(body, nullptr, false);
  const Json layout = manifest.is_object() ? manifest.value("layout", Json()) : Json();
  if (layout.is_number_integer() && layout > kLayoutVersion) {
    refuse_newer(folder, layout, kLayoutVersion);
  }
  if (layout != kLayoutVersion || !has_shape(manifest)) {
    fail<Damage>("{} is damaged: it is not a manifest.", quote(path));
  }
  return manifest;
}

void check_kind(const Json& manifest, const SnapshotKind& kind, const std::string& folder) {
  if (const std::string found = manifest["kind"]; found != kind.name) {
    fail<SnapshotError>("{} holds a {}, not a {}. Name another folder.", quote(folder),
                        printable(found), kind.name);
  }
  if (manifest["version"] > kind.version) refuse_newer(folder, manifest["version"], kind.version);
}

std::string StoredPart::file_name() const { return SnapshotFile{generation, name}.name(); }

std::vector<StoredPart> parts_of(const Json& manifest, uint64_t generation) {
  std::vector<StoredPart> parts;
  for (const Json& part : manifest["parts"]) {
    parts.push_back(
        {part["name"], part.value("generation", generation), part["size"], part["xxh3"]});
  }
  return parts;
}

bool use_newest(FileSystem& files, const std::string& folder, const SnapshotKind& kind,
                const std::function<void(const std::string&)>& on_damage, const UseManifest& use) {
  return use_newest(files, folder, on_damage, [&](uint64_t generation, const Json& manifest) {
    check_kind(manifest, kind, folder);
    use(generation, manifest);
  });
}

bool use_newest(FileSystem& files, const std::string& folder,
                const std::function<void(const std::string&)>& on_damage, const UseManifest& use) {
  auto generations = list_generations(files, folder);
  // A writer may commit and remove what was just listed. That is no fault, so look again.
  const auto superseded = [&] {
    auto now = list_generations(files, folder);
    return std::exchange(generations, now) != now;
  };
  for (size_t i = 0; i < generations.size();) {
    try {
      use(generations[i], read_manifest(files, folder, generations[i]));
      return true;
    } catch (const Damage& damage) {
      i = superseded() ? 0 : i + 1;
      if (i > 0 && on_damage) on_damage(damage.what());
    } catch (const IoError&) {
      if (!superseded()) throw;
      i = 0;
    }
  }
  return false;
}

std::shared_ptr<File> open_part(FileSystem& files, const std::string& folder,
                                const StoredPart& part) {
  const std::string path = join_path(folder, part.file_name());
  if (files.info(path).kind != FileInfo::Kind::kFile) fail<Damage>("{} is missing.", quote(path));
  auto file = files.open(path);
  if (part.size != file->size()) {
    fail<Damage>("{} is damaged: it has {} bytes instead of {}.", quote(path),
                 format_count(file->size()), format_count(part.size));
  }
  return file;
}

void check_checksum(const File& file, const StoredPart& part, const std::string& found) {
  if (found == part.checksum) return;
  fail<Damage>("{} is damaged: it does not match its checksum.", quote(file.name()));
}

std::string checksum(const File& file, const std::function<void()>& poll) {
  const uint64_t size = file.size();
  std::vector<std::byte> buffer(std::min<uint64_t>(size, kMiB));
  Hasher hasher;
  for (uint64_t offset = 0; offset < size; offset += buffer.size()) {
    if (poll) poll();
    const auto block = std::span(buffer).first(std::min<uint64_t>(buffer.size(), size - offset));
    file.read_at(offset, block);
    hasher.add(block);
  }
  return to_hex(hasher.digest());
}

}  // namespace headrace
