#include "data/loader/prefetcher.h"

#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "core/error.h"

namespace headrace {

void Prefetcher::Delete::operator()(Prefetcher* prefetcher) const {
  if (!prefetcher->is_in_this_process()) return;
  {
    const std::scoped_lock lock(prefetcher->mutex_);
    prefetcher->stop_ = true;
  }
  prefetcher->changed_.notify_all();
  if (prefetcher->thread_.joinable()) prefetcher->thread_.join();
  delete prefetcher;
}

Prefetcher::Pointer Prefetcher::start(std::function<void(Prefetcher&)> produce) try {
  Pointer prefetcher(new Prefetcher);
  prefetcher->process_ = getpid();
  prefetcher->thread_ = std::thread([&self = *prefetcher, produce = std::move(produce)] {
    std::exception_ptr error;
    try {
      produce(self);
    } catch (...) {
      error = std::current_exception();
    }
    const std::scoped_lock lock(self.mutex_);
    self.error_ = error;
    self.ended_ = true;
    self.changed_.notify_all();
  });
  return prefetcher;
} catch (const std::system_error& error) {
  fail<ResourceError>("The system refused to start a thread ({}). Use fewer loaders at once.",
                      error.what());
}

void Prefetcher::push(std::vector<LoaderBatch> batches) {
  std::unique_lock lock(mutex_);
  newest_ = batches.size();
  is_awaited_ = false;
  std::ranges::move(batches, std::back_inserter(batches_));
  changed_.notify_all();
  changed_.wait(lock, [&] { return stop_ || batches_.size() <= newest_; });
}

bool Prefetcher::is_in_this_process() const { return process_ == getpid(); }

bool Prefetcher::wait(std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  is_awaited_ = batches_.empty();
  return changed_.wait_for(lock, time, [&] { return ended_ || !batches_.empty(); });
}

std::optional<LoaderBatch> Prefetcher::pop() {
  const std::scoped_lock lock(mutex_);
  if (batches_.empty()) {
    if (error_) std::rethrow_exception(error_);
    return std::nullopt;
  }
  LoaderBatch batch = std::move(batches_.front());
  batches_.pop_front();
  if (batches_.size() == newest_) changed_.notify_all();
  return batch;
}

}  // namespace headrace
