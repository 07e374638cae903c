#include "embedding/record_format.h"

#include <algorithm>
#include <cstring>

#include "core/math.h"
#include "core/random.h"
#include "embedding/row_kernels.h"

namespace headrace {
namespace {

std::vector<Slot> slots_of(const Optimizer& optimizer, size_t dim) {
  using namespace optimizers;
  const auto accumulator = [](const auto& own, size_t count) {
    return Slot{"accumulator", 0, count, static_cast<float>(own.initial_accumulator)};
  };
  if (const auto* own = std::get_if<Adagrad>(&optimizer)) return {accumulator(*own, dim)};
  if (const auto* own = std::get_if<RowwiseAdagrad>(&optimizer)) return {accumulator(*own, 1)};
  if (const auto* own = std::get_if<FTRL>(&optimizer)) {
    return {accumulator(*own, dim), {"linear", 0, dim}};
  }
  if (std::holds_alternative<Adam>(optimizer)) return {{"m", 0, dim}, {"v", 0, dim}};
  return {};
}

}  // namespace

RecordFormat::RecordFormat(const EmbeddingOptions& options)
    : options(options),
      key_type(options.key_dtype == "string"  ? KeyType::kString
               : options.key_dtype == "int32" ? KeyType::kInt32
                                              : KeyType::kInt64),
      value_type(options.value_dtype == "float16"    ? ValueType::kFloat16
                 : options.value_dtype == "bfloat16" ? ValueType::kBfloat16
                                                     : ValueType::kFloat32),
      dim(options.dim),
      row_bytes(dim * (value_type == ValueType::kFloat32 ? 4 : 2)),
      slots(slots_of(options.optimizer, dim)),
      bytes(round_up(row_bytes, 4)),
      draw(options.initializer == "zeros"    ? Draw::kZeros
           : options.initializer == "normal" ? Draw::kNormal
                                             : Draw::kUniform),
      draw_key(random_key(options.seed, Purpose::kInitialRow)) {
  for (Slot& slot : slots) slot.offset = std::exchange(bytes, bytes + slot.count * sizeof(float));
}

void RecordFormat::initialize_row(uint64_t code, std::span<uint32_t> spare,
                                  std::byte* record) const {
  if (draw == Draw::kZeros) {
    std::memset(record, 0, row_bytes);
    return;
  }
  const bool is_normal = draw == Draw::kNormal;
  random_bits(combine(draw_key, code), 0, spare.first(is_normal ? 2 * dim : dim));
  store_draws(value_type, dim, is_normal, static_cast<float>(options.init_scale), spare.data(),
              record);
}

void RecordFormat::initialize_slots(std::byte* record) const {
  if (row_bytes % 4 != 0) std::memset(record + row_bytes, 0, 2);
  for (const Slot& slot : slots) {
    std::fill_n(reinterpret_cast<float*>(record + slot.offset), slot.count, slot.initial);
  }
}

}  // namespace headrace
