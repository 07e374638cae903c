// Keeps binned rows on disk, so that a rerun does not parse its source again.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "forest/training_data.h"

namespace headrace {

struct CachePlace {
  /// Empty for no cache.
  std::string folder;
  /// A shared cache keeps an entry for each table and set of roles. The other kind keeps the last.
  bool shared = false;
};

/// `read_training_data`, through the cache. An entry that is stale, damaged or being written by
/// another run costs only the time to read the source.
TrainingData load_training_data(Context& context, Source& source, Source* validation,
                                const ReadingPlan& plan, const CachePlace& place);

/// Binned rows in open files, by the name of each part.
using CachedParts = std::map<std::string, std::shared_ptr<File>>;

/// `load_training_data` for many trainings. What `place` cannot keep goes to scratch files.
CachedParts keep_training_data(Context& context, Source& source, Source* validation,
                               const ReadingPlan& plan, const CachePlace& place);
/// Reads no source and copies no row. What is done to the result leaves the parts as they are.
TrainingData open_training_data(Context& context, const CachedParts& parts,
                                const ReadingPlan& plan);

/// Removes a cache that is not shared, and its folder.
void remove_training_cache(FileSystem& files, const std::string& folder);

}  // namespace headrace
