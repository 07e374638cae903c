// Categories that a person would call the same, and a comparison of bytes does not.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace headrace {

/// A warning about the first two `values` that differ only in ASCII case, a final period,
/// full-width letters, or in whether Latin accents are characters of their own.
std::optional<std::string> find_lookalikes(const std::string& column,
                                           std::span<const std::string> values);

}  // namespace headrace
