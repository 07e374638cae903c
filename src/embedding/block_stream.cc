#include "embedding/block_stream.h"

#include <array>
#include <future>
#include <numeric>

#include "core/text.h"
#include "runtime/manifest.h"

namespace headrace {
namespace {

using Kind = RecordBlock::Kind;

// On a store a part waits in scratch until it ends, so this bounds the scratch.
constexpr uint64_t kPartBytes = 1024 * kMiB;
constexpr uint64_t kSyncBytes = 16 * kMiB;

}  // namespace

void take_with_read_ahead(const std::function<bool(RecordBlock&)>& next,
                          const std::function<void(RecordBlock&)>& take) {
  RecordBlock block;
  RecordBlock ahead;
  for (bool has_more = next(ahead); has_more;) {
    std::swap(block, ahead);
    auto reading = std::async(std::launch::async, [&] { return next(ahead); });
    take(block);
    has_more = reading.get();
  }
}

// What Redis gives at a time has no bound in bytes, and a stored block has.
void encode_block(const RecordBlock& block,
                  const std::function<void(std::span<const std::byte>)>& write,
                  const std::function<void()>& on_end) {
  if (block.keys.size() == 0) return;
  const std::span lengths(block.keys.lengths);
  const size_t record_bytes = block.records.size() / block.keys.size();
  for (size_t first = 0, text_first = 0; first < block.keys.size();) {
    size_t count = lengths.empty() ? block.keys.size() : 0;
    size_t text_size = 0;
    while (first + count < lengths.size() && text_size < RecordBlock::kMostBytes) {
      text_size += lengths[first + count++];
    }
    const std::array head = {static_cast<uint32_t>(block.kind), static_cast<uint32_t>(count)};
    write(std::as_bytes(std::span(head)));
    write(std::as_bytes(std::span(block.keys.numbers)));
    if (!lengths.empty()) write(std::as_bytes(lengths.subspan(first, count)));
    write(std::as_bytes(std::span(block.keys.text).subspan(text_first, text_size)));
    if (!block.usage.empty()) write(std::as_bytes(std::span(block.usage).subspan(first, count)));
    write(std::span(block.records).subspan(first * record_bytes, count * record_bytes));
    if (on_end) on_end();
    first += count;
    text_first += text_size;
  }
}

void BlockWriter::add(const RecordBlock& block) {
  encode_block(
      block, [&](auto bytes) { write(bytes); },
      [&] {
        if (parts_.back().size >= kPartBytes) end_part();
      });
}

void BlockWriter::begin_part() {
  const std::string name = fmt::format("{}_{}", stem_, parts_.size());
  file_ = writer_.create(name);
  parts_.push_back({name, writer_.generation()});
  hasher_ = std::make_unique<Hasher>();
}

void BlockWriter::write(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  if (!file_) begin_part();
  hasher_->add(bytes);
  file_->write_at(parts_.back().size, bytes);
  const uint64_t before = parts_.back().size / kSyncBytes * kSyncBytes;
  parts_.back().size += bytes.size();
  if (parts_.back().size >= before + kSyncBytes) file_->start_sync(before, kSyncBytes);
}

void BlockWriter::end_part() {
  std::exchange(file_, nullptr)->sync();
  parts_.back().checksum = to_hex(hasher_->digest());
}

std::vector<StoredPart> BlockWriter::finish() {
  if (file_) end_part();
  return std::move(parts_);
}

BlockReader::BlockReader(FileSystem& files, const std::string& folder, StoredPart part,
                         const RecordFormat& format)
    : part_(std::move(part)),
      format_(format),
      blob_{open_part(files, folder, *part_), 0, part_->size} {}

BlockReader::BlockReader(Blob blob, const RecordFormat& format)
    : format_(format), blob_(std::move(blob)) {}

void BlockReader::expect(bool condition) const {
  if (condition) return;
  fail<Damage>("{} is damaged: there is no valid block near byte {}.", quote(blob_.file->name()),
               format_count(offset_));
}

template <class Items>
void BlockReader::read(Items& items, uint64_t count) {
  const uint64_t size = count * sizeof(items[0]);
  expect(size <= blob_.size - offset_ && size <= 2 * RecordBlock::kMostBytes);
  items.resize(count);
  if (count == 0) return;
  const auto bytes = std::as_writable_bytes(std::span(items));
  blob_.file->read_at(blob_.offset + std::exchange(offset_, offset_ + size), bytes);
  if (part_) hasher_.add(bytes);
}

bool BlockReader::next(RecordBlock& block) {
  if (offset_ == blob_.size) {
    if (part_) check_checksum(*blob_.file, *part_, to_hex(hasher_.digest()));
    return false;
  }
  std::vector<uint32_t> head;
  read(head, 2);
  const uint64_t count = head[1];
  expect(head[0] <= static_cast<uint32_t>(Kind::kRemovedCandidates) && count <= kKeysAtOnce);
  block.kind = static_cast<Kind>(head[0]);
  const bool has_text = format_.key_type == KeyType::kString;
  const bool has_usage = block.kind == Kind::kCandidates ||
                         (block.kind == Kind::kRows && tracks_usage(format_.options));
  read(block.keys.numbers, has_text ? 0 : count);
  read(block.keys.lengths, has_text ? count : 0);
  read(block.keys.text,
       std::accumulate(block.keys.lengths.begin(), block.keys.lengths.end(), uint64_t{0}));
  read(block.usage, has_usage ? count : 0);
  read(block.records, block.kind == Kind::kRows ? count * format_.bytes : 0);
  return true;
}

}  // namespace headrace
