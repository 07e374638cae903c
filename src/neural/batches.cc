#include "neural/batches.h"

#include <algorithm>

namespace headrace {
namespace {

// The rows that are mixed one by one, and those that are decoded to draw them from. With 40 columns
// the second are a few GiB of memory or scratch.
constexpr int64_t kShuffleBuffer = int64_t{1} << 16;
constexpr int64_t kShufflePool = int64_t{1} << 23;

}  // namespace

std::vector<uint32_t> EncodedBatch::rows_where(bool is_held_out) const {
  std::vector<uint32_t> chosen(rows + 1);
  size_t count = 0;
  for (uint32_t row = 0; row < rows; ++row) {
    chosen[count] = row;
    count += (held_out[row] != 0) == is_held_out ? 1 : 0;
  }
  chosen.resize(count);
  return chosen;
}

EncodedBatches::EncodedBatches(Context& context, const NeuralData& data, Source& source,
                               int64_t batch_size, int64_t seed, size_t bytes, size_t spared)
    : context_(context),
      inputs_(data.schema.inputs),
      options_{.batch_size = static_cast<int64_t>(divide_up(batch_size, context.comm().size())),
               .features = data.columns,
               .shuffle = true,
               .seed = seed,
               .masks = std::vector<std::string>(),
               .shuffle_buffer = kShuffleBuffer,
               .shuffle_pool = kShufflePool},
      steps_{.rows = source.num_rows(), .batch_size = static_cast<uint64_t>(batch_size)} {
  try {
    plan(source, bytes);
  } catch (const ResourceError&) {
    const size_t available = context.budget().available();
    plan(source, available - std::min(available, spared));
  }
}

// A feed plans with all that is available, and reserves none of it.
void EncodedBatches::plan(Source& source, size_t bytes) {
  Budget& budget = context_.budget();
  const Reservation others = budget.reserve(budget.available() - bytes, "train");
  feed_.emplace(context_, source, options_, context_.comm().size());
  reservation_ = budget.reserve(bytes, "load batches");
}

EncodedBatch EncodedBatches::take(uint64_t epoch, uint64_t step) {
  held_ = {};
  if (!epoch_ || next_ != std::pair(epoch, step)) {
    waiting_.clear();
    epoch_.reset();
    epoch_.emplace(*feed_, context_, epoch);
  }
  if (waiting_.empty()) {
    const Progress::Aside aside(context_.progress());
    const size_t rank = context_.comm().rank();
    const size_t ranks = context_.comm().size();
    std::vector<Step> steps;
    for (uint64_t i = step; i < size() && steps.size() < epoch_->steps_at_once(); ++i) {
      const RowRange all = steps_[i].positions;
      const uint64_t first = all.count * rank / ranks;
      steps.push_back({all, {first, all.count * (rank + 1) / ranks - first}});
    }
    std::ranges::move(epoch_->take(steps), std::back_inserter(waiting_));
  }
  held_ = std::move(waiting_.front());
  waiting_.pop_front();
  next_ = {epoch, step + 1};

  auto tensor = held_.features.begin();
  const auto next = [&]<class T>(const T*& out) { out = static_cast<T*>((tensor++)->data.get()); };
  EncodedBatch batch{held_.rows};
  for (const NeuralFeature& feature : inputs_.features) {
    FeatureValues& values = batch.features.emplace_back();
    feature.kind == InputKind::kNumber ? next(values.numbers) : next(values.keys);
    if (feature.kind == InputKind::kList) next(values.offsets);
  }
  next(batch.targets);
  next(batch.weights);
  next(batch.held_out);
  return batch;
}

}  // namespace headrace
