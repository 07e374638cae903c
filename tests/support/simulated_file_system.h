// A file system in memory that numbers its operations, and can fail any one or lose power at it.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "storage/file_system.h"

namespace headrace::test {

/// A write that meets a fault stores half of its bytes. A full disk fails only what needs space.
enum class Fault : uint8_t { kOneError, kLastingErrors, kBrieflyFull, kFull, kPowerCut };

inline constexpr std::array<Fault, 5> kFaults = {
    Fault::kOneError, Fault::kLastingErrors, Fault::kBrieflyFull, Fault::kFull, Fault::kPowerCut};

struct Outcome {
  /// False if the work ended before the fault was due.
  bool met_fault = false;
  /// The message of the Error that the work threw, if it threw.
  std::optional<std::string> error;
};

/// Paths are relative and plain, such as "a/b". Must outlive its files and locks.
class SimulatedFileSystem final : public FileSystem {
 public:
  /// Runs `work` with `fault` at its operation number `operation`. Afterwards all works again.
  Outcome run(uint64_t operation, Fault fault, uint64_t seed, const std::function<void()>& work);

  /// Seed 0 loses all that was not synced. Others keep some names, and some of the bytes.
  void cut_power(uint64_t seed);

  /// These two are not operations. They stand for what happens to a disk between runs.
  std::string contents(const std::string& path) const;
  void put(const std::string& path, const std::string& bytes);

  /// Such as "create a/b", for each operation that was tried.
  const std::vector<std::string>& trace() const { return trace_; }

  /// Makes it pass for a store, whose locks hold off nobody.
  bool remote = false;
  /// Called once, before the next file is created, as another process might act then.
  std::function<void()> before_create;

  bool is_remote() const override { return remote; }
  FileInfo info(const std::string& path) override;
  std::vector<std::string> list(const std::string& folder) override;
  std::shared_ptr<File> open(const std::string& path) override;
  std::shared_ptr<File> create(const std::string& path) override;
  std::shared_ptr<File> create_scratch(const std::string& folder) override;
  void rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;
  void make_folder(const std::string& folder) override;
  void sync_folder(const std::string& folder) override;
  std::shared_ptr<void> try_lock(const std::string& folder) override;

 private:
  class OpenFile;
  struct Node {
    bool is_folder = false;
    std::string bytes;
    std::string synced;
  };
  using Names = std::map<std::string, std::shared_ptr<Node>>;

  /// Counts an operation, and throws if it is to fail. The lock lasts for the operation.
  std::unique_lock<std::mutex> begin(std::string_view verb, const std::string& path,
                                     bool needs_space = false,
                                     const std::function<void()>& before_failing = {});
  std::shared_ptr<Node> existing(const std::string& path) const;

  std::mutex mutex_;
  Names names_;
  Names synced_names_;
  std::set<std::string> locked_;
  std::vector<std::string> trace_;
  Fault fault_ = Fault::kOneError;
  uint64_t fault_at_ = UINT64_MAX;
  bool met_fault_ = false;
};

}  // namespace headrace::test
