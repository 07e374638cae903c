#include "support/simulated_file_system.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "core/error.h"
#include "core/hash.h"

namespace headrace::test {
namespace {

std::string parent_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

// What may be left of bytes that were not synced: none, all, a start, or all but a hole.
std::string remains(const std::string& synced, std::string bytes, std::mt19937_64& random) {
  const size_t place = random() % (bytes.size() + 1);
  const uint64_t choice = random() % 4;
  if (choice == 0) return synced;
  if (choice == 1) bytes.resize(place);
  if (choice == 2) std::fill_n(bytes.data() + place, (bytes.size() - place + 1) / 2, '\0');
  return bytes;
}

}  // namespace

class SimulatedFileSystem::OpenFile final : public File {
 public:
  OpenFile(SimulatedFileSystem& files, std::string name, std::shared_ptr<Node> node, bool writable)
      : files_(files), name_(std::move(name)), node_(std::move(node)), writable_(writable) {}

  const std::string& name() const override { return name_; }

  uint64_t size() const override {
    const auto lock = files_.begin("examine", name_);
    return node_->bytes.size();
  }

  void read_at(uint64_t offset, std::span<std::byte> out) const override {
    const auto lock = files_.begin("read", name_);
    if (offset + out.size() > node_->bytes.size()) fail<IoError>("'{}' ends too soon.", name_);
    if (!out.empty()) std::memcpy(out.data(), node_->bytes.data() + offset, out.size());
  }

  void write_at(uint64_t offset, std::span<const std::byte> bytes) override {
    if (!writable_) fail<IoError>("'{}' is open for reading only.", name_);
    const auto store = [&](size_t size) {
      if (size == 0) return;
      grow_to(offset + size);
      std::memcpy(node_->bytes.data() + offset, bytes.data(), size);
    };
    const auto lock = files_.begin("write", name_, true, [&] { store(bytes.size() / 2); });
    store(bytes.size());
  }

  void allocate(uint64_t size) override {
    const auto lock = files_.begin("allocate", name_, true);
    grow_to(size);
  }

  void sync() override {
    const auto lock = files_.begin("sync", name_, true);
    node_->synced = node_->bytes;
  }

 private:
  void grow_to(size_t size) { node_->bytes.resize(std::max(size, node_->bytes.size())); }

