// Chooses the rows that a round learns from.
//
// Minimal-variance sampling (Ibragimov and Gusev, 2019) takes a row with a chance that goes by the
// size of its gradient and hessian, and divides both by that chance, so that sums have no bias.
// The threshold that gives the wanted share is known only after a pass. It is rounded, so the last
// round's usually is right, and the sample depends on the scores and the round alone.
#pragma once

#include <cstdint>

#include "forest/sample_kernels.h"
#include "runtime/context.h"

namespace headrace {

struct SampleRule {
  double share = 1;
  bool has_minimal_variance = false;
  uint64_t seed = 0;
};

class RowSampler {
 public:
  /// `all_rows` counts every rank's. `context` must outlive this.
  RowSampler(Context& context, const SampleRule& rule, uint64_t all_rows);

  static size_t memory_bytes(const SampleRule& rule);

  /// Different runs may be sampled concurrently. `draws` is room for one for each row.
  void sample(const GradientRun& run, uint64_t round, uint32_t* draws);

  /// After a pass over all rows. Returns whether it used the threshold that they call for; if not,
  /// it has to run again.
  bool settle();

 private:
  // The lengths of one row's gradients and of its hessians.
  struct Sizes {
    float gradient;
    float hessian;
  };

  void record_pilot(const GradientRun& run);

  Context& context_;
  SampleRule rule_;
  ChanceScale scale_;
  uint64_t pilot_step_;
  Buffer<Sizes> pilot_;  // Of one row in each `pilot_step_` of the whole table.
  Reservation room_;
};

}  // namespace headrace
