// Changing rows. Each function runs within a `Table::write`, and checks its arguments first.
#pragma once

#include <span>

#include "embedding/table.h"

namespace headrace {

/// Returns the number of keys. Throws what `step_rows` would for its arguments.
size_t check_gradients(const RecordFormat& format, std::span<const LookupGradients> lookups);

/// Like the next two, it leaves `end_write` to the caller.
void upsert_rows(Table& table, Call& call, Keys keys, std::span<const float> rows);
void add_to_rows(Table& table, Call& call, Keys keys, std::span<const float> deltas);
void step_rows(Table& table, Call& call, std::span<const LookupGradients> lookups);

/// Sets a slot of the keys that have a record. `values` has a row of the slot's length for each.
void set_slot(Table& table, Call& call, Keys keys, const Slot& slot, std::span<const float> values);
void remove_rows(Table& table, Call& call, Keys keys);

}  // namespace headrace