  SimulatedFileSystem& files_;
  std::string name_;
  std::shared_ptr<Node> node_;
  bool writable_;
};

std::unique_lock<std::mutex> SimulatedFileSystem::begin(
    std::string_view verb, const std::string& path, bool needs_space,
    const std::function<void()>& before_failing) {
  std::unique_lock lock(mutex_);
  trace_.push_back(fmt::format("{} {}", verb, path));
  const bool full = fault_ == Fault::kBrieflyFull || fault_ == Fault::kFull;
  const bool lasts = fault_ != Fault::kOneError && fault_ != Fault::kBrieflyFull;
  if (trace_.size() <= fault_at_ || (full && !needs_space) || (met_fault_ && !lasts)) return lock;
  if (!std::exchange(met_fault_, true) && before_failing) before_failing();
  if (full) fail<ResourceError>("Cannot {} '{}': simulated full disk.", verb, path);
  fail<IoError>("Cannot {} '{}': simulated fault.", verb, path);
}

Outcome SimulatedFileSystem::run(uint64_t operation, Fault fault, uint64_t seed,
                                 const std::function<void()>& work) {
  fault_ = fault;
  fault_at_ = trace_.size() + operation;
  Outcome outcome;
  try {
    work();
  } catch (const Error& error) {
    outcome.error = error.what();
  }
  outcome.met_fault = std::exchange(met_fault_, false);
  fault_at_ = UINT64_MAX;
  if (fault == Fault::kPowerCut) cut_power(seed);
  return outcome;
}

void SimulatedFileSystem::cut_power(uint64_t seed) {
  std::mt19937_64 random(combine(seed, trace_.size()));
  Names all = names_;
  all.insert(synced_names_.begin(), synced_names_.end());
  Names kept;
  for (const auto& entry : all) {
    const std::string& path = entry.first;
    const Names& from = seed != 0 && random() % 4 != 0 ? names_ : synced_names_;
    const bool has_parent = parent_of(path).empty() || kept.contains(parent_of(path));
    if (!has_parent || !from.contains(path)) continue;
    Node& node = *(kept[path] = from.at(path));
    if (seed != 0 && node.bytes != node.synced) {
      node.synced = remains(node.synced, node.bytes, random);
    }
    node.bytes = node.synced;
  }
  names_ = synced_names_ = kept;
}

std::shared_ptr<SimulatedFileSystem::Node> SimulatedFileSystem::existing(
    const std::string& path) const {
  if (!names_.contains(path)) fail<IoError>("There is no '{}'.", path);
  return names_.at(path);
}

std::string SimulatedFileSystem::contents(const std::string& path) const {
  return existing(path)->bytes;
}

void SimulatedFileSystem::put(const std::string& path, const std::string& bytes) {
  names_[path] = synced_names_[path] = std::make_shared<Node>(Node{false, bytes, bytes});
}

FileInfo SimulatedFileSystem::info(const std::string& path) {
  const auto lock = begin("examine", path);
  if (!names_.contains(path)) return {};
  const Node& node = *names_.at(path);
  return {node.is_folder ? FileInfo::Kind::kFolder : FileInfo::Kind::kFile, node.bytes.size(),
          hash_bytes(node.bytes)};
}

std::vector<std::string> SimulatedFileSystem::list(const std::string& folder) {
  const auto lock = begin("list", folder);
  std::vector<std::string> found;
  for (const auto& [path, node] : names_) {
    if (parent_of(path) == folder) found.push_back(path.substr(path.rfind('/') + 1));
  }
  return found;
}

std::shared_ptr<File> SimulatedFileSystem::open(const std::string& path) {
  const auto lock = begin("open", path);
  return std::make_shared<OpenFile>(*this, path, existing(path), false);
}

std::shared_ptr<File> SimulatedFileSystem::create(const std::string& path) {
  if (before_create) std::exchange(before_create, {})();
  const auto lock = begin("create", path, true);
  if (!parent_of(path).empty()) existing(parent_of(path));
  if (names_.contains(path)) fail<IoError>("'{}' exists already.", path);
  return std::make_shared<OpenFile>(*this, path, names_[path] = std::make_shared<Node>(), true);
}

std::shared_ptr<File> SimulatedFileSystem::create_scratch(const std::string& /*folder*/) {
  const auto lock = begin("create", "(scratch)", true);
  return std::make_shared<OpenFile>(*this, "(scratch)", std::make_shared<Node>(), true);
}

void SimulatedFileSystem::rename(const std::string& from, const std::string& to) {
  const auto lock = begin("replace", to);
  names_[to] = existing(from);
  names_.erase(from);
}

void SimulatedFileSystem::remove(const std::string& path) {
  const auto lock = begin("remove", path);
  for (const auto& [other, node] : names_) {
    if (parent_of(other) == path) fail<IoError>("'{}' is not empty.", path);
  }
  names_.erase(path);
}

void SimulatedFileSystem::make_folder(const std::string& folder) {
  const auto lock = begin("make", folder, true);
  for (std::string path = folder; !path.empty() && !names_.contains(path); path = parent_of(path)) {
    names_[path] = synced_names_[path] = std::make_shared<Node>(Node{.is_folder = true});
  }
}

void SimulatedFileSystem::sync_folder(const std::string& folder) {
  const auto lock = begin("sync", folder, true);
  std::erase_if(synced_names_, [&](const auto& entry) { return parent_of(entry.first) == folder; });
  for (const auto& [path, node] : names_) {
    if (parent_of(path) == folder) synced_names_[path] = node;
  }
}

std::shared_ptr<void> SimulatedFileSystem::try_lock(const std::string& folder) {
  const auto lock = begin("lock", folder);
  existing(folder);
  if (!locked_.insert(folder).second && !remote) return nullptr;
  return {this, [this, folder](void*) {
            const std::scoped_lock unlocking(mutex_);
            locked_.erase(folder);
          }};
}

}  // namespace headrace::test
