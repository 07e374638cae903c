#include "features/workflow/frame.h"

#include <algorithm>

#include "data/convert.h"
#include "data/recycling_pool.h"
#include "data/types.h"
#include "features/workflow/key_table.h"

namespace headrace {
namespace {

const size_t kNumberBytes = RecyclingPool::footprint(kMaxBatchRows * 9);

}  // namespace

void Lineage::add(const Lineage& other) {
  roots.insert(other.roots.begin(), other.roots.end());
  is_pending = is_pending || other.is_pending;
}

// The steps that give some columns. Each value is computed once, and has a number.
class Frame::Program {
 public:
  struct Instruction {
    const Made* made = nullptr;  // Without it, the one input is converted.
    ColumnRequest conversion;
    std::vector<size_t> inputs;
    size_t first_output = 0;
  };

  Program(const Frame& frame, std::span<const ColumnRequest> columns) : frame_(frame) {
    for (const ColumnRequest& request : columns) results.push_back(use(request));
  }

  std::vector<ColumnRequest> reads;
  std::vector<size_t> read_values;
  std::vector<Instruction> instructions;
  std::vector<size_t> results;
  std::vector<size_t> uses;
  std::optional<size_t> absent;

 private:
  using Key = std::tuple<size_t, Reading, bool>;

  static Key key_of(ColumnRequest request) {
    return {request.index, request.reading, request.may_be_coded};
  }

  size_t use(ColumnRequest request) {
    const auto key = key_of(request);
    if (!values_.contains(key)) make(request);
    const size_t value = values_.at(key);
    ++uses[value];
    return value;
  }

  size_t add_value(ColumnRequest request) {
    values_[key_of(request)] = uses.size();
    uses.push_back(0);
    return uses.size() - 1;
  }

  void make(ColumnRequest request) {
    const Entry& entry = frame_.columns_.at(request.index);
    if (entry.made == nullptr) {
      const size_t value = add_value(request);
      if (!entry.base) absent = request.index;
      if (entry.base) reads.push_back({*entry.base, request.reading, request.may_be_coded});
      if (entry.base) read_values.push_back(value);
    } else if (request.reading != Reading::kNative) {
      const size_t input = use({request.index});
      instructions.push_back({nullptr, request, {input}, add_value(request)});
    } else {
      Instruction instruction{entry.made};
      for (const ColumnRequest& input : entry.made->computation.inputs)
        instruction.inputs.push_back(use(input));
      instruction.first_output = uses.size();
      for (size_t i = 0; i < entry.made->count; ++i) add_value({entry.made->first + i});
      instructions.push_back(std::move(instruction));
    }
  }

  const Frame& frame_;
  std::map<Key, size_t> values_;
};

class Frame::Reader final : public BatchReader {
 public:
  Reader(const Frame& frame, size_t piece, std::span<const ColumnRequest> columns,
         std::shared_ptr<RecyclingPool> pool)
      : frame_(frame),
        columns_(columns.begin(), columns.end()),
        program_(frame, columns),
        pool_(std::move(pool)) {
    if (program_.absent) {
      fail<DataError>("There is no column {} in {}, and the workflow needs it.",
                      quote(frame.names_[*program_.absent]), frame.description());
    }
    reader_ = frame.base_->read_using(piece, program_.reads, pool_);
  }

