// XXH3, for checksums, fingerprints and category keys. Stored formats depend on these values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace headrace {

uint64_t hash_bytes(std::string_view bytes, uint64_t seed = 0);

/// Sixteen hexadecimal digits.
std::string to_hex(uint64_t value);

/// A bijection that spreads every input bit over the output.
constexpr uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

/// Depends on the order of its arguments.
constexpr uint64_t combine(uint64_t a, uint64_t b) { return mix(mix(a) + b + 0x9E3779B97F4A7C15); }

/// Gives `hash_bytes` of everything added.
class Hasher {
 public:
  Hasher();
  ~Hasher();

  void add(std::span<const std::byte> bytes);
  uint64_t digest() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headrace
