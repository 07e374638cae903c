#include "embedding/lookups.h"

#include <array>

#include "embedding/bags.h"
#include "embedding/row_kernels.h"

namespace headrace {
namespace {

using Records = std::array<const std::byte*, kRecordsAtOnce>;

// The row of a key that has no record, valid until the next call.
class UnseenRow {
 public:
  explicit UnseenRow(const RecordFormat& format) : format_(format) {}

  const std::byte* of(Keys keys, size_t i) {
    words_.resize(3 * format_.dim);
    auto* row = reinterpret_cast<std::byte*>(&words_[2 * format_.dim]);
    format_.initialize_row(code_of(keys, i), words_, row);
    return row;
  }

 private:
  const RecordFormat& format_;
  std::vector<uint32_t> words_;
};

// Adds the keys of `[first, end)` to their bags, which no other thread is at.
void pool(const RecordFormat& format, Keys keys, const Bags& bags, const Backend::Find& find,
          size_t first, size_t end, float* out) {
  BagCursor cursor(bags, first);
  UnseenRow unseen(format);
  Records records;
  std::array<float, kRecordsAtOnce> factors;
  std::array<float*, kRecordsAtOnce> sums;
  for (; first < end; first += kRecordsAtOnce) {
    const size_t count = std::min(kRecordsAtOnce, end - first);
    find(first, std::span(records).first(count));
    size_t done = 0;
    const auto add_up_to = [&](size_t limit) {
      add_rows(format.value_type, format.dim, std::span(records).subspan(done, limit - done),
               factors.data() + done, sums.data() + done);
      done = limit;
    };
    for (size_t i = 0; i < count; ++i) {
      factors[i] = cursor.next();
      sums[i] = out + cursor.bag() * format.dim;
      if (cursor.is_first_of_bag()) std::fill_n(sums[i], format.dim, 0.0F);
      if (records[i] != nullptr) continue;
      records[i] = unseen.of(keys, first + i);
      add_up_to(i + 1);
    }
    add_up_to(count);
  }
}

}  // namespace

void check_shape(const RecordFormat& format, std::string_view what, size_t values, size_t rows) {
  if (values == rows * format.dim) return;
  fail<DataError>("The {} have {} values, but {} rows of dim {} need {}.", what, values, rows,
                  format.dim, rows * format.dim);
}

void check_answers(size_t room, size_t keys) {
  if (room != keys) fail<DataError>("There is room for {} answers, but {} keys.", room, keys);
}

void look_up(Table& table, Call& call, Keys keys, std::span<float> rows) {
  const RecordFormat& format = table.format();
  check_keys(keys, format.key_type);
  check_shape(format, "rows", rows.size(), keys.size());
  table.find(call, keys, [&](size_t begin, size_t size, const Backend::Find& find) {
    call.for_blocks(begin, size, [&](size_t first, size_t count) {
      Records records;
      find(first, std::span(records).first(count));
      float* out = &rows[first * format.dim];
      read_rows(format.value_type, format.dim, std::span(records).first(count), out);
      UnseenRow unseen(format);
      for (size_t i = 0; i < count; ++i) {
        if (records[i] != nullptr) continue;
        const std::byte* row = unseen.of(keys, first + i);
        read_row(format.value_type, format.dim, row, out + i * format.dim);
      }
    });
  });
}

void look_up_pooled(Table& table, Call& call, Keys keys, const Bags& bags, std::span<float> rows) {
  const RecordFormat& format = table.format();
  check_keys(keys, format.key_type);
  check_bags(bags, keys.size());
  check_shape(format, "rows", rows.size(), bags.offsets.size() - 1);
  for (size_t bag = 0; bag + 1 < bags.offsets.size(); ++bag) {
    if (bags.offsets[bag] == bags.offsets[bag + 1]) {
      std::fill_n(&rows[bag * format.dim], format.dim, 0.0F);
    }
  }
  table.find(call, keys, [&](size_t begin, size_t size, const Backend::Find& find) {
    const auto cut = [&](size_t place) {
      return place == begin ? begin : std::min(begin + size, next_bag_start(bags, place));
    };
    call.for_blocks(begin, size, [&](size_t first, size_t count) {
      pool(format, keys, bags, find, cut(first), cut(first + count), rows.data());
    });
  });
}

void look_for(Table& table, Call& call, Keys keys, std::span<bool> found) {
  check_keys(keys, table.format().key_type);
  check_answers(found.size(), keys.size());
  table.find(call, keys, [&](size_t begin, size_t size, const Backend::Find& find) {
    call.for_blocks(begin, size, [&](size_t first, size_t count) {
      Records records;
      find(first, std::span(records).first(count));
      for (size_t i = 0; i < count; ++i) found[first + i] = records[i] != nullptr;
    });
  });
}

bool export_rows(Table& table, Call& call, size_t most, ExportedRows& batch) {
  if (most == 0) fail<OptionError>("batch_size is 0, but must be at least 1.");
  const RecordFormat& format = table.format();
  batch.numbers.clear();
  batch.texts.clear();
  batch.rows.clear();
  Scan scan{.cursor = batch.cursor, .has_ended = batch.has_ended, .edition = batch.edition};
  RecordBlock block;
  std::vector<std::string_view> texts;
  for (size_t count = 0; count < most && !scan.has_ended; count += block.keys.size()) {
    scan.most_keys = std::min(most - count, kKeysAtOnce);
    table.backend().scan(call, scan, block);
    batch.numbers.insert(batch.numbers.end(), block.keys.numbers.begin(), block.keys.numbers.end());
    const Keys keys = block.keys.view(texts);
    batch.rows.resize((count + keys.size()) * format.dim);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (keys.is_text()) batch.texts.emplace_back(keys.text(i));
      read_row(format.value_type, format.dim, &block.records[i * format.bytes],
               &batch.rows[(count + i) * format.dim]);
    }
  }
  batch.cursor = scan.cursor;
  batch.has_ended = scan.has_ended;
  batch.edition = scan.edition;
  return !batch.rows.empty();
}

}  // namespace headrace
