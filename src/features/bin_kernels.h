#pragma once

#include <cstdint>
#include <span>

namespace headrace {

/// Sets each bin to 1 + (how many edges are below the number), or to 0 for NaN. `edges` rise, end
/// in infinity, and number a power of two up to 256.
void bin_numbers(std::span<const double> edges, std::span<const double> numbers, uint8_t* bins);
void bin_numbers(std::span<const double> edges, std::span<const float> numbers, uint8_t* bins);

}  // namespace headrace
