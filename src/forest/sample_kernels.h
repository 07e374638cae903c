// The inner loops of sampling rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "forest/gradient_code.h"

namespace headrace {

/// Consecutive rows' gradients and hessians, each shaped [outputs, rows].
struct GradientRun {
  uint64_t first_row = 0;  ///< In the whole table.
  size_t rows = 0;
  size_t outputs = 1;
  float* gradients = nullptr;
  float* hessians = nullptr;
  /// Not 0 for a row that the round does not learn from.
  uint8_t* skip = nullptr;
};

/// A row's chance is the length of the vector of its gradients and hessians times these, up to 1.
struct ChanceScale {
  float gradient = 1;
  float hessian = 1;

  bool operator==(const ChanceScale&) const = default;
};

/// Skips the rows whose draw is above their chance, and divides the others' values by it.
void sample_by_size(const GradientRun& run, ChanceScale scale, const uint32_t* draws);

/// Skips the rows whose draw is above `limit`.
void sample_evenly(const GradientRun& run, uint32_t limit, const uint32_t* draws);

/// Lists the rows that are not skipped, and returns how many. `kept` needs room for all rows.
size_t list_kept_rows(size_t rows, const GradientCode* codes, uint32_t* kept);

}  // namespace headrace
