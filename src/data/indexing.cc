#include "data/indexing.h"

#include "core/budget.h"
#include "core/error.h"

namespace headrace {

ByteProgress::ByteProgress(Progress& progress, std::string activity, uint64_t bytes)
    : progress_(progress) {
  progress_.begin(std::move(activity), bytes / kMiB, "MiB");
}

void ByteProgress::advance(uint64_t bytes) {
  const uint64_t before = done_.fetch_add(bytes);
  progress_.advance((before + bytes) / kMiB - before / kMiB);
}

void share_surveys(Communicator& comm, size_t count,
                   const std::function<void(size_t, ByteWriter&)>& put,
                   const std::function<void(size_t, ByteReader&)>& get) {
  if (comm.size() == 1) return;
  ByteWriter out;
  for (size_t i = comm.rank(); i < count; i += comm.size()) put(i, out);
  const std::vector<std::string> all = comm.allgather(out.bytes());
  for (int rank = 0; rank < comm.size(); ++rank) {
    ByteReader in(all[rank], "A worker's part of the index");
    for (size_t i = rank; i < count; i += comm.size()) get(i, in);
  }
}

void refuse_different_files(std::string_view format) {
  fail<OptionError>(
      "The workers must train one model together, but their {} files differ. Give each the whole "
      "table. To train apart, set workers to 1.",
      format);
}

}  // namespace headrace
