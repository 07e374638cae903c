#include "neural/descent.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "core/random.h"
#include "neural/dense_kernels.h"

namespace headrace {
namespace {

constexpr size_t kMostSlices = 16;
constexpr size_t kLeastSliceRows = 64;
constexpr size_t kTileRows = 44 * kRowStep;
constexpr size_t kSumsAtOnce = 4096;
// The average is over about the last eighth of the steps. It does what a falling learning rate
// would, and does not need to know when the run ends.
constexpr double kAverageParts = 8;

// These follow the gradients, and are summed with them.
enum Total : uint8_t { kRows, kWeight, kLoss };

size_t slices_for(size_t rows) {
  return std::bit_floor(std::clamp<size_t>(rows / kLeastSliceRows, 1, kMostSlices));
}

// A tile's targets and weights, and for each output its scores, gradients and hessians.
size_t values_for(size_t outputs) { return (2 + 3 * outputs) * kTileRows; }

size_t room_bytes(const NetworkShape& shape) {
  return NetworkPass::memory_bytes(shape, kTileRows, true) +
         NetworkPass::memory_bytes(shape, kTileRows, false) +
         2 * values_for(shape.outputs) * sizeof(float);
}

// Lays out the answers of some examples, and room for their scores.
class Answers {
 public:
  Answers(const EncodedBatch& batch, std::span<const uint32_t> rows, size_t outputs, float* room,
          float target_scale, float weight_scale)
      : scores_(room + 2 * rows.size()) {
    for (size_t i = 0; i < rows.size(); ++i) {
      room[i] = batch.targets[rows[i]] * target_scale;
      room[rows.size() + i] = batch.weights[rows[i]] * weight_scale;
    }
    for (size_t k = 0; k < outputs; ++k) starts_.push_back(scores_ + k * rows.size());
    scored_ = {rows.size(), starts_, room, room + rows.size()};
  }

  std::span<float> scores() const { return {scores_, starts_.size() * scored_.rows}; }
  const ScoredRows& scored() const { return scored_; }
  bool are_finite() const {
    return std::ranges::all_of(scores(), [](float score) { return std::isfinite(score); });
  }

  double loss(const Label& label) const {
    if (!are_finite()) return NAN;
    double sum = 0;
    for (size_t i = 0; i < scored_.rows; ++i) {
      const double error = double{scores_[i]} - scored_.targets[i];
      const auto target = label.is_classification() ? static_cast<size_t>(scored_.targets[i]) : 0;
      sum += scored_.weights[i] *
             (label.is_classification() ? log_loss(starts_, i, target) : error * error / 2);
    }
    return sum;
  }

