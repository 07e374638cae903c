// How the workers of a job exchange data. One process is the job with one rank.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace headrace {

enum class Reduction : uint8_t { kSum, kMax };

/// Every rank must make the same calls in the same order, from one thread at a time. Only integers
/// are reduced, since their sums do not depend on how rows are divided.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// In place. Sums wrap around.
  virtual void allreduce(std::span<int64_t> values, Reduction reduction) = 0;
  /// Each rank's bytes, in rank order. Their sizes may differ.
  virtual std::vector<std::string> allgather(std::string bytes) = 0;

  /// Whether `condition` holds on any rank.
  bool any(bool condition) {
    int64_t value = condition ? 1 : 0;
    allreduce({&value, 1}, Reduction::kMax);
    return value != 0;
  }

  void barrier() { any(false); }
};

class SoloCommunicator final : public Communicator {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  void allreduce(std::span<int64_t> /*values*/, Reduction /*reduction*/) override {}
  std::vector<std::string> allgather(std::string bytes) override {
    std::vector<std::string> all;
    all.push_back(std::move(bytes));
    return all;
  }
};

}  // namespace headrace
