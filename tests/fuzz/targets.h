// Ways to give any bytes to the parsers that we wrote.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::test {

struct FuzzTarget {
  std::string_view name;
  /// Returns, or throws an Error. Anything else is a fault.
  void (*run)(std::string_view input);
  /// Inputs to start from, none of which is refused.
  std::vector<std::string> (*seeds)();
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace headrace::test
