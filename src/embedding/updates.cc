#include "embedding/updates.h"

#include <cstring>

#include "core/random.h"
#include "core/text.h"
#include "embedding/bags.h"
#include "embedding/lookups.h"
#include "embedding/optimizer_kernels.h"
#include "embedding/row_kernels.h"

namespace headrace {
namespace {

using Absent = Backend::Absent;
using Group = KeyGroups::Group;

// What a thread needs to change one record after another.
class RowEditor {
 public:
  explicit RowEditor(const RecordFormat& format)
      : format_(format), bits_(2 * format.dim), floats_(2 * format.dim) {}

  void initialize(uint64_t code, std::byte* record) {
    format_.initialize_row(code, bits_, record);
    format_.initialize_slots(record);
  }

  /// The row in float32, to change and then `close`.
  float* open(std::byte* record) {
    if (format_.value_type == ValueType::kFloat32) return reinterpret_cast<float*>(record);
    read_row(format_.value_type, format_.dim, record, floats_.data());
    return floats_.data();
  }

  /// Rounds by the draws of `random_key`, if there is one.
  void close(std::byte* record, std::optional<uint64_t> random_key = {}) {
    if (format_.value_type == ValueType::kFloat32) return;
    if (random_key) random_bits(*random_key, 0, std::span(bits_).first(format_.dim));
    store_row(format_.value_type, format_.dim, floats_.data(), random_key ? bits_.data() : nullptr,
              record);
  }

  float* spare_row() { return &floats_[format_.dim]; }

 private:
  const RecordFormat& format_;
  std::vector<uint32_t> bits_;
  std::vector<float> floats_;
};

// Calls `change(editor, group, record, is_new)` for each record, after `fetch(group)` has had time
// to bring in what that will read.
template <class Fetch, class Change>
void edit_groups(Table& table, Call& call, const KeyGroups& groups, Absent absent, Fetch fetch,
                 Change change) {
  const RecordFormat& format = table.format();
  const auto edit = [&](size_t first, std::span<std::byte* const> records,
                        std::span<const uint8_t> is_new) {
    RowEditor editor(format);
    for (size_t ahead = 0; ahead < records.size() + kFetchAhead; ++ahead) {
      if (ahead < records.size() && records[ahead] != nullptr) {
        prefetch(records[ahead], format.bytes);
        fetch(groups.groups[first + ahead]);
      }
      const size_t i = ahead - kFetchAhead;
      if (ahead >= kFetchAhead && records[i] != nullptr) {
        change(editor, first + i, records[i], is_new[i] != 0);
      }
    }
  };
  table.backend().write(call, groups, absent, edit);
}

// Gives `work` the groups of each round of keys, and the place of the round's first.
template <class Work>
void in_rounds(Table& table, Call& call, Keys keys, Work work) {
  check_keys(keys, table.format().key_type);
  KeyGroups groups;
  for (size_t first = 0; first < keys.size(); first += kKeysAtOnce) {
    groups.fill(call, keys.slice(first, std::min(kKeysAtOnce, keys.size() - first)));
    work(groups, first);
  }
}

// The keys of a step's lookups in one run, each with its share of a row of gradients.
class Terms {
 public:
  static constexpr size_t kBytesForKey = sizeof(std::string_view) + sizeof(float*) + sizeof(float);

  Terms(const RecordFormat& format, std::span<const LookupGradients> lookups, size_t count)
      : dim_(format.dim) {
    if (lookups.size() == 1) keys_ = lookups[0].keys;
    if (lookups.size() == 1 && !lookups[0].bags) {
      plain_ = lookups[0].values.data();
      return;
    }
    rows_.reserve(count);
    factors_.reserve(count);
    for (const LookupGradients& lookup : lookups) add(lookup);
    if (lookups.size() == 1) return;
    format.key_type == KeyType::kString ? texts_.reserve(count) : numbers_.reserve(count);
    for (const LookupGradients& lookup : lookups) {
      for (size_t i = 0; i < lookup.keys.size(); ++i) {
        lookup.keys.is_text() ? texts_.push_back(lookup.keys.text(i))
                              : numbers_.push_back(lookup.keys.number(i));
      }
    }
    keys_ = texts_.empty() ? Keys(numbers_) : Keys(texts_);
  }

  Keys keys() const { return keys_; }
  const float* row(size_t place) const {
    return plain_ != nullptr ? plain_ + place * dim_ : rows_[place];
  }

  /// The gradient of a group: its terms, added in order. It may be in `spare`.
  const float* sum(const KeyGroups& groups, const Group& group, float* spare) const {
    if (group.count == 1 && factor(group.first) == 1) return row(group.first);
    if (plain_ != nullptr) {
      sum_chain(dim_, plain_, groups.next.data(), group.first, group.count, spare);
      return spare;
    }
    std::fill_n(spare, dim_, 0.0F);
    constexpr size_t kAtOnce = 64;
    std::array<const std::byte*, kAtOnce> rows;
    std::array<float, kAtOnce> factors;
    std::array<float*, kAtOnce> sums;
    for (uint32_t place = group.first; place != KeyGroups::kEnd;) {
      size_t count = 0;
      for (; count < kAtOnce && place != KeyGroups::kEnd; place = groups.next[place], ++count) {
        rows[count] = reinterpret_cast<const std::byte*>(row(place));
        factors[count] = factor(place);
        sums[count] = spare;
      }
      add_rows(ValueType::kFloat32, dim_, std::span(rows).first(count), factors.data(),
               sums.data());
    }
    return spare;
  }

 private:
  float factor(size_t place) const { return plain_ != nullptr ? 1 : factors_[place]; }