  std::optional<Batch> next() override {
    std::optional<Batch> batch = reader_->next();
    if (!batch) return std::nullopt;
    const DefaultFloatMode float_mode;
    const size_t rows = batch->rows();
    Arrays values(program_.uses.size());
    for (size_t i = 0; i < program_.reads.size(); ++i)
      values[program_.read_values[i]] = column_of(*batch, i);
    batch->data.reset();
    // A value goes at its last use, so the next one gets memory that is still in the cache.
    std::vector<size_t> uses = program_.uses;
    const auto take = [&](std::span<const size_t> wanted) {
      Arrays arrays;
      for (const size_t value : wanted)
        arrays.push_back(--uses[value] == 0 ? std::move(values[value]) : values[value]);
      return arrays;
    };
    for (const auto& instruction : program_.instructions) {
      Arrays arrays = take(instruction.inputs);
      if (instruction.made == nullptr) {
        arrays[0] =
            convert(arrays[0], frame_, instruction.conversion, batch->first_row, pool_.get());
      } else {
        arrays = run(*instruction.made, batch_of(std::move(arrays), rows, batch->first_row));
        HEADRACE_CHECK(arrays.size() == instruction.made->count);
      }
      std::ranges::move(arrays, &values[instruction.first_output]);
    }
    return make_batch(frame_, columns_, take(program_.results), batch->piece, batch->first_row,
                      rows);
  }

 private:
  Arrays run(const Made& made, const Batch& in) {
    const Kernel& kernel = made.computation.run;
    if (in.columns() != 1) return kernel(in, pool_.get());
    const CodedColumn coded(*column_of(in, 0));
    if (!coded.entries) return kernel(in, pool_.get());
    auto& [entries, results] = by_entry_[&made];
    if (!coded.has(entries)) {
      entries = coded.entries;
      results = kernel(batch_of({arrow::MakeArray(entries)}, entries->length), pool_.get());
    }
    Arrays arrays;
    for (const ArrayPointer& result : results)
      arrays.push_back(take_rows(result, coded.codes, pool_.get()));
    return arrays;
  }

