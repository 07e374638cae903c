#include "neural/examples.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "embedding/lookups.h"
#include "neural/dense_kernels.h"

namespace headrace {
namespace {

// In a cross, a number counts by its step: there are four to each unit of the scaled value.
Key step_of(float scaled) {
  return std::isnan(scaled) ? kMissingKey : key_of(std::floor(4 * double{scaled}));
}

// A call would cost more than a short row does. Runs of a fixed length are what the compiler
// vectorizes.
[[gnu::always_inline]] inline void scale_row(const float* __restrict from, size_t count,
                                             float factor, float* __restrict to) {
  constexpr size_t kRun = 4;
  size_t i = 0;
#pragma GCC unroll 4
  for (; i + kRun <= count; i += kRun) {
    for (size_t j = 0; j < kRun; ++j) to[i + j] = factor * from[i + j];
  }
  for (; i < count; ++i) to[i] = factor * from[i];
}

size_t bytes_for(const NeuralInputs& inputs, size_t rows, size_t ids) {
  return ids * (sizeof(int64_t) + sizeof(uint32_t) + inputs.row_width() * sizeof(float)) +
         rows * (16 + inputs.crosses.size() * (sizeof(int64_t) + inputs.outputs * sizeof(float)));
}

}  // namespace

Examples::Examples(const NeuralInputs& inputs, Reserve reserve)
    : inputs_(inputs),
      reserve_(std::move(reserve)),
      number_inputs_(inputs.numbers()),
      wide_scale_(inputs.wide_scale()),
      lookups_{{{inputs.row_width()}, {inputs.outputs}}} {
  for (uint32_t f = 0; f < inputs.features.size(); ++f) {
    (inputs.features[f].kind == InputKind::kNumber ? numbers_ : embedded_).push_back(f);
    salts_.push_back(inputs.features[f].salt());
  }
}

size_t Examples::memory_bytes(const NeuralInputs& inputs, size_t rows) {
  return bytes_for(inputs, rows, rows * inputs.embeddings());
}

void Examples::start(std::vector<FeatureValues> values, std::vector<uint32_t> rows) {
  values_ = std::move(values);
  rows_ = std::move(rows);
  draws_.clear();
  starts_.assign(size() + 1, 0);
  size_t singles = 0;
  for (const uint32_t f : embedded_) {
    singles += values_[f].offsets == nullptr ? 1 : 0;
    for (size_t i = 0; values_[f].offsets != nullptr && i < size(); ++i)
      starts_[i + 1] += items(values_[f], rows_[i]);
  }
  for (size_t i = 0; i < size(); ++i) starts_[i + 1] += starts_[i] + singles;
  for (size_t table = 0; table < kNeuralTables; ++table) {
    Lookups& own = lookups_[table];
    const size_t count = start_of(table, size());
    if (count <= own.keys.size()) continue;
    const size_t each = sizeof(int64_t) + sizeof(uint32_t) + own.width * sizeof(float);
    if (reserve_) reservation_.merge(reserve_((count - own.keys.size()) * each));
    own = {own.width};
    own = {own.width, std::vector<int64_t>(count), std::vector<float>(count * own.width)};
  }
}

void Examples::drop(double share, uint64_t key) {
  if (share == 0) return;
  draws_.resize(size() * embedded_.size());
  random_bits(key, 0, draws_);
  drop_limit_ = random_limit(share);
  kept_factor_ = static_cast<float>(1 / (1 - share));
}

void Examples::find_keys(size_t example) {
  const size_t row = rows_[example];
  int64_t* out = lookups_[0].keys.data() + starts_[example];
  for (const uint32_t f : embedded_) {
    const FeatureValues& values = values_[f];
    const Key* keys = values.keys + (values.offsets == nullptr ? row : values.offsets[row]);
    for (const Key key : std::span(keys, items(values, row)))
      *out++ = static_cast<int64_t>(key ^ salts_[f]);
  }
  out = lookups_[1].keys.data() + start_of(1, example);
  for (const auto& cross : inputs_.crosses) {
    uint64_t key = 0;
    for (const uint32_t f : cross) {
      const FeatureValues& values = values_[f];
      const Key own = values.numbers != nullptr ? step_of(values.numbers[row]) : values.keys[row];
      key = combine(key, own ^ salts_[f]);
    }
    *out++ = static_cast<int64_t>(key);
  }
}

void Examples::look_up(const NeuralTables& tables, size_t first, size_t count) {
  for (size_t example = first; example < first + count; ++example) find_keys(example);
  for (size_t i = 0; i < kNeuralTables; ++i) {
    if (!tables[i]) continue;
    Lookups& own = lookups_[i];
    const size_t begin = start_of(i, first);
    const size_t keys = start_of(i, first + count) - begin;
    // Unless it is sharded, the caller is one of several threads.
    tables[i]->read_together(
        "a lookup", tables[i]->shards() != nullptr ? keys : 0, [&](Call& call) {
          headrace::look_up(*tables[i], call,
                            std::span<const int64_t>(own.keys).subspan(begin, keys),
                            std::span(own.rows).subspan(begin * own.width, keys * own.width));
        });
  }
}

void Examples::fill_inputs(size_t example, float* inputs, float* wide) const {
  const size_t row = rows_[example];
  const size_t dim = inputs_.embedding_dim;
  const size_t outputs = inputs_.outputs;
  for (const uint32_t f : numbers_) {
    const float number = values_[f].numbers[row];
    // Without a branch, since gaps come at random.
    const std::array<float, 2> choices = {number, 0};
    *inputs++ = choices[std::isnan(number) ? 1 : 0];
    if (inputs_.features[f].has_flag) *inputs++ = static_cast<float>(std::isnan(number));
  }
  const float* found = lookups_[0].rows.data() + starts_[example] * (dim + outputs);
  for (size_t e = 0; e < embedded_.size(); ++e) {
    const size_t count = items(values_[embedded_[e]], row);
    const float share = count > 1 ? 1 / static_cast<float>(count) : 1;
    if (count != 1) std::fill_n(inputs, dim, 0.0F);
    for (size_t item = 0; item < count; ++item, found += dim + outputs) {
      count == 1 ? scale_row(found, dim, factor(example, e), inputs)
                 : add_scaled(dim, share * factor(example, e), found, inputs);
      for (size_t k = 0; k < outputs; ++k) wide[k] += share * found[dim + k];
    }
    inputs += dim;
  }
  found = lookups_[1].rows.data() + start_of(1, example) * outputs;
  for (size_t cross = 0; cross < inputs_.crosses.size(); ++cross) {
    for (size_t k = 0; k < outputs; ++k) wide[k] += *found++;
  }
}

float* Examples::forward(NetworkPass& pass, size_t first, size_t count, float* scores,
                         size_t stride) const {
  const size_t outputs = inputs_.outputs;
  const size_t width = pass.input_width();
  const size_t used = number_inputs_ + embedded_.size() * inputs_.embedding_dim;
  const size_t rows = round_up(count, kRowStep);
  std::vector<float> wide(count * outputs);
  for (size_t i = 0; i < count; ++i) {
    fill_inputs(first + i, pass.inputs() + i * width, &wide[i * outputs]);
    std::fill_n(pass.inputs() + i * width + used, width - used, 0.0F);
  }
  std::fill(pass.inputs() + count * width, pass.inputs() + rows * width, 0.0F);
  float* deep = pass.forward(rows);
  for (size_t i = 0; i < count; ++i) {
    for (size_t k = 0; k < outputs; ++k)
      scores[k * stride + i] =
          deep[i * pass.output_width() + k] + wide_scale_ * wide[i * outputs + k];
  }
  return deep;
}

void Examples::backward(size_t first, size_t count, const float* input_gradients,
                        size_t input_width, const float* score_gradients, size_t stride) {
  const size_t dim = inputs_.embedding_dim;
  const size_t outputs = inputs_.outputs;
  float* ids = lookups_[0].rows.data() + starts_[first] * (dim + outputs);
  float* crosses = lookups_[1].rows.data() + start_of(1, first) * outputs;
  for (size_t i = 0; i < count; ++i) {
    const float* from = input_gradients + i * input_width + number_inputs_;
    for (size_t e = 0; e < embedded_.size(); ++e) {
      const size_t length = items(values_[embedded_[e]], rows_[first + i]);
      const float share = length > 1 ? 1 / static_cast<float>(length) : 1;
      for (size_t item = 0; item < length; ++item, ids += dim + outputs) {
        scale_row(from, dim, share * factor(first + i, e), ids);
        for (size_t k = 0; k < outputs; ++k) ids[dim + k] = share * score_gradients[k * stride + i];
      }
      from += dim;
    }
    for (size_t cross = 0; cross < inputs_.crosses.size(); ++cross) {
      for (size_t k = 0; k < outputs; ++k) *crosses++ = score_gradients[k * stride + i];
    }
  }
}

void Examples::step(const NeuralTables& tables) const {
  for (size_t i = 0; i < kNeuralTables; ++i) {
    if (!tables[i]) continue;
    const Lookups& own = lookups_[i];
    const size_t keys = start_of(i, size());
    EmbeddingTable(tables[i]).apply_gradients(std::span(own.keys).first(keys),
                                              std::span(own.rows).first(keys * own.width));
  }
}

}  // namespace headrace
