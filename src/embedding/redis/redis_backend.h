// Records in a Redis server, for tables that processes share. docs/formats.md has the layout.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "embedding/backend.h"
#include "embedding/record_format.h"
#include "runtime/context.h"

namespace headrace {

inline bool is_redis_uri(std::string_view uri) {
  return uri.starts_with("redis://") || uri.starts_with("rediss://");
}

/// Joins the table at `resources.backend` or, given `options`, makes it if it is not there. Its
/// first `refresh` gives the options that it has. `context` must outlive it.
std::unique_ptr<Backend> make_redis_backend(Context& context, const EmbeddingResources& resources,
                                            const std::optional<EmbeddingOptions>& options);

using TakeBlock = std::function<void(const RecordBlock&)>;

/// Sends the rows that `scan` gives under a name that nobody reads, and then swaps them in.
void publish_in_redis(const std::string& uri, double timeout, const RecordFormat& format,
                      uint64_t step, const std::function<void(const TakeBlock&)>& scan);

}  // namespace headrace
