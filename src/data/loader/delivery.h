// Takes a loader's batches to a GPU, on a stream of its own and so beside the training.
#pragma once

#include <optional>

#include "data/loader/prefetcher.h"
#include "device/queue.h"

namespace headrace {

/// Lasts from epoch to epoch, and serves one at a time.
class Delivery {
 public:
  /// The batches that it has made, and that are still kept by anyone, take at most `limit` bytes.
  Delivery(Device& device, size_t limit) : queue_(std::make_shared<DeviceQueue>(device, limit)) {}

  /// For the thread of `out`: passes on all of the batches of `host`, each in one copy.
  void run(Prefetcher& host, Prefetcher& out);

 private:
  std::shared_ptr<DeviceBlock> make_block(size_t bytes, Prefetcher& out);
  void send(LoaderBatch& batch, Prefetcher& out);

  std::shared_ptr<DeviceQueue> queue_;
  std::optional<PinnedBuffer> pinned_;
};

}  // namespace headrace
