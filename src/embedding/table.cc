#include "embedding/table.h"

#include "comm/environment.h"
#include "comm/job.h"
#include "core/options.h"
#include "device/plugin.h"
#include "embedding/cuda/device_backend.h"
#include "embedding/local/local_backend.h"
#include "embedding/options.h"
#include "embedding/redis/redis_backend.h"

namespace headrace {

std::shared_ptr<Communicator> communicator_for(const EmbeddingResources& resources) {
  return resources.sharded ? Job::join(resources.stop)->comm() : std::make_shared<Communicator>();
}

Table::Table(const std::optional<EmbeddingOptions>& options, const EmbeddingResources& resources,
             std::shared_ptr<FileSystem> files, std::shared_ptr<Communicator> comm)
    : resources_(resources) {
  check_options(resources);
  context_ = Context::lasting(resources, job_from_environment().local_workers, std::move(files));
  context_->budget().require(4 * kMiB, "hold a table");
  const auto given = options ? std::optional(checked(*options)) : std::nullopt;
  if (resources.sharded && !resources.backend.empty()) {
    fail<OptionError>("All workers reach a table in Redis as it is. Leave sharded unset.");
  }
  if (resources.sharded && given->max_size) {
    fail<OptionError>(
        "A sharded table takes no max_size, since what it evicts would depend on the number of "
        "workers. Use max_age, min_count or memory.");
  }
  if (!resources.backend.empty() && resources.device.starts_with("cuda")) {
    fail<OptionError>("A table is either in Redis or on a GPU. Leave backend or device unset.");
  }
  Device* device = find_device(resources.device);
  const size_t device_limit = parse_device_memory(resources.device_memory, device);
  if (resources.backend.empty()) {
    format_.emplace(given.value());
    if (device != nullptr) place_on(*device, device_limit);
    if (device == nullptr) backend_ = make_local_backend(*context_, *format_);
    if (!comm) comm = communicator_for(resources);
    if (comm->size() > 1) shards_ = std::make_unique<Shards>(std::move(comm), *format_, device);
    return;
  }
  backend_ = make_redis_backend(*context_, resources, given);
  const EmbeddingOptions found = backend_->refresh().value();
  // The learning rate is each client's own.
  format_.emplace(given.value_or(found));
}

Table::Table(const EmbeddingOptions& options, std::shared_ptr<Context> context)
    : context_(std::move(context)),
      format_(checked(options)),
      backend_(make_local_backend(*context_, *format_)) {}

Table::Table(const EmbeddingOptions& options, Context& context)
    : Table(options, std::shared_ptr<Context>(std::shared_ptr<void>(), &context)) {
  lent_ = &context.pool();
  if (context.comm().size() == 1) return;
  shards_ =
      std::make_unique<Shards>(std::shared_ptr<Communicator>(context_, &context.comm()), *format_);
}

void Table::place_on(Device& device, size_t limit) {
  if (format_->key_type != KeyType::kInt64) {
    fail<OptionError>(
        "key_dtype is {}, but a table on a GPU has int64 keys. Hash or widen them, or leave device "
        "unset.",
        format_->options.key_dtype);
  }
  auto backend = std::make_unique<DeviceBackend>(*context_, *format_, device, limit);
  on_device_ = backend.get();
  backend_ = std::move(backend);
}

std::string Table::describe_step() {
  Optimizer rule;
  if (shards_) read(0, [&](Call&) { rule = format_->options.optimizer; });
  const double* rate = learning_rate_in(rule);
  return rate == nullptr ? "a step" : fmt::format("a step at the rate {}", *rate);
}

void Table::check_writable() const {
  if (is_writable_) return;
  fail<OptionError>(
      "The table is a model's, so it cannot change. Save it, and load that as a copy.");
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

bool Table::Pause::next(Call& call, Scan& scan, RecordBlock& block) const {
  while (!scan.has_ended) {
    call.check_stop();
    table_.backend().scan(call, scan, block);
    if (block.keys.size() > 0) return true;
  }
  return false;
}

void Table::Pause::scan(Scan scan, const std::function<void(const RecordBlock&)>& take) const {
  Call call = table_.begin(kKeysAtOnce);
  for (RecordBlock block; next(call, scan, block);) take(block);
}

}  // namespace headrace
