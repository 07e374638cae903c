// From a URI to the Arrow file system that serves it.
#pragma once

#include <arrow/filesystem/type_fwd.h>
#include <arrow/status.h>

#include <memory>
#include <string>
#include <string_view>

namespace headrace {

struct StorePlace {
  std::shared_ptr<arrow::fs::FileSystem> client;
  std::string path;  ///< As the client spells it.
  std::string root;  ///< Of the bucket or cluster, likewise.
};

/// Throws an OptionError unless `uri` names a bucket or a cluster, in a scheme that is served.
void check_store_uri(const std::string& uri);

/// Thread-safe. A process keeps one client for each bucket, set up from its environment.
StorePlace locate_in_store(const std::string& uri);

/// Throws an IoError unless `status` is fine. `action` completes "Cannot ...".
void check_store(const arrow::Status& status, std::string_view action, const std::string& uri);

}  // namespace headrace
