// A stand-in for NCCL, whose messages are files. HEADRACE_EMULATED_NCCL makes a process's "absent",
// or makes its transfers "hang" or "fail".
#include "comm/nccl.h"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <utility>
#include <vector>

namespace headrace::emulated {
namespace {

using Kind = NcclTransfer::Kind;

bool is_set_to(std::string_view fault) {
  const char* text = std::getenv("HEADRACE_EMULATED_NCCL");
  return text != nullptr && text == fault;
}

// The real one may deadlock if two communicators have kernels on one GPU at once.
std::atomic<NcclGroup*> at_work = nullptr;

class Group final : public NcclGroup {
 public:
  Group(Device& device, std::string id, int rank, int size)
      : device_(device), id_(std::move(id)), rank_(rank), sent_(size), received_(size) {}

  void start(std::span<const NcclTransfer> transfers, StreamHandle stream) override {
    if (is_connecting_ || !open_.empty()) throw std::runtime_error("NCCL is still busy.");
    if (at_work.exchange(this) != nullptr) throw std::runtime_error("Two are at work at once.");
    if (is_set_to("fail")) throw std::runtime_error("NCCL says: unhandled system error.");
    device_.synchronize(stream);
    for (const NcclTransfer& transfer : transfers) {
      const TensorType type = transfer.values.type;
      if (type == TensorType::kBool || type == TensorType::kInt16 || type == TensorType::kUint16) {
        throw std::runtime_error("NCCL has no such type.");
      }
      Open& open = open_.emplace_back(transfer, std::vector<std::string>(sent_.size()));
      for (int peer = 0; std::cmp_less(peer, sent_.size()); ++peer) {
        if (goes(transfer, rank_, peer) && !is_set_to("hang")) write(peer, transfer.values.bytes());
        if (goes(transfer, peer, rank_)) open.paths[peer] = path(peer, rank_, received_[peer]++);
      }
    }
  }

  bool is_busy() override {
    if (std::exchange(is_connecting_, false)) return true;
    for (const Open& open : open_) {
      for (const std::string& path : open.paths) {
        if (!path.empty() && !std::filesystem::exists(path)) return true;
      }
    }
    for (const Open& open : std::exchange(open_, {})) finish(open);
    NcclGroup* self = this;
    at_work.compare_exchange_strong(self, nullptr);
    return false;
  }

  void abort() noexcept override {
    std::error_code ignored;
    for (const Open& open : std::exchange(open_, {})) {
      for (const std::string& path : open.paths) std::filesystem::remove(path, ignored);
    }
  }

 private:
  struct Open {
    NcclTransfer transfer;
    std::vector<std::string> paths;  // By sender.
  };

  bool goes(const NcclTransfer& transfer, int from, int to) const {
    if (transfer.kind == Kind::kSend) return from == rank_ && to == transfer.rank;
    if (transfer.kind == Kind::kReceive) return from == transfer.rank && to == rank_;
    if (transfer.kind == Kind::kBroadcast) return from == transfer.rank;
    return transfer.kind == Kind::kAllreduce || to == transfer.rank;
  }

  std::string path(int from, int to, uint64_t number) const {
    return id_ + "-" + std::to_string(from) + "-" + std::to_string(to) + "-" +
           std::to_string(number);
  }

  void write(int peer, std::span<const std::byte> bytes) {
    const std::string name = path(rank_, peer, sent_[peer]++);
    std::ofstream(name + ".part").write(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    std::filesystem::rename(name + ".part", name);
  }

  static void finish(const Open& open) {
    const NcclTransfer& transfer = open.transfer;
    const size_t bytes = transfer.values.bytes().size();
    std::vector<std::vector<std::byte>> messages;
    std::vector<const std::byte*> terms;
    for (const std::string& path : open.paths) {
      if (path.empty()) continue;
      if (std::filesystem::file_size(path) != bytes) throw std::runtime_error("The sizes differ.");
      std::ifstream(path).read(reinterpret_cast<char*>(messages.emplace_back(bytes).data()), bytes);
      terms.push_back(messages.back().data());
      std::filesystem::remove(path);
    }
    if (terms.empty()) return;
    std::byte* out = transfer.kind == Kind::kReduce ? transfer.result : transfer.values.data;
    if (terms.size() == 1) std::memcpy(out, terms[0], bytes);
    if (terms.size() == 1) return;
    reduce_terms(transfer.values.type, transfer.reduction, terms, transfer.values.count, out);
  }

  Device& device_;
  std::string id_;
  int rank_;
  std::vector<uint64_t> sent_;
  std::vector<uint64_t> received_;
  bool is_connecting_ = true;
  std::vector<Open> open_;
};

std::string load() { return is_set_to("absent") ? "it cannot load NCCL" : ""; }

std::string make_id() {
  return std::filesystem::temp_directory_path() /
         ("headrace-nccl-" + std::to_string(std::random_device()()));
}

std::unique_ptr<NcclGroup> connect(Device& device, const std::string& id, int rank, int size) {
  return std::make_unique<Group>(device, id, rank, size);
}

}  // namespace
}  // namespace headrace::emulated

extern "C" const void* headrace_nccl() {
  using namespace headrace::emulated;
  static constexpr headrace::NcclPlugin kPlugin{load, make_id, connect};
  return &kPlugin;
}
