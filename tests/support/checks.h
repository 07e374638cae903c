// What many of the engine's tests need.
#pragma once

#include <gtest/gtest.h>

#include <random>
#include <string>

#include "core/simd.h"

namespace headrace::test {

/// Seeded numbers that are the same with every standard library.
class Draws {
 public:
  explicit Draws(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  size_t below(size_t limit) { return bits() % limit; }
  double between(double low, double high) {
    return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
  }

 private:
  std::mt19937_64 engine_;
};

/// Calls `check` with the kernels capped at each instruction set that this CPU has.
template <class Check>
void on_every_simd(Check check) {
  cap_simd_from_environment();
  const std::string before(simd_name());
  for (const char* name : {"scalar", "avx2", "avx512"}) {
    cap_simd(name);
    SCOPED_TRACE(name);
    if (simd_name() == name) check();
  }
  cap_simd(before);
  EXPECT_EQ(simd_name(), before);
}

inline testing::AssertionResult mentions(const std::string& text, const std::string& words) {
  if (text.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << "\" lacks \"" << words << '"';
}

/// Whether `call` throws an E whose message has `words`.
template <class E, class Call>
testing::AssertionResult refuses(const std::string& words, Call call) {
  try {
    call();
  } catch (const E& error) {
    return mentions(error.what(), words);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace headrace::test