  std::map<const Made*, std::pair<std::shared_ptr<arrow::ArrayData>, Arrays>> by_entry_;
  const Frame& frame_;
  std::vector<ColumnRequest> columns_;
  Program program_;
  std::shared_ptr<RecyclingPool> pool_;
  std::unique_ptr<BatchReader> reader_;
};

Frame::Frame(std::shared_ptr<Source> base, Frame& parent, std::vector<ColumnRequest> needs,
             bool shows_parent)
    : base_(std::move(base)),
      parent_(&parent),
      needs_(std::move(needs)),
      shows_parent_(shows_parent),
      lineage_(parent.lineage(needs_)) {}

size_t Frame::add(Entry entry, ColumnType type) {
  entry.lineage.add(lineage_);
  names_.push_back(entry.name);
  schema_.push_back({entry.name, type});
  columns_.push_back(std::move(entry));
  return columns_.size() - 1;
}

size_t Frame::add_base(size_t index, NewColumn column, ColumnType type, Lineage lineage) {
  return add({std::move(column), index, nullptr, std::move(lineage)}, type);
}

size_t Frame::add_absent(const std::string& name) {
  return add({{name, arrow::null()}, std::nullopt, nullptr, {{name}}}, ColumnType::kNull);
}

size_t Frame::add_computed(Computation computation, const std::vector<NewColumn>& outputs) {
  Lineage from = lineage(computation.inputs);
  from.add(lineage(computation.whole_inputs));
  from.is_pending |= std::ranges::count(computation.tables, nullptr) > 0;
  const Made& made =
      made_.emplace_back(Made{std::move(computation), columns_.size(), outputs.size()});
  for (const NewColumn& column : outputs)
    add({column, std::nullopt, &made, from}, column_type_of(*column.type));
  return made.first;
}

bool Frame::is_choice_of(const Frame& other) const {
  return this == &other || (shows_parent_ && parent_->is_choice_of(other));
}

std::optional<size_t> Frame::carry(const Frame& from, size_t index) {
  if (!is_choice_of(from)) return std::nullopt;
  if (this == &from) return index;
  index = *parent_->carry(from, index);
  if (!carried_.contains(index)) {
    const Entry& entry = parent_->columns_[index];
    carried_[index] = add_base(index, entry, parent_->schema_[index].type, entry.lineage);
  }
  return carried_[index];
}

Lineage Frame::lineage(std::span<const ColumnRequest> columns) const {
  Lineage all = lineage_;
  for (const ColumnRequest& request : columns) all.add(lineage(request.index));
  return all;
}

// Each comes after those that it needs.
void Frame::collect(size_t index, std::vector<const Made*>& found) const {
  const Entry& entry = columns_.at(index);
  if (entry.base && shows_parent_) parent_->collect(*entry.base, found);
  if (entry.made == nullptr || std::ranges::count(found, entry.made) > 0) return;
  for (const ColumnRequest& input : entry.made->computation.inputs) collect(input.index, found);
  for (const ColumnRequest& input : entry.made->computation.whole_inputs)
    collect(input.index, found);
  found.push_back(entry.made);
}

void Frame::collect_for_rows(std::vector<const Made*>& found) const {
  if (!shows_parent_) return;
  parent_->collect_for_rows(found);
  for (const ColumnRequest& request : needs_) parent_->collect(request.index, found);
}

Reservation Frame::load_columns(Context& context, std::span<const ColumnRequest> columns) const {
  load(context);
  std::vector<const Made*> needed;
  collect_for_rows(needed);
  for (const ColumnRequest& request : columns) collect(request.index, needed);
  std::vector<TablePointer> tables;
  for (const Made* made : needed)
    std::ranges::copy(made->computation.tables, std::back_inserter(tables));
  Reservation held = load_tables(context, std::move(tables));
  for (const Made* made : needed) {
    if (made->computation.precompute && !made->is_precomputed)
      made->computation.precompute(context);
    made->is_precomputed = true;
  }
  return held;
}

void Frame::prepare(Context& context) {
  if (is_prepared_) return;
  if (parent_ != nullptr) parent_->prepare(context);
  const Reservation tables =
      parent_ != nullptr ? parent_->load_columns(context, needs_) : Reservation();
  base_->prepare(context);
  is_prepared_ = true;
}

size_t Frame::least_memory() {
  return base_->least_memory() + std::min<size_t>(made_.size(), 16) * 2 * kNumberBytes;
}

size_t Frame::reader_bytes(std::span<const ColumnRequest> columns) const {
  const Program program(*this, columns);
  // Strings and lists are taken to be as large as those that they come from.
  std::vector<size_t> ragged(program.uses.size());
  for (size_t i = 0; i < program.reads.size() && !program.instructions.empty(); ++i) {
    const ColumnRequest read = program.reads[i];
    if (read.reading != Reading::kText && base_->native_type(read.index)->byte_width() >= 0)
      continue;
    ragged[program.read_values[i]] =
        (base_->reader_bytes({&read, 1}) - base_->reader_bytes({})) / 2;
  }
  size_t bytes = base_->reader_bytes(program.reads);
  size_t most_passing = 0;
  for (const auto& instruction : program.instructions) {
    size_t from = 0;
    for (const size_t input : instruction.inputs) from += ragged[input];
    const Made* made = instruction.made;
    most_passing = std::max(most_passing, from + (instruction.inputs.size() + 2) * kNumberBytes);
    if (made != nullptr) bytes += made->computation.extra_bytes;
    for (size_t i = 0; i < (made != nullptr ? made->count : 1); ++i) {
      const bool is_ragged = made != nullptr ? columns_[made->first + i].type->byte_width() < 0
                                             : instruction.conversion.reading == Reading::kText;
      size_t& own = ragged[instruction.first_output + i];
      if (is_ragged) own = std::max(from, instruction.inputs.size() * 3 * kNumberBytes);
      bytes += std::max(own, kNumberBytes);
    }
  }
  return bytes + most_passing;
}

std::unique_ptr<BatchReader> Frame::read_using(size_t piece, std::span<const ColumnRequest> columns,
                                               const std::shared_ptr<RecyclingPool>& pool) const {
  check_readable(*this, columns);
  return std::make_unique<Reader>(*this, piece, columns, pool);
}

}  // namespace headrace
