#include "features/bin_kernels.h"

#include <array>
#include <cmath>

namespace headrace {
namespace {

// Binary searches without branches, several at once so that their loads overlap.
template <size_t kWays>
void search(std::span<const double> edges, const double* numbers, uint8_t* bins) {
  std::array<const double*, kWays> at;
  at.fill(edges.data());
  for (size_t step = edges.size() / 2; step > 0; step /= 2) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kWays; ++i) {
      at[i] += step & -static_cast<size_t>(numbers[i] > at[i][step - 1]);
    }
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kWays; ++i) {
    bins[i] = static_cast<uint8_t>(at[i] - edges.data() + (std::isnan(numbers[i]) ? 0 : 1));
  }
}

}  // namespace

void bin_numbers(std::span<const double> edges, std::span<const double> numbers, uint8_t* bins) {
  size_t i = 0;
  for (; i + 8 <= numbers.size(); i += 8) search<8>(edges, &numbers[i], bins + i);
  for (; i < numbers.size(); ++i) search<1>(edges, &numbers[i], bins + i);
}

}  // namespace headrace
