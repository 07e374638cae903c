// RecordBlocks in the parts of a snapshot, checksummed as they pass. docs/formats.md has the
// layout.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/hash.h"
#include "embedding/backend.h"
#include "embedding/record_format.h"
#include "runtime/snapshot.h"
#include "storage/records.h"

namespace headrace {

/// Gives `take` each block that `next` fills until it returns false. `next` works one block ahead,
/// on another thread.
void take_with_read_ahead(const std::function<bool(RecordBlock&)>& next,
                          const std::function<void(RecordBlock&)>& take);

/// Gives `write` the stored form of `block`, which may be several. `on_end` follows each.
void encode_block(const RecordBlock& block,
                  const std::function<void(std::span<const std::byte>)>& write,
                  const std::function<void()>& on_end = {});

class BlockWriter {
 public:
  /// Its parts are named `stem`, an underscore and a number. `writer` must outlive it.
  BlockWriter(SnapshotWriter& writer, std::string stem) : writer_(writer), stem_(std::move(stem)) {}

  void add(const RecordBlock& block);
  /// Makes the parts durable and returns them, in order. There is none without a block.
  std::vector<StoredPart> finish();

 private:
  void write(std::span<const std::byte> bytes);
  void begin_part();
  void end_part();

  SnapshotWriter& writer_;
  std::string stem_;
  std::vector<StoredPart> parts_;
  std::shared_ptr<File> file_;
  std::unique_ptr<Hasher> hasher_;
};

/// Damage shows at the latest when the part ends, so its blocks may be wrong until then. They are
/// never unsafe to apply.
class BlockReader {
 public:
  /// `format` must outlive it.
  BlockReader(FileSystem& files, const std::string& folder, StoredPart part,
              const RecordFormat& format);
  /// For bytes that have been checked, or were never stored.
  BlockReader(Blob blob, const RecordFormat& format);

  /// Returns false at the end. Throws Damage.
  bool next(RecordBlock& block);

 private:
  template <class Items>
  void read(Items& items, uint64_t count);
  void expect(bool condition) const;

  std::optional<StoredPart> part_;
  const RecordFormat& format_;
  Blob blob_;
  Hasher hasher_;
  uint64_t offset_ = 0;
};

}  // namespace headrace
