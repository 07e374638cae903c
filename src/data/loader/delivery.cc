#include "data/loader/delivery.h"

#include <cstring>
#include <thread>

#include "core/error.h"
#include "core/math.h"
#include "data/loader/layout.h"

namespace headrace {
namespace {

constexpr std::chrono::milliseconds kStopLatency(25);
// What CUDA's own allocations have, and DLPack asks for.
constexpr size_t kAlignment = 256;

// The deleter of a tensor's data, by which `use_on_stream` finds the block.
struct Share {
  std::shared_ptr<DeviceBlock> block;
  void operator()(void* /*data*/) { block.reset(); }
};

size_t bytes_of(const Tensor& tensor) {
  return tensor.rows * std::max<size_t>(tensor.columns, 1) * size_of(tensor.type);
}

}  // namespace

void use_on_stream(const Tensor& tensor, void* stream) {
  if (const Share* share = std::get_deleter<Share>(tensor.data)) share->block->use_on(stream);
}

// Running ahead is optional, so a lack of room is an error only once the caller waits for this
// batch.
std::shared_ptr<DeviceBlock> Delivery::make_block(size_t bytes, Prefetcher& out) {
  while (true) {
    const bool is_awaited = out.is_awaited();
    try {
      return std::make_shared<DeviceBlock>(queue_, bytes, "hold a batch beside those still in use");
    } catch (const ResourceError&) {
      if (is_awaited || out.stop_flag()) throw;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

void Delivery::send(LoaderBatch& batch, Prefetcher& out) {
  std::vector<std::pair<Tensor*, size_t>> places;
  size_t bytes = 0;
  for (std::vector<Tensor>* tensors : {&batch.features, &batch.labels}) {
    for (Tensor& tensor : *tensors) {
      places.emplace_back(&tensor, bytes);
      bytes += round_up(bytes_of(tensor), kAlignment);
    }
  }
  bytes = std::max(bytes, kAlignment);
  // Ragged batches vary, and pinning is slow.
  if (!pinned_ || pinned_->size() < bytes) pinned_.emplace(queue_->device(), bytes + bytes / 4);
  for (const auto& [tensor, place] : places) {
    const size_t size = bytes_of(*tensor);
    if (size > 0) std::memcpy(pinned_->data() + place, tensor->data.get(), size);
  }
  const std::shared_ptr<DeviceBlock> block = make_block(bytes, out);
  // Only this thread waits. A batch is then complete for any stream that takes it.
  queue_->copy_now(block->bytes().data(), pinned_->data(), bytes);
  for (const auto& [tensor, place] : places) {
    tensor->data = std::shared_ptr<void>(block->bytes().data() + place, Share{block});
    tensor->device = queue_->device().index();
  }
}

void Delivery::run(Prefetcher& host, Prefetcher& out) {
  while (!out.stop_flag()) {
    if (!host.wait(kStopLatency)) continue;
    std::optional<LoaderBatch> batch = host.pop();
    if (!batch) return;
    send(*batch, out);
    std::vector<LoaderBatch> one;
    one.push_back(*std::move(batch));
    out.push(std::move(one));
  }
}

}  // namespace headrace
