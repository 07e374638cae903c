// A loop over a row in vectors. Rows are short, so their tails matter.
#if defined(HEADRACE_EMBEDDING_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_EMBEDDING_LANES_INL_H
#undef HEADRACE_EMBEDDING_LANES_INL_H
#else
#define HEADRACE_EMBEDDING_LANES_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// Calls `body(d, i)` with tags of floats that together cover `[0, count)`.
template <class Body>
HWY_INLINE void for_lanes(size_t count, Body body) {
  const hn::ScalableTag<float> full;
  const hn::CappedTag<float, 4> four;
  size_t i = 0;
  for (; i + hn::Lanes(full) <= count; i += hn::Lanes(full)) body(full, i);
  for (; i + hn::Lanes(four) <= count; i += hn::Lanes(four)) body(four, i);
  for (; i < count; ++i) body(hn::CappedTag<float, 1>(), i);
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
