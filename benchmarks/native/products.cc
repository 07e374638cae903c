// Prints the rows a second that a network's matrix products alone would allow, with every operand
// in the cache: THREADS float32|bfloat16 INPUTS UNITS...
#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include "core/budget.h"
#include "core/progress.h"
#include "core/thread_pool.h"
#include "neural/product.h"

namespace headrace {
namespace {

constexpr size_t kRows = 258;
constexpr size_t kTiles = 100;
constexpr int kRounds = 20;

// Forward, backward to the inputs, and to the weights.
std::vector<Product> products_of(std::span<const size_t> widths, bool halves) {
  std::vector<Product> products;
  for (size_t i = 1; i < widths.size(); ++i) {
    const size_t in = widths[i - 1];
    const size_t out = widths[i];
    products.emplace_back(ProductShape{kRows, in, out, in, false, false, halves});
    products.emplace_back(ProductShape{kRows, out, in, out, false, false, halves});
    products.emplace_back(
        ProductShape{in, kRows, out, halves ? kRows : in, !halves, false, halves});
  }
  return products;
}

double measure(int threads, bool halves, std::span<const size_t> widths) {
  const std::vector<Product> products = products_of(widths, halves);
  const size_t widest = std::max(kRows, std::ranges::max(widths));
  const size_t floats = widest * widest;
  const Pages memory(3 * floats * sizeof(float) * threads);
  auto* values = reinterpret_cast<float*>(memory.data());
  std::fill_n(values, 3 * floats * threads, 0.37F);
  ThreadPool pool(threads);
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    const Stopwatch clock;
    pool.run(kTiles, threads, [&](size_t, int worker) {
      float* own = values + 3 * floats * worker;
      for (const Product& product : products) product(own, own + floats, own + 2 * floats);
    });
    best = std::max(best, kTiles * kRows / clock.seconds());
  }
  return best;
}

}  // namespace
}  // namespace headrace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  std::vector<size_t> widths;
  for (size_t i = 2; i < words.size(); ++i) widths.push_back(std::stoul(words[i]));
  const bool halves = words.at(1) == "bfloat16";
  const bool can = !halves || headrace::Product::has_bfloat16();
  fmt::print("{}\n", can ? headrace::measure(std::stoi(words[0]), halves, widths) : 0);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
