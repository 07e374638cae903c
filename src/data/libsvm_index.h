// The one pass over LibSVM files that finds their pieces and checks every line.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/source.h"
#include "data/text_file.h"

namespace headrace {

/// Files are cut at multiples of this, and a piece has the lines that start within it.
constexpr size_t kLibsvmPieceBytes = kMiB;

struct LibsvmFile : TextFile {
  /// Whether its first row has one. All others must then agree.
  bool has_qid = false;
};

struct LibsvmSpan {
  size_t file = 0;
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t lines_before = 0;
  uint64_t entries = 0;
};

struct LibsvmIndex {
  std::vector<Piece> pieces;
  std::vector<LibsvmSpan> spans;  ///< One for each piece.
  int32_t size = 0;               ///< Of every vector: 1 more than the highest index.
  bool has_whole_labels = true;
  bool lacks_labels = false;
};

/// The result, and the error if there is one, do not depend on the threads. Ranks share the work,
/// and each gets the whole result.
LibsvmIndex index_libsvm(Context& context, const std::string& description,
                         std::span<const LibsvmFile> files);

/// What that takes on each thread, if no file is larger than `file_bytes`.
size_t libsvm_indexing_bytes(uint64_t file_bytes);

}  // namespace headrace
