#include "runtime/context.h"

#include <algorithm>

#include "core/error.h"
#include "core/machine.h"
#include "core/options.h"
#include "core/simd.h"
#include "core/text.h"

namespace headrace {
namespace {

// What a call spends without reserving it: the pages of code that it touches (Arrow's, mostly),
// small objects and the allocator's slack; and for each thread a stack and a heap.
constexpr size_t kFixedOverhead = 24 * kMiB;
constexpr size_t kThreadOverhead = 512 * kKiB;
// A command trims its code as it starts, and about this much comes back. Counting the same in each
// run keeps a budget from being accepted once and refused the next time.
constexpr size_t kLeastCode = 16 * kMiB;
// The communicator's own buffers, and the messages that the engine has under way.
constexpr size_t kMessagesOverhead = 16 * kMiB;

size_t default_limit() { return free_memory_bytes() / 10 * 7; }

size_t held_already() {
  const size_t all = resident_bytes();
  return all + kLeastCode - std::min<size_t>(kLeastCode, resident_file_bytes());
}

int checked_threads(const Resources& resources, const Topology& job) {
  check_options(resources);
  return resources.threads.value_or(std::max(usable_cores() / job.core_sharers, 1));
}

std::shared_ptr<Budget> make_budget(const Resources& resources, int threads, const Topology& job) {
  const size_t overhead =
      kFixedOverhead + threads * kThreadOverhead + (job.size > 1 ? kMessagesOverhead : 0);
  if (resources.memory.empty()) {
    return std::make_shared<Budget>(default_limit() / job.local_size, overhead);
  }
  const size_t limit = parse_bytes("memory", resources.memory);
  if (limit < kMiB && std::to_string(limit) == resources.memory) {
    fail<OptionError>("memory is {0}, which counts bytes. Add a unit, as in {0}MiB or {0}GiB.",
                      limit);
  }
  const size_t held = resources.whole_process ? held_already() : 0;
  return std::make_shared<Budget>(limit, overhead + held);
}

}  // namespace

std::shared_ptr<Budget> shared_budget(size_t local_workers) {
  static std::atomic<std::weak_ptr<Budget>> latest;
  std::weak_ptr<Budget> seen = latest.load();
  while (true) {
    if (auto budget = seen.lock()) return budget;
    auto budget = std::make_shared<Budget>(default_limit() / local_workers, kFixedOverhead);
    if (latest.compare_exchange_strong(seen, budget)) return budget;
  }
}

std::unique_ptr<Context> Context::lasting(const Resources& resources, size_t local_workers,
                                          std::shared_ptr<FileSystem> files) {
  Resources own = resources;
  if (!own.threads) own.threads = std::max<size_t>(usable_cores() / local_workers, 1);
  auto context = std::make_unique<Context>(own, std::move(files));
  context->float_mode_.reset();
  context->shares_budget_ = resources.memory.empty();
  if (context->shares_budget_) context->budget_ = shared_budget(local_workers);
  // So that `files_for` changes nothing, and threads may call it at once.
  context->stores_ = store_file_system(context->scratch_);
  return context;
}

std::unique_ptr<Context> Context::lasting_part(std::optional<size_t> bytes) const {
  auto part =
      lasting({.threads = threads(), .scratch = scratch_}, comm_->topology().local_size, files_);
  part->shares_budget_ = !bytes;
  if (bytes) part->budget_ = std::make_shared<Budget>(*bytes, 0);
  return part;
}

Context::Context(const Resources& resources, std::shared_ptr<FileSystem> files,
                 std::shared_ptr<Communicator> comm)
    : files_(std::move(files)),
      comm_(std::move(comm)),
      scratch_(resources.scratch),
      stop_(resources.stop),
      float_mode_(std::in_place),
      pool_(checked_threads(resources, comm_->topology())),
      budget_(make_budget(resources, pool_.threads(), comm_->topology())),
      states_memory_(!resources.memory.empty()),
      progress_(resources.quiet || comm_->rank() != 0, resources.on_message) {
  cap_simd_from_environment();
  if (scratch_.empty()) return;
  // Refuses a bad folder now, not hours into the job.
  make_local_path("scratch", scratch_);
  scratch_file();
}

FileSystem& Context::files_for(std::string& uri) {
  auto files = file_system_for(uri, scratch_);
  if (!files->is_remote()) return *files_;
  if (!stores_) stores_ = std::move(files);
  return *stores_;
}

std::unique_ptr<BlockStore> Context::make_store(uint64_t size) {
  return std::make_unique<BlockStore>(*budget_, size, [this] { return scratch_file(); });
}

void Context::share_memory(size_t bytes, std::span<BlockStore* const> stores) const {
  // Those that shrink go first, to make room for those that grow.
  for (const bool grow : {false, true}) {
    size_t left = bytes;
    for (BlockStore* store : stores) {
      if (store == nullptr) continue;
      const size_t share = std::min<uint64_t>(left, store->size());
      left -= share;
      if (grow || share < store->bytes_in_memory()) {
        store->keep_in_memory(share, [this] { check_stop(); });
      }
    }
  }
}

Reservation Context::reserve_for_sorting(size_t sorters) {
  const size_t each =
      std::clamp(budget_->available() / 2 / sorters, Sorter::kLeastBytes, Sorter::kMostBytes);
  return budget_->reserve(sorters * each, "sort");
}

void Context::keep(const void* owner, const std::function<Reservation()>& reserve) {
  if (!kept_.contains(owner)) kept_.emplace(owner, reserve());
}

void Context::check_stop() const {
  if (stop_ != nullptr && *stop_) throw Interrupted("Interrupted.");
  comm_->check();
}

void Context::parallel_for(size_t count, int workers, const ThreadPool::Task& task) {
  pool_.run(count, workers, [&](size_t index, int worker) {
    check_stop();
    task(index, worker);
  });
}

int Context::workers_within(size_t available, size_t bytes) const {
  return static_cast<int>(std::clamp<size_t>(available / std::max<size_t>(bytes, 1), 1, threads()));
}

}  // namespace headrace
