#include "headrace/loader.h"

#include <algorithm>

#include "comm/environment.h"
#include "core/fork.h"
#include "core/machine.h"
#include "core/options.h"
#include "data/loader/delivery.h"
#include "data/loader/feed.h"
#include "data/loader/prefetcher.h"
#include "data/loader/state.h"
#include "device/plugin.h"
#include "runtime/context.h"

namespace headrace {
namespace {

constexpr std::chrono::milliseconds kStopLatency(25);

// The budget of a loader that states none. Its cache fills later, so it claims its share at once.
// However many loaders there are, they leave a quarter, so that a table can still be made.
class DefaultBudget {
 public:
  DefaultBudget(size_t local_workers, size_t parts)
      : all_(shared_budget(local_workers)),
        claim_(all_->reserve(share_of(*all_), "load batches")),
        bytes_(std::max(claim_.bytes() / parts, std::min(all_->limit() / parts, 512 * kMiB))) {}

  size_t bytes() const { return bytes_; }

 private:
  static size_t share_of(const Budget& all) {
    const size_t available = all.available();
    return (available - std::min(available, all.limit() / 4)) / 3 * 2;
  }

  std::shared_ptr<Budget> all_;
  Reservation claim_;
  size_t bytes_;
};

JobPlace find_place(const LoaderResources& resources) {
  JobPlace place = job_from_environment();
  if (resources.workers && !resources.rank && resources.workers != place.workers) {
    if (*resources.workers > 1)
      fail<OptionError>(
          "workers is {}, but rank is not set. Set both to share the rows among processes, or set "
          "threads to load faster.",
          *resources.workers);
    place.rank = 0;
  }
  place.rank = resources.rank.value_or(place.rank);
  place.workers = resources.workers.value_or(place.workers);
  if (place.rank >= place.workers) {
    fail<OptionError>("rank is {}, but must be below workers, which is {}.", place.rank,
                      place.workers);
  }
  return place;
}

}  // namespace

class Loader::Impl {
 public:
  Impl(Dataset data, LoaderOptions options, LoaderResources resources)
      : data_(std::move(data)), options_(std::move(options)), resources_(std::move(resources)) {
    check_options(options_);
    check_options(resources_);
    place_ = find_place(resources_);
    Device* device = find_device(resources_.device);
    const size_t device_limit = parse_device_memory(resources_.device_memory, device);
    if (device != nullptr) delivery_.emplace(*device, device_limit);
    rows_ = data_.num_rows(resources_);
    if (rows_ == 0)
      fail<DataError>("There are no rows in {}. Give a table that has some.",
                      source().description());
    if (size() == 0) {
      fail<DataError>(
          "{} has {} rows, too few for a batch on each of {} ranks. Lower batch_size, or unset "
          "drop_last.",
          source().description(), format_count(rows_), place_.workers);
    }
    const LoaderLayout layout = make_layout(source(), options_, [](size_t) { return 1; });
    std::vector<ColumnRequest> requests;
    requests.reserve(layout.columns.size());
    for (const LoadedColumn& column : layout.columns) requests.push_back(column.request);
    Progress progress(resources_.quiet || place_.rank != 0, resources_.on_message);
    for (const auto& lines : {layout.warnings, source().warnings(requests)}) {
      for (const std::string& line : lines) progress.warn(line);
    }
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    const bool has_run = has_started_ || default_budget_;
    prefetcher_.reset();
    feed_.reset();
    if (has_run) trim_heap();
  }

  const JobPlace& place() const { return place_; }
  uint64_t size() const { return steps_from(0).size(); }

  void start(size_t part, size_t parts) {
    if (part >= parts)
      fail<OptionError>("part is {}, but must be below parts, which is {}.", part, parts);
    stop();
    if (has_started_) {
      // Frameworks and people look at a batch before they train, perhaps on one rank only.
      const bool was_a_look =
          position().epoch == first_.epoch && (taken_ == 0 || (taken_ == 1 && !has_looked_));
      has_looked_ = was_a_look && (has_looked_ || taken_ == 1);
      if (!was_a_look) first_ = {first_.epoch + 1, 0};
    }
    has_started_ = true;
    taken_ = 0;
    next_step_ = part;
    parts_ = parts;
    const auto on_host = [this, first = first_, part, parts, resources = resources_for(parts)](
                             Prefetcher& out) { produce(out, resources, first, part, parts); };
    if (!delivery_) {
      prefetcher_ = Prefetcher::start(on_host);
      return;
    }
    // On a thread of its own, so that decoding goes on while a batch waits to be taken.
    prefetcher_ = Prefetcher::start(
        [this, on_host](Prefetcher& out) { delivery_->run(*Prefetcher::start(on_host), out); });
  }

  bool wait(std::chrono::milliseconds time) {
    if (prefetcher_ && !prefetcher_->is_in_this_process()) {
      fail<OptionError>("This epoch began in another process. Begin to iterate after the fork.");
    }
    return !prefetcher_ || prefetcher_->wait(time);
  }

