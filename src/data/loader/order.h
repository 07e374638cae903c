// Which rows make up each batch. docs/loader.md describes the order, which saved states rely on.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "data/source.h"
#include "headrace/loader.h"

namespace headrace {

/// Consecutive rows of a table, or positions of an epoch.
struct RowRange {
  uint64_t first = 0;
  uint64_t count = 0;

  uint64_t end() const { return first + count; }
  bool operator==(const RowRange&) const = default;
};

/// One step of one rank.
struct Step {
  RowRange positions;  ///< Of the global batch, in the epoch.
  RowRange share;      ///< The rank's rows, within the global batch.
};

/// The steps that remain of an epoch of `rows`, after the first `done`.
struct Steps {
  uint64_t rows = 0;
  uint64_t done = 0;
  uint64_t batch_size = 1;
  int rank = 0;
  int workers = 1;
  bool drops_last = false;

  uint64_t size() const;
  /// If the last would be under half of a global batch, the last two are made equal.
  Step operator[](uint64_t index) const;
};

constexpr uint32_t kBlockBits = 9;
constexpr uint32_t kBlockRows = 1U << kBlockBits;

/// Runs are decoded whole, and stored in blocks of kBlockRows.
struct Block {
  RowRange run;
  uint64_t index = 0;

  RowRange rows() const;
};

/// The rows of some batches.
struct Picks {
  std::vector<Block> blocks;
  /// Where each window starts in `blocks`. Consecutive picks tend to come from the same one.
  std::vector<size_t> windows;
  /// An index into `blocks`, times kBlockRows, plus a row of that block.
  std::vector<uint32_t> rows;
  /// Where each batch ends in `rows`.
  std::vector<size_t> ends;
  /// The runs of `blocks`, and others that later steps will need again.
  std::vector<RowRange> runs;

  uint64_t row_number(size_t index) const {
    return blocks[rows[index] >> kBlockBits].rows().first + rows[index] % kBlockRows;
  }
};

/// The order of one epoch.
class RowOrder {
 public:
  /// `source` must be prepared. Its pieces decide only the runs, and only without shuffling.
  static std::unique_ptr<RowOrder> make(const Source& source, const LoaderOptions& options,
                                        uint64_t epoch);
  /// What one holds, apart from its picks.
  static size_t memory_bytes(uint64_t rows, const LoaderOptions& options);

  virtual ~RowOrder() = default;
  /// Steps ascend within a call and, if they are shuffled, from one to the next.
  virtual Picks pick(std::span<const Step> steps) = 0;
};

}  // namespace headrace
