// The kernels that read and change rows. One item makes each sum, in the order of the call's keys,
// so no result depends on how items are scheduled.
#pragma once

#include "embedding/cuda/index_kernels-inl.h"
#include "embedding/cuda/values-inl.h"

namespace headrace::device_kernels {

constexpr uint32_t kWidth = RowLayout::kPieceWidth;

/// The columns of one item.
struct Piece {
  HEADRACE_ON_DEVICE Piece(const RowLayout& layout, size_t item)
      : row(item / layout.pieces),
        first(static_cast<uint32_t>(item - row * layout.pieces) * kWidth),
        width(layout.dim - first < kWidth ? layout.dim - first : kWidth) {}

  /// Calls `visit(lane, column)`. The fixed bound lets a GPU keep a Lanes in its registers.
  template <class Visit>
  HEADRACE_ON_DEVICE void for_each(Visit visit) const {
    for (uint32_t lane = 0; lane < kWidth; ++lane) {
      if (lane < width) visit(lane, first + lane);
    }
  }

  size_t row;
  uint32_t first;
  uint32_t width;
};

struct alignas(kWidth * sizeof(float)) Lanes {
  float at[kWidth];
};

HEADRACE_ON_DEVICE inline bool is_whole(const Piece& piece, const float* start) {
  return piece.width == kWidth && reinterpret_cast<uintptr_t>(start) % sizeof(Lanes) == 0;
}

HEADRACE_ON_DEVICE inline Lanes load_piece(const Piece& piece, const float* row) {
  if (is_whole(piece, row + piece.first)) return *reinterpret_cast<const Lanes*>(row + piece.first);
  Lanes values{};
  piece.for_each([&](uint32_t lane, uint32_t column) { values.at[lane] = row[column]; });
  return values;
}

HEADRACE_ON_DEVICE inline void store_piece(const Piece& piece, const Lanes& values, float* row) {
  if (is_whole(piece, row + piece.first)) {
    *reinterpret_cast<Lanes*>(row + piece.first) = values;
  } else {
    piece.for_each([&](uint32_t lane, uint32_t column) { row[column] = values.at[lane]; });
  }
}

HEADRACE_ON_DEVICE inline void add_to(Lanes& sum, float factor, const Lanes& values) {
  for (uint32_t lane = 0; lane < kWidth; ++lane) sum.at[lane] += factor * values.at[lane];
}

HEADRACE_ON_DEVICE inline Lanes read(const RowSource& source, size_t place, const Piece& piece) {
  const RowLayout& layout = source.layout;
  const uint32_t id = source.ids[place];
  if (source.fetched != nullptr) return load_piece(piece, source.fetched + size_t{id} * layout.dim);
  const std::byte* row = id == kVacant ? nullptr : record_of(source.set, id);
  if (row != nullptr && layout.type == ValueType::kFloat32) {
    return load_piece(piece, reinterpret_cast<const float*>(row));
  }
  Lanes values{};
  piece.for_each([&](uint32_t lane, uint32_t column) {
    values.at[lane] = row != nullptr ? load(layout.type, row, column)
                                     : initial_value(layout, source.keys[place], column);
  });
  return values;
}

HEADRACE_ON_DEVICE inline Lanes share_of(const RowTerm& term, const Piece& piece) {
  const Lanes values = load_piece(piece, term.row);
  Lanes sum{};
  add_to(sum, term.factor, values);
  return term.factor == 1 ? values : sum;
}

HEADRACE_ON_DEVICE inline Lanes gradient_of(const KeyTerms& from, const Piece& piece) {
  const DistinctKey& own = from.keys[piece.row];
  if (own.count == 1) return share_of(from.terms[from.places[own.start]], piece);
  Lanes sum{};
  for (uint32_t at = own.start; at < own.start + own.count; ++at) {
    const RowTerm term = from.terms[from.places[at]];
    add_to(sum, term.factor, load_piece(piece, term.row));
  }
  return sum;
}

HEADRACE_ON_DEVICE inline void run(const CheckOffsets& k, size_t i) {
  const int64_t offset = k.offsets[i];
  const bool follows = i == 0 ? offset == 0 : offset >= k.offsets[i - 1];
  if (!follows || (i == k.bags && offset != k.keys)) count_one(*k.faults);
}

HEADRACE_ON_DEVICE inline void run(const MakeTerms& k, size_t i) {
  const float* row = k.values == nullptr ? nullptr : k.values + i * k.dim;
  if (k.offsets == nullptr) {
    k.terms[i] = {row, 1};
    return;
  }
  const int64_t begin = k.offsets[i];
  const int64_t end = k.offsets[i + 1];
  float factor = 1;
  if (k.combiner != Combiner::kSum) {
    const bool is_mean = k.combiner == Combiner::kMean;
    double total = k.weights == nullptr ? static_cast<double>(end - begin) : 0;
    for (int64_t at = begin; at < end && k.weights != nullptr; ++at) {
      const double weight = k.weights[at];
      total += is_mean ? weight : weight * weight;
    }
    factor = total == 0 ? 0 : static_cast<float>(1 / (is_mean ? total : cuda::std::sqrt(total)));
  }
  for (int64_t at = begin; at < end; ++at) {
    k.terms[at] = {row, k.weights == nullptr ? factor : k.weights[at] * factor};
  }
}

HEADRACE_ON_DEVICE inline void run(const Number& k, size_t i) {
  k.order[i] = k.num_shards == 0 ? k.keys[i] : shard_of(code_of(k.keys[i]), k.num_shards);
  k.places[i] = static_cast<uint32_t>(i);
}

HEADRACE_ON_DEVICE inline void run(const Gather& k, size_t i) {
  const Piece piece(k.source.layout, i);
  store_piece(piece, read(k.source, piece.row, piece), k.out + piece.row * k.source.layout.dim);
}

HEADRACE_ON_DEVICE inline void run(const Pool& k, size_t i) {
  const Piece piece(k.source.layout, i);
  Lanes sum{};
  for (int64_t at = k.offsets[piece.row]; at < k.offsets[piece.row + 1]; ++at) {
    add_to(sum, k.terms[at].factor, read(k.source, at, piece));
  }
  store_piece(piece, sum, k.out + piece.row * k.source.layout.dim);
}

HEADRACE_ON_DEVICE inline void run(const Initialize& k, size_t i) {
  const RowLayout& layout = k.layout;
  const Piece piece(layout, i);
  const DistinctKey& own = k.keys[piece.row];
  if (own.fate != Fate::kNewRow) return;
  std::byte* record = record_of(k.rows, own.id);
  auto* slots = reinterpret_cast<float*>(record + layout.slots_offset);
  piece.for_each([&](uint32_t, uint32_t column) {
    store(layout.type, initial_value(layout, own.key, column), record, column);
    for (uint32_t at = column; at < layout.slot_floats; at += layout.dim) {
      slots[at] = at < layout.first_slot_floats ? layout.first_slot_start : 0;
    }
  });
  // The padding after an odd number of halves is saved too.
  if (piece.first == 0 && layout.type != ValueType::kFloat32 && layout.dim % 2 == 1) {
    store(layout.type, 0, record, layout.dim);
  }
}

HEADRACE_ON_DEVICE inline void run(const Write& k, size_t i) {
  const ValueType type = k.layout.type;
  const Piece piece(k.layout, i);
  const DistinctKey& own = k.from.keys[piece.row];
  std::byte* record = record_of(k.rows, own.id);
  const uint32_t end = own.start + own.count;
  for (uint32_t at = k.adds ? own.start : end - 1; at < end; ++at) {
    const Lanes given = load_piece(piece, k.from.terms[k.from.places[at]].row);
    piece.for_each([&](uint32_t lane, uint32_t column) {
      const float value = k.adds ? load(type, record, column) + given.at[lane] : given.at[lane];
      store(type, value, record, column);
    });
  }
}

HEADRACE_ON_DEVICE inline void run(const SumTerms& k, size_t i) {
  const Piece piece(k.layout, i);
  store_piece(piece, gradient_of(k.from, piece), k.sums + piece.row * k.layout.dim);
}

HEADRACE_ON_DEVICE inline void run(const Accumulate& k, size_t i) {
  if (k.keys[i].id == kVacant) return;
  const uint32_t dim = k.layout.dim;
  const float* gradient = k.sums + i * dim;
  float sums[4] = {};
  uint32_t at = 0;
  for (; at + 4 <= dim; at += 4) {
    for (uint32_t j = 0; j < 4; ++j) sums[j] += gradient[at + j] * gradient[at + j];
  }
  for (; at < dim; ++at) sums[0] += gradient[at] * gradient[at];
  *reinterpret_cast<float*>(record_of(k.rows, k.keys[i].id) + k.layout.slots_offset) +=
      ((sums[0] + sums[1]) + (sums[2] + sums[3])) / static_cast<float>(dim);
}

HEADRACE_ON_DEVICE inline void run(const Descend& k, size_t i) {
  const RowLayout& layout = k.layout;
  const Piece piece(layout, i);
  const DistinctKey& own = k.from.keys[piece.row];
  if (own.id == kVacant) return;
  const Lanes gradient = k.sums != nullptr ? load_piece(piece, k.sums + piece.row * layout.dim)
                                           : gradient_of(k.from, piece);
  std::byte* record = record_of(k.rows, own.id);
  auto* slots = reinterpret_cast<float*>(record + layout.slots_offset);
  piece.for_each([&](uint32_t lane, uint32_t column) {
    const float before = load(layout.type, record, column);
    const float value = stepped(k.step, before, gradient.at[lane], slots, layout.dim, column);
    if (layout.type == ValueType::kFloat32) return store(layout.type, value, record, column);
    const uint32_t noise = random_bits_at(combine(k.rounding, code_of(own.key)), column);
    store(layout.type, value, record, column, &noise);
  });
}

}  // namespace headrace::device_kernels
