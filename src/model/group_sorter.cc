#include "model/group_sorter.h"

#include <algorithm>

#include "core/text.h"
#include "model/ranking.h"

namespace headrace {
namespace {

struct ScoredRow {
  uint64_t row;
  float score;
  float target;
  float weight;
};

constexpr size_t kGroupBytes = kMostGroupRows * 6 * sizeof(float);

}  // namespace

void read_groups(const Label& label, const Source& source, const Batch& batch, size_t column,
                 std::span<Key> keys) {
  keys = keys.first(batch.rows());
  read_keys(batch, column, Reading::kText, 0, {}, keys);
  if (const auto found = std::ranges::find(keys, kMissingKey); found != keys.end()) {
    fail<DataError>("{}: group {} is missing. Fill it in, or drop the row.",
                    source.locate(batch.first_row + (found - keys.begin())), quote(label.group));
  }
}

GroupSorter::GroupSorter(Context& context, const Label& label)
    : label_(label),
      memory_(context.budget().reserve(Sorter::kLeastBytes + kGroupBytes +
                                           std::min(context.budget().available() / 16, 64 * kMiB),
                                       "sort the rows by group")),
      sorter_(context.make_sorter(memory_.bytes() - kGroupBytes)) {}

void GroupSorter::add(const ScoredRows& rows, const Key* groups, uint64_t first_row) {
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < rows.rows; ++i) {
    const ScoredRow row{first_row + i, rows.scores[0][i], rows.targets[i],
                        rows.weights != nullptr ? rows.weights[i] : 1};
    sorter_.add({reinterpret_cast<const char*>(groups + i), sizeof(Key)},
                {reinterpret_cast<const char*>(&row), sizeof row});
  }
}

void GroupSorter::drain(const std::function<void(const ScoredRows&)>& visit) {
  std::string group;
  std::vector<float> scores;
  std::vector<float> targets;
  std::vector<float> weights;
  const auto finish_group = [&] {
    const float* start = scores.data();
    if (!scores.empty()) visit({scores.size(), {&start, 1}, targets.data(), weights.data()});
    for (auto* values : {&scores, &targets, &weights}) values->clear();
  };
  sorter_.drain([&](const KeyValue& record) {
    if (record.key != group) finish_group();
    group = record.key;
    ScoredRow row{};
    record.value.copy(reinterpret_cast<char*>(&row), sizeof row);
    if (scores.size() == kMostGroupRows) refuse_large_group(label_, row.row);
    scores.push_back(row.score);
    targets.push_back(row.target);
    weights.push_back(row.weight);
  });
  finish_group();
}

}  // namespace headrace
