#include "embedding/table.h"

#include <future>

#include "comm/job.h"
#include "core/options.h"
#include "embedding/local/local_backend.h"
#include "embedding/options.h"
#include "embedding/redis/redis_backend.h"

namespace headrace {

Table::Table(const std::optional<EmbeddingOptions>& options, const EmbeddingResources& resources,
             std::shared_ptr<FileSystem> files)
    : resources_(resources) {
  check_options(resources);
  context_ = Context::lasting(resources, job_from_environment().local_workers, std::move(files));
  context_->budget().require(4 * kMiB, "hold a table");
  const auto given = options ? std::optional(checked(*options)) : std::nullopt;
  if (resources.backend.empty()) {
    backend_ = make_local_backend(*context_, format_.emplace(given.value()));
    return;
  }
  backend_ = make_redis_backend(*context_, resources, given);
  const EmbeddingOptions found = backend_->refresh().value();
  // The learning rate is each client's own.
  format_.emplace(given.value_or(found));
}

Table::~Table() { pthread_rwlock_destroy(&lock_); }

void Table::follow_publication() {
  const std::scoped_lock turn(writers_);
  const Lock lock(*this, true);
  if (const auto options = backend_->refresh()) format_.emplace(*options);
}

Table::Pause::Pause(Table& table) : table_(table) {
  if (table.backend().is_shared()) table.follow_publication();
  turn_ = std::unique_lock(table.writers_);
}

void Table::Pause::scan(Scan scan, const std::function<void(const RecordBlock&)>& take) const {
  Call call = table_.begin(kKeysAtOnce);
  RecordBlock block;
  RecordBlock ahead;
  const auto read_ahead = [&] { table_.backend().scan(call, scan, ahead); };
  read_ahead();
  for (bool is_last = false; !is_last;) {
    call.check_stop();
    std::swap(block, ahead);
    is_last = scan.has_ended;
    auto reading = is_last ? std::future<void>() : std::async(std::launch::async, read_ahead);
    if (block.keys.size() > 0) take(block);
    if (!is_last) reading.get();
  }
}

}  // namespace headrace
