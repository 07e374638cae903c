// Reading rows. Each function runs within a `Table::read`, and checks its arguments.
#pragma once

#include <span>

#include "embedding/table.h"

namespace headrace {

/// Throws a DataError unless `values` are `rows` rows. `what` names them.
void check_shape(const RecordFormat& format, std::string_view what, size_t values, size_t rows);
void check_answers(size_t room, size_t keys);

void look_up(Table& table, Call& call, Keys keys, std::span<float> rows);
void look_up_pooled(Table& table, Call& call, Keys keys, const Bags& bags, std::span<float> rows);
void look_for(Table& table, Call& call, Keys keys, std::span<bool> found);
bool export_rows(Table& table, Call& call, size_t most, ExportedRows& batch);

}  // namespace headrace
