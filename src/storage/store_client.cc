#include "storage/store_client.h"

#include <arrow/filesystem/filesystem.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>

#include "core/error.h"
#include "core/machine.h"
#include "core/text.h"

namespace headrace {
namespace {

struct Scheme {
  std::string_view name;
  std::string_view served_as;
  std::string_view library;  // Of Arrow's, if its build keeps the client apart.
  std::string_view advice;
};

constexpr std::string_view kS3Advice =
    "Check the name, the credentials (AWS_ACCESS_KEY_ID or AWS_PROFILE), AWS_REGION and "
    "AWS_ENDPOINT_URL.";
constexpr std::string_view kGcsAdvice = "Check the name and GOOGLE_APPLICATION_CREDENTIALS.";
constexpr std::array<Scheme, 5> kSchemes = {{
    {"s3", "s3", "libarrow_s3", kS3Advice},
    {"s3a", "s3", "libarrow_s3", kS3Advice},
    {"gs", "gs", "libarrow_gcs", kGcsAdvice},
    {"gcs", "gs", "libarrow_gcs", kGcsAdvice},
    {"hdfs", "hdfs", "", "Check the name, JAVA_HOME, HADOOP_HOME and CLASSPATH."},
}};

struct Parts {
  const Scheme* scheme = nullptr;
  std::string authority;
  std::string key;  // Empty, or starts with a slash.
};

Parts split_uri(const std::string& uri) {
  const size_t scheme_end = uri.find("://");
  const auto* scheme = std::ranges::find(kSchemes, uri.substr(0, scheme_end), &Scheme::name);
  if (scheme == kSchemes.end()) {
    fail<OptionError>("{} cannot be read or written. Use a local path, s3://, gs:// or hdfs://.",
                      quote(uri.substr(0, scheme_end + 3)));
  }
  const size_t key_begin = std::min(uri.find('/', scheme_end + 3), uri.size());
  Parts parts{scheme, uri.substr(scheme_end + 3, key_begin - scheme_end - 3),
              uri.substr(key_begin)};
  while (parts.key.ends_with('/')) parts.key.pop_back();
  return parts;
}

// The clients are large, so they are loaded only for those who use them.
void load_library(std::string_view name) {
  Dl_info arrow_library{};
  if (name.empty() ||
      dladdr(reinterpret_cast<void*>(&arrow::fs::EnsureFinalized), &arrow_library) == 0) {
    return;
  }
  std::filesystem::path path(arrow_library.dli_fname);
  constexpr std::string_view kCore = "libarrow";
  const std::string file = path.filename();
  if (!file.starts_with(kCore)) return;
  path.replace_filename(std::string(name) + file.substr(kCore.size()));
  if (access(path.c_str(), F_OK) == 0 && dlopen(path.c_str(), RTLD_NOW) == nullptr) {
    fail<IoError>("Cannot load {}: {}. Install Headrace again.", quote(path.string()), dlerror());
  }
  trim_libraries();
}

// Arrow's own OpenSSL looks for certificates where the machine that built it kept them.
arrow::Status find_certificates() {
  for (const std::string& path :
       {variable("AWS_CA_BUNDLE"), variable("SSL_CERT_FILE"),
        std::string("/etc/ssl/certs/ca-certificates.crt"),
        std::string("/etc/pki/tls/certs/ca-bundle.crt"), std::string("/etc/ssl/ca-bundle.pem")}) {
    if (access(path.c_str(), R_OK) == 0) return arrow::fs::Initialize({.tls_ca_file_path = path});
  }
  return arrow::Status::OK();
}

std::string client_uri(const Parts& parts) {
  if (parts.scheme->served_as == "hdfs") {
    return fmt::format("hdfs://{}/", parts.authority.empty() ? "default" : parts.authority);
  }
  if (parts.scheme->served_as == "s3") {
    // Without an endpoint, Arrow asks AWS for the bucket's region. It reads the endpoint itself.
    const bool own_endpoint =
        !variable("AWS_ENDPOINT_URL").empty() || !variable("AWS_ENDPOINT_URL_S3").empty();
    std::string region = variable("AWS_REGION");
    if (region.empty()) region = variable("AWS_DEFAULT_REGION");
    if (!own_endpoint) return "s3://" + parts.authority;
    return fmt::format("s3://{}?region={}", parts.authority, region.empty() ? "us-east-1" : region);
  }
  // Google's client would otherwise retry for a quarter of an hour without a word.
  std::string emulator = variable("STORAGE_EMULATOR_HOST");
  if (emulator.empty()) return fmt::format("gs://{}?retry_limit_seconds=60", parts.authority);
  const bool secure = emulator.starts_with("https://");
  if (const size_t at = emulator.find("://"); at != std::string::npos) emulator.erase(0, at + 3);
  return fmt::format("gs://anonymous@{}?retry_limit_seconds=5&scheme={}&endpoint_override={}",
                     parts.authority, secure ? "https" : "http", emulator);
}

// Never destroyed: a forked child must not close the connections of its parent.
struct Clients {
  std::mutex mutex;
  pid_t first_user = 0;
  std::map<std::pair<pid_t, std::string>, std::shared_ptr<arrow::fs::FileSystem>> by_uri;
};

Clients& clients() {
  static auto* const kClients = new Clients;
  return *kClients;
}

void shut_down() {
  if (clients().first_user != getpid()) return;
  {
    const std::scoped_lock lock(clients().mutex);
    clients().by_uri.clear();
  }
  arrow::fs::EnsureFinalized();
}

}  // namespace

void check_store_uri(const std::string& uri) {
  const Parts parts = split_uri(uri);
  if (parts.scheme->served_as == "hdfs") return;
  // The URI is left out of this message, since it may hold a secret.
  if (parts.authority.find_first_of("@:") != std::string::npos) {
    fail<OptionError>("A URI holds more than a bucket's name before its path. {}",
                      parts.scheme->advice);
  }
  if (parts.authority.empty() || parts.authority.find_first_of("*?[#% ") != std::string::npos) {
    fail<OptionError>("{} names no bucket. Write it as {}://bucket/path.", quote(uri),
                      parts.scheme->name);
  }
}

StorePlace locate_in_store(const std::string& uri) {
  const Parts parts = split_uri(uri);
  const std::string address = client_uri(parts);
  const std::scoped_lock lock(clients().mutex);
  auto& client = clients().by_uri[{getpid(), address}];
  if (!client) {
    load_library(parts.scheme->library);
    check_store(find_certificates(), "reach", uri);
    auto made = arrow::fs::FileSystemFromUri(address);
    // After the client's own static objects exist, so that this runs before they are destroyed.
    if (clients().first_user == 0) clients().first_user = getpid();
    static_cast<void>(std::atexit(shut_down));
    check_store(made.status(), "reach", uri);
    client = made.MoveValueUnsafe();
  }
  if (parts.scheme->served_as == "hdfs") return {client, parts.key.empty() ? "/" : parts.key, "/"};
  return {client, parts.authority + parts.key, parts.authority};
}

void check_store(const arrow::Status& status, std::string_view action, const std::string& uri) {
  if (status.ok()) return;
  std::string reason = status.message();
  while (reason.ends_with('.') || reason.ends_with(' ')) reason.pop_back();
  fail<IoError>("Cannot {} {}: {}. {}", action, quote(uri), printable(reason),
                split_uri(uri).scheme->advice);
}

}  // namespace headrace