  void add(const LookupGradients& lookup) {
    std::optional<BagCursor> cursor;
    if (lookup.bags) cursor.emplace(*lookup.bags, 0);
    for (size_t i = 0; i < lookup.keys.size(); ++i) {
      factors_.push_back(cursor ? cursor->next() : 1);
      rows_.push_back(&lookup.values[(cursor ? cursor->bag() : i) * dim_]);
    }
  }

  size_t dim_;
  Keys keys_;
  const float* plain_ = nullptr;
  std::vector<const float*> rows_;
  std::vector<float> factors_;
  std::vector<int64_t> numbers_;
  std::vector<std::string_view> texts_;
};

}  // namespace

size_t check_gradients(const RecordFormat& format, std::span<const LookupGradients> lookups) {
  if (format.options.optimizer.index() == 0) {
    fail<OptionError>("The table has no optimizer, so it takes no gradients. Make it with one.");
  }
  size_t count = 0;
  for (const LookupGradients& lookup : lookups) {
    check_keys(lookup.keys, format.key_type);
    if (lookup.bags) check_bags(*lookup.bags, lookup.keys.size());
    check_shape(format, "gradients", lookup.values.size(),
                lookup.bags ? lookup.bags->offsets.size() - 1 : lookup.keys.size());
    count += lookup.keys.size();
  }
  if (count < KeyGroups::kEnd) return count;
  fail<DataError>("A step has {} keys, and the limit is {}. Use smaller batches.",
                  format_count(count), format_count(KeyGroups::kEnd - 1));
}

void upsert_rows(Table& table, Call& call, Keys keys, std::span<const float> rows) {
  const RecordFormat& format = table.format();
  check_shape(format, "rows", rows.size(), keys.size());
  in_rounds(table, call, keys, [&](const KeyGroups& groups, size_t first) {
    const auto row_of = [&](const Group& group) {
      return &rows[(first + group.last) * format.dim];
    };
    edit_groups(
        table, call, groups, Absent::kInsert,
        [&](const Group& group) { prefetch(row_of(group), format.dim * sizeof(float)); },
        [&](RowEditor&, size_t i, std::byte* record, bool is_new) {
          store_row(format.value_type, format.dim, row_of(groups.groups[i]), nullptr, record);
          if (is_new) format.initialize_slots(record);
        });
  });
}

void add_to_rows(Table& table, Call& call, Keys keys, std::span<const float> deltas) {
  const size_t dim = table.format().dim;
  check_shape(table.format(), "deltas", deltas.size(), keys.size());
  in_rounds(table, call, keys, [&](const KeyGroups& groups, size_t first) {
    edit_groups(
        table, call, groups, Absent::kInsert,
        [&](const Group& group) { prefetch(&deltas[(first + group.first) * dim], dim * 4); },
        [&](RowEditor& editor, size_t i, std::byte* record, bool is_new) {
          if (is_new) editor.initialize(groups.codes[i], record);
          // Rounded after each, so that the cut into rounds changes nothing.
          for (uint32_t at = groups.groups[i].first; at != KeyGroups::kEnd; at = groups.next[at]) {
            float* row = editor.open(record);
            const auto* delta = reinterpret_cast<const std::byte*>(&deltas[(first + at) * dim]);
            const float one = 1;
            add_rows(ValueType::kFloat32, dim, {&delta, 1}, &one, &row);
            editor.close(record);
          }
        });
  });
}

void step_rows(Table& table, Call& call, std::span<const LookupGradients> lookups) {
  const RecordFormat& format = table.format();
  const size_t count = check_gradients(format, lookups);
  // The budget's overhead covers a round of keys.
  const Reservation reservation = table.backend().reserve(
      (count - std::min(count, kKeysAtOnce)) * (KeyGroups::kBytesForKey + Terms::kBytesForKey),
      "take a step of that many keys");
  const Terms terms(format, lookups, count);
  KeyGroups groups;
  groups.fill(call, terms.keys());
  const uint64_t number = table.backend().begin_step();
  const OptimizerStep step(format.options.optimizer, number);
  const uint64_t rounding = random_key(format.options.seed, Purpose::kRowRounding, number);
  const size_t slots = round_up(format.row_bytes, 4);
  edit_groups(
      table, call, groups, Absent::kAdmit,
      [&](const Group& group) {
        prefetch(terms.row(group.first), format.dim * sizeof(float));
        prefetch(terms.row(group.last), format.dim * sizeof(float));
        __builtin_prefetch(&groups.next[group.first]);
      },
      [&](RowEditor& editor, size_t i, std::byte* record, bool is_new) {
        if (is_new) editor.initialize(groups.codes[i], record);
        step.apply(format.dim, terms.sum(groups, groups.groups[i], editor.spare_row()),
                   editor.open(record), reinterpret_cast<float*>(record + slots));
        editor.close(record, combine(rounding, groups.codes[i]));
      });
}

void set_slot(Table& table, Call& call, Keys keys, const Slot& slot,
              std::span<const float> values) {
  in_rounds(table, call, keys, [&](const KeyGroups& groups, size_t first) {
    edit_groups(
        table, call, groups, Absent::kSkip, [](const Group&) {},
        [&](RowEditor&, size_t i, std::byte* record, bool) {
          std::memcpy(record + slot.offset, &values[(first + groups.groups[i].last) * slot.count],
                      slot.count * sizeof(float));
        });
  });
}

void remove_rows(Table& table, Call& call, Keys keys) {
  in_rounds(table, call, keys,
            [&](const KeyGroups& groups, size_t) { table.backend().remove(call, groups); });
}

}  // namespace headrace
