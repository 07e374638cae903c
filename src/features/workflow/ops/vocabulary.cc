#include "features/workflow/ops/vocabulary.h"

#include <arrow/record_batch.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <array>

#include "data/output.h"
#include "data/scan.h"
#include "data/writer.h"

namespace headrace {
namespace {

constexpr size_t kRowsAtOnce = 4096;

void add_counted(KeyTableWriter& out, std::string_view key, uint64_t count) {
  std::array<char, 10> bytes{};
  out.add(key, {bytes.data(), put_varint(count, bytes.data())});
}

// What makes pandas number the rows from `first_id` on.
std::string pandas_index(uint64_t first_id, uint64_t rows) {
  const Json range = {{"kind", "range"},
                      {"name", nullptr},
                      {"start", first_id},
                      {"stop", first_id + rows},
                      {"step", 1}};
  return to_text({{"index_columns", Json::array({range})},
                  {"column_indexes", Json::array()},
                  {"columns", Json::array()},
                  {"pandas_version", "2.0.0"}});
}

}  // namespace

TablePointer vocabulary_from_counts(Context& context, const Tally& tally, const Blob& run,
                                    size_t sorter_bytes, const KeyCoding& coding,
                                    const VocabularyLimits& limits) {
  const auto for_each = [&](auto visit) {
    tally.for_each(run, [&](std::string_view key, const Tallied& tallied) {
      if (!key.empty()) visit(key, static_cast<uint64_t>(tallied.rows()));
    });
  };
  VocabularyCut cut(limits);
  for_each([&](std::string_view, uint64_t rows) { cut.see(rows); });
  // The keys come in order, so that decides ties. Most are seen once, and those need no sorting.
  Sorter sorter = context.make_sorter(sorter_bytes);
  std::string rank;
  for_each([&](std::string_view key, uint64_t rows) {
    if (rows == 1 || !cut.admits(rows)) return;
    rank.clear();
    put_ordered(~rows, rank);
    sorter.add(rank, key);
  });
  KeyTableWriter out(context, KeyTableWriter::Use::kRanks);
  sorter.drain(
      [&](const KeyValue& record) { add_counted(out, record.value, ~get_ordered(record.key)); });
  if (limits.least_count <= 1 && out.size() < limits.most_values) {
    for_each([&](std::string_view key, uint64_t rows) {
      if (rows == 1 && cut.admits(rows)) add_counted(out, key, 1);
    });
  }
  return out.finish({{"forms", coding.forms()}});
}

std::vector<size_t> vocabulary_columns(Source& table, const std::string& name,
                                       const std::vector<std::string>& parts) {
  std::vector<size_t> columns;
  for (const std::string& part : parts) {
    const bool is_the_only = parts.size() == 1 && table.names().size() == 1;
    columns.push_back(
        is_the_only ? 0 : table.index_of(part, fmt::format("vocabulary {}", quote(name))));
  }
  return columns;
}

TablePointer import_vocabulary(Context& context, Source& table,
                               const std::vector<size_t>& columns) {
  std::string forms;
  for (const size_t column : columns)
    forms += KeyCoding::form_for(std::array{table.native_type(column)});
  const KeyCoding coding(forms);
  std::vector<ColumnRequest> requests;
  requests.reserve(columns.size());
  for (const size_t column : columns) {
    const bool is_plain = !is_nested(table.schema()[column].type);
    requests.push_back({column, is_plain
                                    ? coding.reading(requests.size(), *table.native_type(column))
                                    : Reading::kText});
  }
  const Reservation sorting = context.reserve_for_sorting();
  Sorter sorter = context.make_sorter(sorting.bytes());
  KeyTableWriter out(context, KeyTableWriter::Use::kRanks);
  const auto refuse = [&](uint64_t row, std::string_view problem) {
    fail<DataError>(
        "{}: the value of a vocabulary is {}. Remove the row: ids for missing and unseen values "
        "are added anyway.",
        table.locate(row), problem);
  };
  scan_in_order(context, table, requests, [&](const Batch& batch) {
    const KeyBatch keys(
        coding.encode(columns_of(batch, 0, columns.size()), false, arrow::system_memory_pool()));
    for (size_t i = 0; i < keys.size(); ++i) {
      if (keys[i].empty()) refuse(batch.first_row + i, "missing");
      std::string row;
      put_ordered(batch.first_row + i, row);
      sorter.add(keys[i], row);
      add_counted(out, keys[i], 0);
    }
  });
  std::string last;
  sorter.drain([&](const KeyValue& record) {
    if (record.key == last) refuse(get_ordered(record.value), "there for the second time");
    last = record.key;
  });
  return out.finish({{"forms", forms}});
}

void export_vocabulary(Context& context, const KeyTable& vocabulary, std::string folder,
                       const std::string& name, const std::vector<std::string>& parts,
                       uint64_t first_id) {
  const KeyCoding coding(vocabulary.note().at("forms"));
  arrow::FieldVector fields;
  for (const std::string& part : parts) {
    const char form = coding.forms().at(fields.size());
    fields.push_back(arrow::field(part, form == 't'   ? arrow::utf8()
                                        : form == 'i' ? arrow::int64()
                                                      : arrow::uint64()));
  }
  fields.push_back(arrow::field(name + "_size", arrow::int64()));
  const auto schema = arrow::schema(
      fields, arrow::key_value_metadata({"pandas"}, {pandas_index(first_id, vocabulary.size())}));
  std::string file = "unique.";
  for (const char c : name) file += c == '/' ? "%2F" : std::string(1, c);
  FileSystem& files = context.files_for(folder);
  const std::string path = join_path(join_path(folder, "categories"), file + ".parquet");
  const Reservation writing = context.budget().reserve(
      TableWriter::memory_bytes(path, fields.size()), "write a vocabulary");
  const auto output = Output::open(files, path);
  const auto encoder = make_parquet_encoder(schema, *output);
  arrow::MemoryPool* const pool = arrow::system_memory_pool();
  RecordReader reader(vocabulary.records());
  for (uint64_t left = vocabulary.size(); left > 0;) {
    context.check_stop();
    TextWriter keys(kRowsAtOnce, 8 * kRowsAtOnce, pool);
    std::vector<double> counts;
    for (KeyValue record; counts.size() < kRowsAtOnce && reader.next(record); --left) {
      const char* count = record.value.data();
      keys.add(record.key);
      counts.push_back(static_cast<double>(take_varint(count)));
    }
    HEADRACE_CHECK(!counts.empty());
    Arrays arrays = coding.decode(KeyBatch(keys.finish(arrow::binary())), pool);
    arrays.push_back(from_numbers(counts, arrow::int64(), pool));
    encoder->write(*arrow::RecordBatch::Make(schema, std::ssize(counts), arrays));
  }
  encoder->finish();
  output->commit();
}

}  // namespace headrace
