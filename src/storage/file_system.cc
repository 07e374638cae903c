#include "storage/file_system.h"

#include <cstdlib>
#include <filesystem>

#include "core/error.h"
#include "core/text.h"
#include "storage/store_client.h"

namespace headrace {

std::shared_ptr<const std::byte> File::map(uint64_t offset, size_t size) const {
  const auto copy = std::make_shared<std::vector<std::byte>>(size);
  read_at(offset, *copy);
  return {copy, copy->data()};
}

void ReadOnlyFile::write_at(uint64_t /*offset*/, std::span<const std::byte> /*bytes*/) {
  abort_on_bug("the file can be written", __FILE__, __LINE__);
}

void ReadOnlyFile::allocate(uint64_t size) { HEADRACE_CHECK(size <= this->size()); }

std::vector<FolderEntry> FileSystem::list_with_info(const std::string& folder) {
  std::vector<FolderEntry> entries;
  for (const std::string& name : list(folder)) {
    entries.push_back({name, info(join_path(folder, name))});
  }
  return entries;
}

std::shared_ptr<File> FileSystem::claim(const std::string& path) {
  remove(path);
  return create(path);
}

std::shared_ptr<FileSystem> file_system_for(std::string& uri, std::string scratch) {
  // The system would cut the path there, and so use another file than the one that was named.
  if (uri.find('\0') != std::string::npos) {
    fail<OptionError>("Path {} holds a NUL byte, which no file's name can. Remove it.", quote(uri));
  }
  const size_t scheme_end = uri.find("://");
  if (uri.starts_with("file://")) {
    uri.erase(0, scheme_end + 3);
  } else if (scheme_end != std::string::npos && uri.find('/') > scheme_end) {
    check_store_uri(uri);
    return store_file_system(std::move(scratch));
  }
  if (const char* home = std::getenv("HOME"); home != nullptr && (uri + "/").starts_with("~/")) {
    uri.replace(0, 1, home);
  }
  if (uri.empty()) fail<OptionError>("A path is empty. Name a file or a folder.");
  return local_file_system();
}

void make_local_path(std::string_view option, std::string& uri) {
  if (!file_system_for(uri)->is_remote()) return;
  fail<OptionError>("{} is {}, but must be a folder on a local disk.", option, quote(uri));
}

bool is_object_store(std::string_view uri) {
  return uri.find("://") < uri.find('/') && !uri.starts_with("hdfs:") && !uri.starts_with("file:");
}

std::string read_whole(const File& file) {
  std::string bytes(file.size(), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string join_path(std::string_view folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.empty() || folder.ends_with('/') ? "" : "/", name);
}

bool is_within(std::string path, std::string folder) {
  if (path.empty() || folder.empty()) return false;
  const bool path_is_remote = file_system_for(path)->is_remote();
  if (file_system_for(folder)->is_remote() || path_is_remote) {
    return join_path(path, "").starts_with(join_path(folder, ""));
  }
  const auto normal = [](const std::string& spelled) {
    std::error_code unreachable;
    const auto whole = std::filesystem::absolute(spelled);
    const auto real = std::filesystem::weakly_canonical(whole, unreachable);
    return ((unreachable ? whole : real) / "").lexically_normal().string();
  };
  return normal(path).starts_with(normal(folder));
}

}  // namespace headrace
