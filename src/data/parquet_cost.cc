#include "data/parquet_cost.h"

#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>
#include <parquet/statistics.h>

#include <algorithm>

#include "core/math.h"
#include "data/recycling_pool.h"

namespace headrace {
namespace {

// Writers end a page, and give up on a dictionary, soon after 1 MiB.
constexpr size_t kUsualPage = 1088 * kKiB;

// What a footer tells, or lets one infer, about the pages of a column chunk.
struct PageSizes {
  size_t dictionary = 0;  // Uncompressed.
  size_t largest = 0;     // Uncompressed, the dictionary included.
  size_t largest_stored = 0;
  size_t entry = 6;  // Of a dictionary of strings: few can be shorter than two bytes and a length.
};

PageSizes page_sizes(const parquet::ColumnChunkMetaData& chunk) {
  const auto total = static_cast<size_t>(std::max<int64_t>(chunk.total_uncompressed_size(), 0));
  const auto stored = static_cast<size_t>(std::max<int64_t>(chunk.total_compressed_size(), 0));
  size_t pages = 0;
  bool plain = chunk.encoding_stats().empty();
  const auto is_indexed = [](parquet::Encoding::type encoding) {
    return encoding == parquet::Encoding::RLE_DICTIONARY ||
           encoding == parquet::Encoding::PLAIN_DICTIONARY;
  };
  for (const parquet::PageEncodingStats& kind : chunk.encoding_stats()) {
    if (kind.page_type == parquet::PageType::DICTIONARY_PAGE) continue;
    pages += std::max(kind.count, 0);
    plain = plain || !is_indexed(kind.encoding);
  }
  const bool counted = pages > 0;
  // Polars gives no counts, but an index whose entries seldom take more than this.
  if (const auto index = chunk.GetOffsetIndexLocation(); index && !counted)
    pages = std::max(index->length, 0) / 20;

  PageSizes sizes;
  const int64_t gap = chunk.data_page_offset() - chunk.dictionary_page_offset();
  const bool placed = chunk.has_dictionary_page() && chunk.dictionary_page_offset() > 0 && gap > 0;
  const size_t stored_dictionary = placed ? std::min<size_t>(gap, stored) : 0;
  if (std::ranges::any_of(chunk.encodings(), is_indexed)) {
    // The data pages are no smaller than they are stored, but for a codec's few bytes of framing.
    const size_t stored_data = placed ? stored - stored_dictionary : 0;
    sizes.dictionary = total - std::min(total, stored_data - stored_data / 64);
    // A writer that went on without the dictionary did so because it had reached its limit.
    if (plain && counted) {
      const double ratio = static_cast<double>(total) / static_cast<double>(stored + 1);
      const auto likely =
          static_cast<size_t>(1.25 * ratio * static_cast<double>(stored_dictionary));
      sizes.dictionary = std::min(sizes.dictionary, std::max(kUsualPage, likely));
      sizes.entry =
          std::max<size_t>(sizes.entry, total / 4 * 3 / std::max<int64_t>(chunk.num_values(), 1));
    }
  }
  const size_t data = pages == 0 ? total : std::min(total, std::max(kUsualPage, 2 * total / pages));
  sizes.largest = std::max(data, sizes.dictionary);
  sizes.largest_stored = std::min(sizes.largest, stored);
  if (chunk.compression() == arrow::Compression::UNCOMPRESSED) sizes.largest = 0;
  return sizes;
}

// The count of a leaf takes in the nulls of the fields above it. Of a vector's leaves, only the
// first is never null by itself.
bool may_hold_nulls(const parquet::RowGroupMetaData& group, const ParquetField& field) {
  if (field.leaves.empty()) return true;
  if (group.schema()->GetColumnRoot(field.leaves[0])->is_required()) return false;
  const auto statistics = group.ColumnChunk(field.leaves[0])->encoded_statistics();
  return !statistics || !statistics->has_null_count || statistics->null_count > 0;
}

}  // namespace

void ColumnCost::cover(const ColumnCost& other) {
  decoding = std::max(decoding, other.decoding);
  text_bytes = std::max(text_bytes, other.text_bytes);
  rows = std::max(rows, other.rows);
  may_hold_nulls = may_hold_nulls || other.may_hold_nulls;
}

ColumnCost cost_of(const parquet::RowGroupMetaData& group, const ParquetField& field,
                   size_t buffer_bytes) {
  ColumnCost cost{
      .rows = static_cast<size_t>(std::min(batch_rows_for(group, field), group.num_rows())),
      .may_hold_nulls = may_hold_nulls(group, field)};
  for (const int leaf : field.leaves) {
    const auto chunk = group.ColumnChunk(leaf);
    const PageSizes pages = page_sizes(*chunk);
    const auto values = static_cast<size_t>(std::max<int64_t>(chunk->num_values(), 0));
    const auto total = static_cast<size_t>(std::max<int64_t>(chunk->total_uncompressed_size(), 0));
    // A page is read while the last one is still held.
    size_t bytes = 3 * std::clamp(total, kParquetBufferBytes, buffer_bytes) +
                   2 * pages.largest_stored + pages.largest + pages.dictionary;
    if (chunk->type() == parquet::Type::BYTE_ARRAY) {
      // Each entry gets a view and an offset.
      bytes += 20 * std::min(values, pages.dictionary / pages.entry + 256);
    }
    if (field.holds_strings()) {
      cost.text_bytes = std::min(kParquetTextBytes, total * cost.rows) + std::min(total, 64 * kKiB);
      bytes += 5 * cost.rows + 2 * cost.text_bytes;
    } else {
      // Levels, values as stored and values in Arrow's type, in buffers that double.
      const size_t width = std::max(group.schema()->Column(leaf)->type_length(), 0) + 12;
      const size_t per_row = divide_up(values, group.num_rows());
      bytes += cost.rows * per_row * (arrow::is_primitive(field.type->id()) ? 32 : 4 * width);
      if (arrow::is_nested(field.type->id())) bytes += 4 * total / group.num_rows() * cost.rows;
      if (arrow::is_nested(field.type->id())) cost.text_bytes += 8 * per_row * cost.rows;
      if (field.type->id() == arrow::Type::FIXED_SIZE_BINARY) cost.text_bytes = cost.rows * width;
    }
    if (chunk->compression() == arrow::Compression::ZSTD) bytes += 192 * kKiB;
    if (chunk->compression() == arrow::Compression::BROTLI) bytes += pages.largest;
    cost.decoding += RecyclingPool::footprint(bytes);
  }
  return cost;
}

}  // namespace headrace