 private:
  float* scores_;
  std::vector<const float*> starts_;
  ScoredRows scored_;
};

}  // namespace

size_t Descent::least_memory(const NeuralInputs& inputs, const NetworkShape& shape, size_t rows) {
  return (slices_for(rows) + 1) * (TrainingLayout::memory_bytes(shape) + kPageBytes) +
         room_bytes(shape) + Examples::memory_bytes(inputs, rows);
}

Descent::Descent(Context& context, const NeuralData& data, const WideAndDeepOptions& options,
                 Network& network, Network& average, const NeuralTables& tables)
    : context_(context),
      data_(data),
      options_(options),
      network_(network),
      average_(average),
      tables_(tables),
      stride_(network.size() + kWidthStep),
      reservation_(
          context.budget().reserve(TrainingLayout::memory_bytes(network.shape()), "train")),
      gradients_(
          context.budget(),
          stride_ * slices_for(divide_up(options.batch_size.value_or(0), context.comm().size())),
          "train"),
      layout_(network, options.precision == "bfloat16"),
      examples_(data.schema.inputs, [this](size_t bytes) {
        // The first table is the large one.
        const auto& table = tables_[0] ? tables_[0] : tables_[1];
        constexpr std::string_view kPurpose = "hold the rows of a batch's ids";
        return table ? table->backend().reserve(bytes, kPurpose)
                     : context_.budget().reserve(bytes, kPurpose);
      }) {
  const size_t each = room_bytes(network.shape());
  const size_t workers = std::min<size_t>(
      context.workers_within(context.budget().available() / 4, each), gradients_.size() / stride_);
  reservation_.merge(context.budget().reserve(workers * each, "train"));
  for (size_t i = 0; i < workers; ++i) {
    rooms_.push_back({{network, kTileRows, &layout_},
                      {average, kTileRows},
                      std::vector<float>(values_for(network.shape().outputs))});
  }
  for (size_t layer = 0; layer < network.layers().size(); ++layer) {
    for (size_t row = 0; row < network.layers()[layer].height; row += kWidthStep)
      blocks_.emplace_back(layer, row);
  }
}

// Without a check for a stop, which would leave a step half taken.
void Descent::for_blocks(const std::function<void(size_t, size_t)>& work) {
  context_.pool().run(blocks_.size(), context_.threads(),
                      [&](size_t i, int) { work(blocks_[i].first, blocks_[i].second); });
}

void Descent::refresh() {
  for_blocks([&](size_t layer, size_t first_row) { layout_.refresh(layer, first_row); });
}

// Returns the number of slices.
size_t Descent::for_tiles(const EncodedBatch& batch, bool held_out,
                          const std::function<void(const Tile&)>& work) {
  const size_t rows = examples_.size();
  const bool is_sharded = context_.comm().size() > 1;
  if (is_sharded) examples_.look_up(tables_, 0, rows);
  const size_t slices = std::min(slices_for(batch.rows), gradients_.size() / stride_);
  const auto start_of = [&](size_t slice) {
    return std::min(rows, kRowStep * share_start(divide_up(rows, kRowStep), slices, slice));
  };
  context_.parallel_for(slices, static_cast<int>(rooms_.size()), [&](size_t slice, int worker) {
    const size_t end = start_of(slice + 1);
    if (start_of(slice) == end && !held_out) std::fill_n(&gradients_[slice * stride_], stride_, 0);
    for (size_t first = start_of(slice); first < end; first += kTileRows) {
      const size_t count = std::min(kTileRows, end - first);
      if (!is_sharded) examples_.look_up(tables_, first, count);
      work({rooms_[worker], slice, first == start_of(slice), first, count});
    }
  });
  return slices;
}

void Descent::descend(const EncodedBatch& batch, const Tile& tile) {
  const Label& label = data_.schema.label;
  const size_t count = tile.count;
  NetworkPass& pass = tile.room.training;
  const Answers answers(batch, examples_.rows().subspan(tile.first, count), label.outputs(),
                        tile.room.values.data(), static_cast<float>(1 / data_.schema.score_unit),
                        static_cast<float>(data_.weight_scale));
  const std::span scores = answers.scores();
  float* deltas = examples_.forward(pass, tile.first, count, scores.data(), count);
  float* by_score = scores.data() + scores.size();
  compute_gradients(label, answers.scored(), by_score, by_score + scores.size());

  const size_t rows = round_up(count, kRowStep);
  std::fill_n(deltas, rows * pass.output_width(), 0.0F);
  for (size_t i = 0; i < count; ++i) {
    for (size_t k = 0; k < label.outputs(); ++k)
      deltas[i * pass.output_width() + k] = by_score[k * count + i];
  }
  float* gradients = &gradients_[tile.slice * stride_];
  const float* by_input = pass.backward(rows, gradients, !tile.is_first);
  examples_.backward(tile.first, count, by_input, pass.input_width(), by_score, count);

  float* totals = gradients + network_.size();
  if (tile.is_first) std::fill_n(totals, kWidthStep, 0.0F);
  totals[kRows] += static_cast<float>(count);
  for (size_t i = 0; i < count; ++i) totals[kWeight] += answers.scored().weights[i];
  totals[kLoss] += static_cast<float>(answers.loss(label));
}

double Descent::find_gradients(const EncodedBatch& batch, uint64_t steps_done) {
  examples_.start(batch.features, batch.rows_where(false));
  examples_.drop(
      options_.embedding_dropout,
      combine(random_key(options_.seed, Purpose::kDropout, steps_done), context_.comm().rank()));
  const size_t slices = for_tiles(batch, false, [&](const Tile& tile) { descend(batch, tile); });
  std::atomic<bool> is_finite = true;
  context_.parallel_for(divide_up(stride_, kSumsAtOnce), [&](size_t part, int) {
    float* first = &gradients_[part * kSumsAtOnce];
    if (!sum_parts(std::min(kSumsAtOnce, stride_ - part * kSumsAtOnce), slices, stride_, first,
                   first))
      is_finite = false;
  });
  if (context_.comm().size() > 1) {
    context_.comm().allreduce(
        {reinterpret_cast<std::byte*>(gradients_.data()), stride_, TensorType::kFloat32},
        Reduction::kSum);
    is_finite = sum_parts(stride_, 1, 0, gradients_.data(), gradients_.data());
  }
  const float* totals = &gradients_[network_.size()];
  return !is_finite ? NAN : totals[kWeight] > 0 ? totals[kLoss] / totals[kWeight] : 0;
}

void Descent::apply(uint64_t steps_done) {
  const auto gain =
      static_cast<float>(kAverageParts / (kAverageParts + static_cast<double>(steps_done)));
  examples_.step(tables_);
  const AdamStep step(options_.learning_rate, options_.weight_decay, network_.count_step(),
                      1 / std::max<double>(gradients_[network_.size() + kRows], 1));
  for_blocks([&](size_t index, size_t first_row) {
    const DenseLayer& layer = network_.layers()[index];
    const size_t start = layer.start + first_row * layer.width;
    const size_t end =
        first_row + kWidthStep < layer.height ? start + kWidthStep * layer.width : layer.end();
    step.apply(end - start, &gradients_[start], network_.means() + start,
               network_.squares() + start, network_.weights() + start);
    move_toward(end - start, gain, network_.weights() + start, average_.weights() + start);
    layout_.refresh(index, first_row);
  });
}

bool Descent::evaluate(const EncodedBatch& batch, Evaluator& evaluator) {
  std::atomic<bool> is_finite = true;
  examples_.start(batch.features, batch.rows_where(true));
  for_tiles(batch, true, [&](const Tile& tile) {
    const Answers answers(batch, examples_.rows().subspan(tile.first, tile.count),
                          data_.schema.label.outputs(), tile.room.values.data(), 1, 1);
    examples_.forward(tile.room.scoring, tile.first, tile.count, answers.scores().data(),
                      tile.count);
    for (float& score : answers.scores()) score *= static_cast<float>(data_.schema.score_unit);
    if (!answers.are_finite()) {
      is_finite = false;
      return;
    }
    evaluator.add(static_cast<int>(&tile.room - rooms_.data()), answers.scored(), nullptr);
  });
  return is_finite;
}

}  // namespace headrace
