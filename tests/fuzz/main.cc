// libFuzzer's way in: HEADRACE_FUZZ=FOLDER/TARGET names the corpus, and so the target.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "fuzz/targets.h"
#include "headrace/error.h"

namespace {

const headrace::test::FuzzTarget* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*words*/) {
  const char* named = std::getenv("HEADRACE_FUZZ");
  const std::filesystem::path corpus = named != nullptr ? named : "";
  const auto targets = headrace::test::fuzz_targets();
  const auto found =
      std::ranges::find(targets, corpus.filename().string(), &headrace::test::FuzzTarget::name);
  if (found == targets.end()) {
    std::cerr << "Set HEADRACE_FUZZ to a folder with the name of one of the targets in "
                 "tests/fuzz/targets.cc.\n";
    std::exit(2);
  }
  chosen = &*found;
  std::filesystem::create_directories(corpus);
  for (int number = 0; const std::string& seed : chosen->seeds())
    std::ofstream(corpus / ("seed-" + std::to_string(number++)), std::ios::binary) << seed;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) try {
  chosen->run({reinterpret_cast<const char*>(bytes), size});
  return 0;
} catch (const headrace::Error&) {
  return 0;
}
// NOLINTEND(readability-identifier-naming)
