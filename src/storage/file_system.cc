#include "storage/file_system.h"

#include <cstdlib>
#include <filesystem>

#include "core/error.h"
#include "core/text.h"

namespace headrace {

std::shared_ptr<FileSystem> file_system_for(std::string& uri) {
  // The system would cut the path there, and so use another file than the one that was named.
  if (uri.find('\0') != std::string::npos) {
    fail<OptionError>("Path {} holds a NUL byte, which no file's name can. Remove it.", quote(uri));
  }
  const size_t scheme_end = uri.find("://");
  if (uri.starts_with("file://")) {
    uri.erase(0, scheme_end + 3);
  } else if (scheme_end != std::string::npos && uri.find('/') > scheme_end) {
    fail<IoError>("{} is not a local path, and only those are supported. Copy or mount it first.",
                  quote(uri));
  }
  if (const char* home = std::getenv("HOME"); home != nullptr && (uri + "/").starts_with("~/")) {
    uri.replace(0, 1, home);
  }
  if (uri.empty()) fail<OptionError>("A path is empty. Name a file or a folder.");
  return local_file_system();
}

std::string join_path(std::string_view folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.empty() || folder.ends_with('/') ? "" : "/", name);
}

bool is_within(std::string path, std::string folder) {
  if (path.empty() || folder.empty() || file_system_for(path) != file_system_for(folder)) {
    return false;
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
