#include "forest/folds.h"

#include <algorithm>
#include <atomic>

#include "core/random.h"
#include "core/text.h"
#include "features/survey.h"
#include "forest/groups.h"

namespace headrace {
namespace {

// Fewer rows or groups than this are dealt in turn, since chance would make the folds uneven.
constexpr size_t kFewestForChance = 4096;
constexpr size_t kRowBytes = sizeof(Key) + 1;

std::unique_ptr<BlockStore> read_validation_groups(Context& context, Source& source,
                                                   const LabelledRows& table,
                                                   const std::string& name) {
  source.prepare(context);
  source.load(context);
  const ColumnRequest column{source.index_of(name, "validation_group"), Reading::kText};
  auto groups = context.make_store(table.rows() * sizeof(Key));
  groups->keep_in_memory(0);
  const PieceRange own = own_pieces(context, source);
  context.progress().begin("Reading groups", table.rows(), "rows");
  scan(context, source, own, {&column, 1}, 1, kMaxBatchRows * sizeof(Key),
       [&](const Batch& batch, int) {
         std::vector<Key> keys(batch.rows());
         read_keys(batch, 0, Reading::kText, 0, {}, keys);
         groups->write(batch.first_row - table.first_row, keys.size(), keys.data());
       });
  context.progress().end();
  return groups;
}

// What is dealt: a hash of each row's group or, if `groups` is null, of its number.
struct Units {
  const LabelledRows& table;
  const BlockStore* groups;
  uint64_t key;

  template <class Visit>
  void for_each(uint64_t first, size_t rows, Visit visit) const {
    const auto keys = groups != nullptr ? groups->read<Key>(first, rows) : nullptr;
    for (size_t row = 0; row < rows; ++row)
      visit(row, combine(key, keys ? keys.get()[row] : table.first_row + first + row));
  }

  // Sorted, over all ranks. None if there are many.
  std::vector<uint64_t> list_if_few(Context& context) const {
    const auto read = [&](uint64_t first, std::span<Key> units) {
      for_each(first, units.size(), [&](size_t row, uint64_t unit) { units[row] = unit; });
    };
    return distinct_if_few(context, table.rows(), kFewestForChance, read)
        .value_or(std::vector<Key>());
  }
};

}  // namespace

DealtFolds deal_into_folds(Context& context, Source& source, const TrainingData& data,
                           const LearnerOptions& options, int folds) {
  const LabelledRows& table = data.tables[0];
  const bool by_column = !options.validation_group.empty();
  const std::string& name = by_column ? options.validation_group : options.group;
  const auto read = by_column ? read_validation_groups(context, source, table, name) : nullptr;
  // Step 0 is that of the rows which are held out for early stopping.
  const Units units{table, by_column ? read.get() : table.groups.get(),
                    random_key(options.seed, Purpose::kValidation, 1)};
  const std::vector<uint64_t> few = units.list_if_few(context);
  if (!few.empty() && std::cmp_less(few.size(), folds)) {
    fail<DataError>("There are {} folds, but {} has only {} {}. Lower folds.", folds,
                    source.description(), few.size(),
                    name.empty() ? "rows" : "values of " + quote(name));
  }
  DealtFolds dealt{context.make_store(table.rows())};
  dealt.store->keep_in_memory(0);
  int64_t digest = 0;
  Tiler tiler(context, context.budget().available() / 8, kRowBytes);
  tiler.run(table.rows(), kRowBytes, [&](const Tile& tile) {
    auto* out = reinterpret_cast<uint8_t*>(tile.buffer.data());
    int64_t sum = 0;
    units.for_each(tile.first, tile.rows, [&](size_t row, uint64_t unit) {
      const uint64_t turn = few.empty() ? unit : std::ranges::lower_bound(few, unit) - few.begin();
      out[row] = static_cast<uint8_t>(turn % folds);
      sum += static_cast<int64_t>(combine(table.first_row + tile.first + row, out[row]) >> 40);
    });
    dealt.store->write(tile.first, tile.rows, out);
    std::atomic_ref(digest).fetch_add(sum);
  });
  context.comm().allreduce({&digest, 1}, Reduction::kSum);
  dealt.digest = digest;
  return dealt;
}

}  // namespace headrace
