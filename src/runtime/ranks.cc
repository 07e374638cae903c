#include "runtime/ranks.h"

#include <nlohmann/json.hpp>

#include "comm/environment.h"
#include "comm/job.h"
#include "core/error.h"
#include "core/text.h"

namespace headrace {
namespace {

constexpr size_t kMessageBytes = 2 * kMiB;

std::string part_of(const Blob& blob, uint64_t offset, size_t most) {
  std::string part(std::min<uint64_t>(most, blob.size - std::min(blob.size, offset)), '\0');
  if (!part.empty())
    blob.file->read_at(blob.offset + offset, std::as_writable_bytes(std::span(part)));
  return part;
}

void extend(Blob& blob, std::string_view bytes) {
  blob.file->write_at(blob.offset + blob.size, std::as_bytes(std::span(bytes)));
  blob.size += bytes.size();
}

}  // namespace

std::shared_ptr<Communicator> communicator_for(std::optional<int> workers,
                                               const std::atomic<bool>* stop) {
  if (workers == 1) return std::make_shared<Communicator>();
  const int started = job_from_environment().workers;
  if (workers.value_or(started) != started) {
    fail<OptionError>(
        "workers is {}, but this process is one of {}. Leave it unset, and choose the number when "
        "you start the job, as in 'headrace run -np {}'.",
        *workers, started, *workers);
  }
  if (started == 1) return std::make_shared<Communicator>();
  return Job::join(stop)->comm();
}

void run_in_job(const Resources& resources, std::optional<int> workers, const std::string& purpose,
                const std::function<void(Context&)>& work) {
  const auto comm = communicator_for(workers, resources.stop);
  comm->together(purpose, [&] {
    Context context(resources, local_file_system(), comm);
    work(context);
    comm->barrier();
  });
}

void check_ranks_agree(Communicator& comm, const Json& facts) {
  const std::vector<std::string> all = comm.allgather(to_text(facts));
  const Json first = Json::parse(all[0]);
  for (int rank = 1; rank < comm.size(); ++rank) {
    const Json other = Json::parse(all[rank]);
    for (const auto& [name, value] : first.items()) {
      if (other.value(name, Json()) == value) continue;
      fail<OptionError>(
          "The workers must do one job together, but {} is {} on rank 0 and {} on rank {}. "
          "Give each the same options and the whole table. To work apart, set workers to 1.",
          name, printable(to_text(value)), printable(to_text(other.value(name, Json()))), rank);
    }
  }
}

Blob broadcast_blob(Communicator& comm, const Blob& blob, const std::shared_ptr<File>& file,
                    int root) {
  if (comm.size() == 1) return blob;
  const bool sends = comm.rank() == root;
  Blob copy{file, file->size()};
  for (uint64_t done = 0;; done += kMessageBytes) {
    const std::string part = comm.broadcast(sends ? part_of(blob, done, kMessageBytes) : "", root);
    if (!sends) extend(copy, part);
    if (part.size() < kMessageBytes) return sends ? blob : copy;
  }
}

std::vector<Blob> gather_blobs(Communicator& comm, const Blob& blob, const OpenScratch& open) {
  if (comm.size() == 1) return {blob};
  std::vector<int64_t> sizes(comm.size());
  sizes[comm.rank()] = static_cast<int64_t>(blob.size);
  comm.allreduce(sizes, Reduction::kSum);
  std::vector<Blob> all = {blob};
  const auto file = std::make_shared<SpillFile>(open);
  for (uint64_t rank = 1, offset = 0; rank < sizes.size(); offset += sizes[rank++]) {
    all.push_back({file, offset});
  }
  const size_t step = std::max(kMessageBytes / sizes.size(), kPageBytes);
  for (uint64_t done = 0; std::cmp_less(done, std::ranges::max(sizes)); done += step) {
    std::vector<std::string> parts(sizes.size());
    if (comm.rank() != 0) parts[0] = part_of(blob, done, step);
    parts = comm.alltoall(parts);
    for (size_t rank = 1; rank < parts.size(); ++rank) extend(all[rank], parts[rank]);
  }
  return comm.rank() == 0 ? all : std::vector<Blob>();
}

}  // namespace headrace
