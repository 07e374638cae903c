#include "embedding/frozen_table.h"

#include <array>
#include <cstring>

#include "embedding/block_stream.h"
#include "embedding/options.h"
#include "embedding/table_snapshot.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

using Kind = RecordBlock::Kind;

uint64_t digest_of(const RecordBlock& block, size_t record_bytes) {
  uint64_t sum = 0;
  for (size_t i = 0; i < block.keys.size(); ++i) {
    const Usage usage = block.usage.empty() ? Usage() : block.usage[i];
    const uint64_t seed = combine(block.keys.numbers[i], uint64_t{usage.count} << 32 | usage.last);
    const auto* record = reinterpret_cast<const char*>(block.records.data());
    sum +=
        block.records.empty() ? seed : hash_bytes({record + i * record_bytes, record_bytes}, seed);
  }
  return sum;
}

}  // namespace

FrozenTable FrozenTable::of(Table& table, uint64_t expired) {
  Context& context = table.context();
  const size_t record_bytes = table.format().bytes;
  const auto file = std::make_shared<SpillFile>(context.scratch_opener());
  std::array<uint64_t, 2> sums{};
  const Table::Pause pause(table);
  Call call = table.begin(0);
  for (const Kind kind : {Kind::kRows, Kind::kCandidates}) {
    Scan scan{kind};
    const auto next = [&](RecordBlock& block) {
      if (!pause.next(call, scan, block)) return false;
      if (expired > 0)
        keep_records(block, record_bytes, [&](size_t i) { return block.usage[i].last > expired; });
      sums[0] += kind == Kind::kRows ? block.keys.size() : 0;
      sums[1] += digest_of(block, record_bytes);
      return true;
    };
    take_with_read_ahead(next, [&](const RecordBlock& block) {
      context.check_stop();
      encode_block(block, [&](auto bytes) { file->write_at(file->size(), bytes); });
    });
  }
  context.comm().allreduce({reinterpret_cast<int64_t*>(sums.data()), sums.size()}, Reduction::kSum);
  return {table.format().options,
          sums[0],
          sums[1],
          table.backend().counters(),
          {{file, 0, file->size()}}};
}

void FrozenTable::gather(Context& context) {
  Communicator& comm = context.comm();
  if (comm.size() == 1 || !options) return;
  const auto file = std::make_shared<SpillFile>(context.scratch_opener());
  const std::vector<std::string> counts = comm.allgather(std::to_string(blobs.size()));
  std::vector<Blob> all;
  for (int rank = 0; rank < comm.size(); ++rank) {
    for (size_t i = 0; i < std::stoul(counts[rank]); ++i)
      all.push_back(broadcast_blob(comm, rank == comm.rank() ? blobs[i] : Blob(), file, rank));
  }
  blobs = std::move(all);
}

void FrozenTable::for_each_block(const std::function<void(RecordBlock&)>& take) const {
  if (!options) return;
  const RecordFormat stored(checked(*options));
  for (const Blob& blob : blobs) {
    BlockReader reader(blob, stored);
    take_with_read_ahead([&](RecordBlock& block) { return reader.next(block); }, take);
  }
}

void FrozenTable::for_each_block_as(const RecordFormat& format,
                                    const std::function<void(RecordBlock&)>& take) const {
  for_each_block([&](RecordBlock& block) {
    const size_t rows = block.keys.size();
    if (rows == 0) return;
    if (tracks_usage(format.options)) return take(block);
    if (block.kind != Kind::kRows) return;
    const size_t stored_bytes = block.records.size() / rows;
    for (size_t i = 1; i < rows; ++i)
      std::memmove(&block.records[i * format.bytes], &block.records[i * stored_bytes],
                   format.bytes);
    block.records.resize(rows * format.bytes);
    block.usage.clear();
    take(block);
  });
}

void FrozenTable::thaw(Table& table, const Context& caller) const {
  TableFiller filler(table, size, place_of(table));
  for_each_block_as(table.format(), [&](RecordBlock& block) {
    caller.check_stop();
    filler.add(block, true);
  });
  table.backend().set_counters(counters);
}

}  // namespace headrace