  std::optional<LoaderBatch> next() {
    do {
      if (resources_.stop != nullptr && *resources_.stop) throw Interrupted("Interrupted.");
    } while (!wait(kStopLatency));
    std::optional<LoaderBatch> batch = prefetcher_ ? prefetcher_->pop() : std::nullopt;
    if (!batch) {
      stop();
      return std::nullopt;
    }
    ++taken_;
    next_step_ += parts_;
    return batch;
  }

  void stop() { prefetcher_.reset(); }

  LoaderPosition position() const {
    if (!has_started_) return first_;
    const Steps steps = steps_from(first_.rows);
    if (next_step_ >= steps.size()) return {first_.epoch + 1, 0};
    return {first_.epoch, steps[next_step_].positions.first};
  }

  void seek(LoaderPosition position) {
    if (position.rows >= rows_) {
      fail<OptionError>("The position is {}, but an epoch has only {} rows.",
                        format_count(position.rows), format_count(rows_));
    }
    stop();
    first_ = position;
    has_started_ = false;
    has_looked_ = false;
  }

  LoaderIdentity identity() {
    if (!digest_) {
      Context context(resources_);
      source().load(context);
      digest_ = digest_of_first_rows(source());
    }
    return {options_, rows_, *digest_};
  }

 private:
  Source& source() const { return data_.source(); }

  Steps steps_from(uint64_t done) const {
    return {rows_,       done,           static_cast<uint64_t>(options_.batch_size),
            place_.rank, place_.workers, options_.drop_last};
  }

  Resources resources_for(size_t parts) {
    Resources resources = static_cast<const Resources&>(resources_);
    const size_t processes = place_.local_workers * parts;
    if (!resources.threads) resources.threads = std::max<size_t>(usable_cores() / processes, 1);
    if (resources.memory.empty()) {
      if (!default_budget_) default_budget_.emplace(place_.local_workers, parts);
      resources.memory = format_bytes(default_budget_->bytes());
    }
    resources.quiet = resources.quiet || place_.rank != 0;
    return resources;
  }

  // Runs on the prefetcher's thread, which alone uses `feed_` meanwhile.
  void produce(Prefetcher& out, Resources resources, LoaderPosition first, size_t part,
               size_t parts) {
    std::optional<ForkDelay> delay(std::in_place);
    resources.stop = &out.stop_flag();
    Context context(resources);
    source().load(context);
    if (!feed_) {
      feed_ = std::make_unique<Feed>(context, source(), options_, place_.workers,
                                     delivery_.has_value());
    }
    Feed::Epoch epoch(*feed_, context, first.epoch);
    const Steps all = steps_from(first.rows);
    for (uint64_t next = part; next < all.size();) {
      context.check_stop();
      std::vector<Step> steps;
      for (uint64_t i = next; steps.size() < epoch.steps_at_once() && i < all.size(); i += parts) {
        steps.push_back(all[i]);
      }
      std::vector<LoaderBatch> batches = epoch.take(steps);
      next += batches.size() * parts;
      delay.reset();
      out.push(std::move(batches));
      delay.emplace();
    }
  }

  Dataset data_;
  LoaderOptions options_;
  LoaderResources resources_;
  JobPlace place_;
  uint64_t rows_ = 0;
  std::optional<uint64_t> digest_;
  std::optional<DefaultBudget> default_budget_;
  std::unique_ptr<Feed> feed_;
  std::optional<Delivery> delivery_;

  LoaderPosition first_;  // Where the latest epoch began or, if none has, the next will.
  bool has_started_ = false;
  bool has_looked_ = false;
  uint64_t taken_ = 0;
  uint64_t next_step_ = 0;
  size_t parts_ = 1;
  Prefetcher::Pointer prefetcher_;
};

Loader::Loader(Dataset data, LoaderOptions options, LoaderResources resources)
    : impl_(std::make_unique<Impl>(std::move(data), std::move(options), std::move(resources))) {}
Loader::Loader(Loader&& other) noexcept = default;
Loader& Loader::operator=(Loader&& other) noexcept = default;
Loader::~Loader() = default;

uint64_t Loader::size() const { return impl_->size(); }
int Loader::rank() const { return impl_->place().rank; }
int Loader::workers() const { return impl_->place().workers; }
void Loader::start(size_t part, size_t parts) { impl_->start(part, parts); }
std::optional<LoaderBatch> Loader::next() { return impl_->next(); }
bool Loader::wait(std::chrono::milliseconds time) { return impl_->wait(time); }
void Loader::stop() { impl_->stop(); }
LoaderPosition Loader::position() const { return impl_->position(); }
void Loader::seek(LoaderPosition position) { impl_->seek(position); }
std::string Loader::state() const { return encode_state(impl_->identity(), position()); }
void Loader::restore(const std::string& state) { seek(decode_state(impl_->identity(), state)); }

}  // namespace headrace
