// A record is all that a table keeps beside a key: its row, and then its optimizer's slots.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/math.h"
#include "embedding/keys.h"
#include "headrace/embedding_options.h"

namespace headrace {

/// Some of an optimizer's state, always in float32.
struct Slot {
  std::string_view name;
  size_t offset = 0;
  size_t count = 0;
  float initial = 0;
};

struct RecordFormat {
  enum class Draw : uint8_t { kZeros, kUniform, kNormal };

  /// `options` must be checked.
  explicit RecordFormat(const EmbeddingOptions& options);

  /// Fills the row of an unseen key, whose `code` decides it. `spare` has room for 2 * dim.
  void initialize_row(uint64_t code, std::span<uint32_t> spare, std::byte* record) const;
  void initialize_slots(std::byte* record) const;

  EmbeddingOptions options;
  KeyType key_type;
  ValueType value_type;
  size_t dim;
  size_t row_bytes;
  std::vector<Slot> slots;
  size_t bytes;  ///< Of a record: a multiple of 4.
  Draw draw;
  uint64_t draw_key;  ///< With a key's code, decides its initial row.
};

}  // namespace headrace
