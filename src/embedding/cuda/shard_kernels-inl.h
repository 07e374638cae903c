// The kernels that ready keys and rows for the workers that own them.
#pragma once

#include "embedding/cuda/row_kernels-inl.h"

namespace headrace::device_kernels {

HEADRACE_ON_DEVICE inline void run(const FindStarts& k, size_t i) {
  k.starts[i] = search(0, k.count, [&](uint32_t at) { return k.sorted[at] < i; });
}

HEADRACE_ON_DEVICE inline void run(const Pack& k, size_t i) {
  const Piece piece(k.layout, i);
  const uint32_t place = k.places[piece.row];
  if (k.sent_values != nullptr) {
    store_piece(piece, share_of(k.terms[place], piece), k.sent_values + piece.row * k.layout.dim);
  }
  if (piece.first > 0) return;
  k.sent_keys[piece.row] = k.keys[place];
  if (k.sent_places != nullptr) k.sent_places[place] = static_cast<uint32_t>(piece.row);
  if (k.sent_lookups == nullptr) return;
  k.sent_lookups[piece.row] =
      search(0, k.lookup_count, [&](uint32_t lookup) { return k.lookups[lookup] <= place; });
}

HEADRACE_ON_DEVICE inline void run(const Unpack& k, size_t i) {
  const size_t place = k.places == nullptr ? i : k.places[i];
  k.keys[i] = k.received[place];
  k.terms[i] = {k.values == nullptr ? nullptr : k.values + place * k.dim, 1};
}

HEADRACE_ON_DEVICE inline void run(const PickAnswers& k, size_t i) {
  k.found[i] = k.answers[k.places[i]];
}

}  // namespace headrace::device_kernels
